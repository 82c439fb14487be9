"""Groups a dataset's images by their labels. Column names and values are compared without regard to case."""

import json
from collections.abc import Collection, Sequence
from dataclasses import replace

from dffdm._utils.filenames import normalize_filename
from dffdm.datasets import LabelledPicture, LabelledSet
from dffdm.errors import DataError


def only(data: LabelledSet, column: str, values: Collection[str]) -> LabelledSet:
    """Keep the images whose label in `column` is one of `values`."""
    labels = _get_values(data.pictures, column)
    keys, requested = list(map(_normalize, labels)), set(map(_normalize, values))
    if unknown := [value for value in values if _normalize(value) not in keys]:
        raise DataError(f"no image has {column}={unknown[0]}; it has {', '.join(sorted(set(labels))[:20])}")
    return replace(data, pictures=[image for image, key in zip(data.pictures, keys, strict=True) if key in requested])


def group_indices(images: Sequence[LabelledPicture], columns: Sequence[str]) -> dict[str, list[int]]:
    """Return the image indices for each combination of the columns' values, sorted by name."""
    groups: dict[str, list[int]] = {}
    for index, values in enumerate(zip(*(_get_values(images, column) for column in columns), strict=True)):
        groups.setdefault(", ".join(values), []).append(index)
    return dict(sorted(groups.items()))


def _get_values(images: Sequence[LabelledPicture], column: str) -> list[str]:
    """Return each image's value as text, in the spelling of its first occurrence."""
    known = sorted({name for image in images for name in image.labels})
    names = sorted((name for name in known if _normalize(name) == _normalize(column)), key=column.__ne__)
    if not names:
        raise DataError(f"the images have no label {column.strip()!r}; they have {', '.join(known) or 'none'}")
    spellings: dict[str, str] = {}
    values = []
    for image in images:
        label = next((image.labels[name] for name in names if name in image.labels), None)
        if label in (None, ""):
            label = "(none)"
        text = label if isinstance(label, str) else json.dumps(label)
        values.append(spellings.setdefault(_normalize(text), text))
    return values


def _normalize(text: str) -> str:
    return normalize_filename(text.strip())
