"""Selects the classes that are faces."""

import re
from collections.abc import Collection

from dffdm.datasets._records import Annotations
from dffdm.datasets._text import normalize_words
from dffdm.errors import DataError

# These patterns match the result of `normalize_words`.
QUALIFIER = (
    "human|person|people|man|woman|male|female|adult|child|frontal|profile|side|(un)?masked|occluded|small|large"
)
FACE = rf"(({QUALIFIER}) )*faces?( ({QUALIFIER}|\d+))*( (with|without|no) .+)?"
NON_FACE = r"(.+ )?(no|non|not|without) ?(a )?(human )?faces?( .+)?|faceless"
AMBIGUOUS = r"(.+ )?face.*"  # "dog face", "face mask"


def matches_class(pattern: str, name: str) -> bool:
    return bool(re.fullmatch(pattern, normalize_words(name)))


def filter_classes(annotations: Annotations, requested: Collection[str]) -> None:
    """Drop the boxes of every class but the `requested` ones, which by default are inferred from their names."""
    present = sorted({str(face.labels["class"]) for face in annotations.faces if "class" in face.labels})
    summary = ", ".join(present[:20]) or "none"
    selected = {name if name in present else annotations.class_names.get(name, name) for name in requested}
    if unknown := selected.difference(present):
        raise DataError(f"no box has the class {min(unknown)!r}; the classes are: {summary}")
    if not requested:
        selected = _infer_face_classes(present, annotations.class_names.values(), summary)
        if len(selected) < len(present):
            names = ", ".join(sorted(selected)) or "none"
            annotations.notes.append(f"Of its classes ({summary}), faces are taken to be: {names}.")
    if dropped := set(present) - selected:
        for image in annotations.images:
            image.faces = [
                face for face in image.faces if "class" not in face.labels or str(face.labels["class"]) not in dropped
            ]
    if not annotations.has_boxes:  # every image of such a dataset is a positive
        annotations.images = [image for image in annotations.images if image.faces]


def _infer_face_classes(present: list[str], declared: Collection[str], summary: str) -> set[str]:
    candidates = {name for name in present if not matches_class(NON_FACE, name)}
    face_classes = {name for name in candidates if matches_class(FACE, name)}
    declares_faces = any(matches_class(FACE, name) for name in declared)
    if not candidates or (len(present) == 1 and not declares_faces):  # a detector can be trained on any one class
        return candidates
    if not face_classes or any(matches_class(AMBIGUOUS, name) for name in candidates - face_classes):
        raise DataError(f"cannot infer which of its classes ({summary}) are faces; name them with --class")
    return face_classes
