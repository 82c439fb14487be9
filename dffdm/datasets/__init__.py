"""Reads face datasets. docs/datasets.md describes the formats."""

import warnings
from collections.abc import Collection, Sequence
from pathlib import Path

from dffdm._utils.filenames import escape_unprintable
from dffdm._utils.outputs import PathLike
from dffdm.datasets._assembly import build_images
from dffdm.datasets._classes import filter_classes
from dffdm.datasets._formats import READERS, identify_format
from dffdm.datasets._text import ErrorContext
from dffdm.datasets._types import LabelledPicture, LabelledSet
from dffdm.errors import DataError

__all__ = ["DatasetWarning", "LabelledPicture", "LabelledSet", "read", "read_set"]


class DatasetWarning(UserWarning):
    """An assumption made in reading a dataset, such as that images without annotations are background."""


def read(
    path: PathLike, classes: Collection[str] = (), images: PathLike | None = None, split: str | None = None
) -> list[LabelledPicture]:
    """Return the images of a dataset that has boxes, and issue each of its notes as a `DatasetWarning`.

    The arguments are those of `read_set`, but the default split is "train".
    """
    dataset = _read_dataset(Path(path), classes, images, split, ("train", "all"))
    if not dataset.boxed:
        raise DataError(f"{path}: it has no boxes; add the columns x1,y1,x2,y2 or x,y,w,h")
    for note in dataset.notes:
        warnings.warn(escape_unprintable(f"{path}: {note}"), DatasetWarning, stacklevel=2)
    return dataset.pictures


def read_set(
    path: PathLike, classes: Collection[str] = (), images: PathLike | None = None, split: str | None = None
) -> LabelledSet:
    """Read a label file, or a directory that holds one dataset.

    Args:
        classes: the classes that are faces. By default they are inferred from their names.
        images: the directory that image names are relative to, if it is not a default one.
        split: "train", "val", "test" or "all", of a YOLO dataset. By default "val", or else "test".
    """
    return _read_dataset(Path(path), classes, images, split, ("val", "test", "train", "all"))


def _read_dataset(
    path: Path, classes: Collection[str], images: PathLike | None, split: str | None, default_splits: Sequence[str]
) -> LabelledSet:
    with ErrorContext(path):
        format_name, sources = identify_format(path)
        if split and format_name != "YOLO":
            raise DataError(f"only YOLO datasets have splits, and this is {format_name}; name the split's label file")
    options = {"splits": [split] if split else default_splits} if format_name == "YOLO" else {}
    annotations = READERS[format_name](*sources, **options)
    with ErrorContext(path):
        filter_classes(annotations, classes)
        if not annotations.images:
            raise DataError("it lists no images")
    if images is not None:
        annotations.directories = [Path(images)]
    pictures = build_images(annotations)
    return LabelledSet(format_name, pictures, annotations.has_boxes, tuple(annotations.notes), tuple(sources))
