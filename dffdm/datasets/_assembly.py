"""The step that all formats share: finds each image, validates its annotations, and builds the arrays."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from dffdm._image import loading
from dffdm._utils.arrays import Array
from dffdm._utils.filenames import list_filename_variants
from dffdm.datasets._records import Annotations, FaceRecord, ImageRecord, compute_bounds, stack_rows
from dffdm.datasets._text import ErrorContext, normalize_words
from dffdm.datasets._types import DETAIL_SHAPES, POINT_COUNT, UNKNOWN, LabelledPicture, check_same_size
from dffdm.errors import DataError

MAX_COORDINATE = 1e7
EYE_STATES = {"open": (1, 1), "closed": (0, 0)}
MIN_POSE_COUNT = 20  # fewer poses cannot distinguish radians from frontal faces


def build_images(annotations: Annotations) -> list[LabelledPicture]:
    """Each image's arrays are views of arrays for the whole dataset, which are much faster to build."""
    located = _locate_images(annotations)
    sizes, faces = [], []
    for record, file in located:
        width, height = _read_size(record, file, annotations.trust_sizes)
        eye_state = _parse_eye_state(record.labels)
        for face in record.faces:
            if annotations.is_normalized:
                _scale_face(face, width, height)
            _check_box(face, width, height, face.ignore or annotations.allow_invalid_boxes)
            _check_points(face)
            face.eyes_open = face.eyes_open or eye_state
        faces += record.faces
        sizes.append((width, height))
    _check_degrees(faces)

    boxes = stack_rows([face.box for face in faces], (4,))
    ignore = np.array([face.ignore for face in faces], bool) | (boxes[:, 2:] <= boxes[:, :2]).any(1)
    arrays = {
        "boxes": _to_float32(boxes),
        "landmarks": _to_float32(stack_rows([face.landmarks for face in faces], (5, 2))),
        "ignore": ignore,
        "points": _stack_optional([face.points for face in faces], (POINT_COUNT, 2)),
        "poses": _stack_optional([face.pose for face in faces], (3,)),
    }
    for name in ("eyes_open", "irises", "eye_gaze", "blendshapes"):
        arrays[name] = _stack_optional([getattr(face, name) for face in faces], DETAIL_SHAPES[name])
    images, end = [], 0
    for (record, file), (width, height) in zip(located, sizes, strict=True):
        start, end = end, end + len(record.faces)
        views: dict[str, Any] = {name: array[start:end] for name, array in arrays.items()}
        face_labels = [face.labels for face in record.faces]
        images.append(LabelledPicture(file, width, height, labels=record.labels, face_labels=face_labels, **views))
    return images


def _locate_images(annotations: Annotations) -> list[tuple[ImageRecord, Path]]:
    names = [_parse_name(record) for record in annotations.images]
    directory, files = _select_directory(names, annotations.directories)
    allow_missing = annotations.benchmark_size is not None and any(files)
    located = {}
    for record, name, file in zip(annotations.images, names, files, strict=True):
        if file:
            key = os.path.normcase(os.path.normpath(file))
            if key in located:
                raise DataError(f"{record.location}: {name} is listed twice; give all of its faces in one entry")
            located[key] = record, Path(file)
        elif not allow_missing:
            raise DataError(f"{record.location}: the image {name[:200]!r} is not in {directory.absolute()}")
    expected_count = max(annotations.benchmark_size or 0, len(names))
    if len(located) < expected_count:
        annotations.notes.append(
            f"Only {len(located):,} of the dataset's {expected_count:,} images are present, "
            "so the metrics cannot be compared with published ones."
        )
    return list(located.values())


def _parse_name(record: ImageRecord) -> str:
    name = record.name.strip()
    if name.startswith("file:///"):
        with ErrorContext(record.location):
            return str(Path.from_uri(name))
    return name.replace("\\", "/")


def _select_directory(names: list[str], directories: list[Path]) -> tuple[Path, list[str | None]]:
    """Use one directory for all images, so that an unrelated file of the same name never replaces a missing one."""
    best_directory = directories[0]
    best_files: list[str | None] = [None] * len(names)
    candidates = filter(os.path.isdir, dict.fromkeys(directories))
    for directory in sorted(candidates, key=lambda candidate: not _find_file(candidate, names[0])):
        files = [_find_file(directory, name) for name in names]
        if files.count(None) < best_files.count(None):
            best_directory, best_files = directory, files
        if all(files):
            break
    return best_directory, best_files


def _find_file(directory: Path, name: str) -> str | None:
    for variant in list_filename_variants(name):
        if os.path.isfile(file := os.path.join(directory, variant)):  # noqa: PTH113, PTH118 (pathlib is slower)
            return file
    return None


def _read_size(record: ImageRecord, file: Path, trust_sizes: bool) -> tuple[int, int]:
    with ErrorContext(record.location):
        if record.size and trust_sizes and min(record.size) >= 1:
            width, height = map(int, record.size)
            loading.check_size(width, height)
        else:
            width, height = loading.size(file)
            if record.size and any(record.size):  # some tools write zeros
                check_same_size(file, tuple(record.size), (width, height))
    return width, height


def _parse_eye_state(labels: dict[str, Any]) -> tuple[int, int] | None:
    for name, value in labels.items():
        if name.lower() == "eyes":
            return EYE_STATES.get(normalize_words(str(value)))
    return None


def _scale_face(face: FaceRecord, width: int, height: int) -> None:
    x1, y1, x2, y2 = face.box
    face.box = x1 * width, y1 * height, x2 * width, y2 * height
    if face.landmarks is not None:
        face.landmarks = np.multiply(face.landmarks, (width, height))
    if face.points is not None:
        face.points = face.points * (width, height)


def _check_box(face: FaceRecord, width: int, height: int, allow_invalid: bool) -> None:
    x1, y1, x2, y2 = face.box
    if max(map(abs, face.box)) > MAX_COORDINATE:
        problem = "is far larger than any image"
    elif allow_invalid:
        return
    elif x2 < x1 or y2 < y1:
        problem = "has a negative size; check which numbers are corners and which are sizes"
    elif x1 == x2 or y1 == y2:
        return  # an empty box is ignored
    elif x1 >= width or y1 >= height or x2 <= 0 or y2 <= 0:
        problem = f"is outside the image, which is {width}x{height}"
    elif max(x2, y2) < 2 and min(x2 - x1, y2 - y1) <= 1:
        problem = "is smaller than a pixel; this format takes pixels, not normalized coordinates"
    else:
        return
    raise DataError(f"{face.location}: the box from ({x1:g}, {y1:g}) to ({x2:g}, {y2:g}) {problem}")


def _check_points(face: FaceRecord) -> None:
    if face.points is None or np.isnan(face.points).all():
        return
    x1, y1, x2, y2 = face.box
    left, top, right, bottom = compute_bounds(face.points)
    is_normalized = max(right, bottom) < 2
    if left > x2 or top > y2 or right < x1 or bottom < y1 or is_normalized:
        raise DataError(f"{face.location}: the points are not on the face's box; give them in the box's units")


def _check_degrees(faces: list[FaceRecord]) -> None:
    posed = [face for face in faces if face.pose]
    if len(posed) >= MIN_POSE_COUNT and 0 < np.abs([face.pose for face in posed]).max() <= np.pi:
        raise DataError(f"{posed[0].location}: no pose has an angle above 3.15; give them in degrees, not radians")


def _stack_optional(rows: list[Any], row_shape: tuple[int, ...]) -> Array:
    """Return a read-only array, which takes no memory if every row is None."""
    is_unknown = all(row is None for row in rows)
    values = UNKNOWN if is_unknown else _to_float32(stack_rows(rows, row_shape))
    return np.broadcast_to(values, (len(rows), *row_shape))


def _to_float32(values: Array) -> Array:
    return values.clip(-MAX_COORDINATE, MAX_COORDINATE).astype(np.float32)
