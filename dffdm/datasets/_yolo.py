"""Reads YOLO labels, as Ultralytics, Darknet and the face detectors built on them write them."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dffdm._utils.filenames import decode_filename
from dffdm.datasets import _keypoints, _yolo_layout
from dffdm.datasets._records import Annotations, FaceRecord, ImageRecord, compute_bounds, convert_xywh
from dffdm.datasets._text import ErrorContext, parse_numbers, read_lines
from dffdm.datasets._yolo_layout import Config
from dffdm.errors import DataError

CLASS_NAME_FILES = ("classes.txt", "obj.names", "labels/classes.txt")
MAX_NORMALIZED = 1.5  # a larger coordinate is taken to be in pixels
BOX_LENGTH = 5  # a class, a center and a size
LANDMARK_ROW_LENGTH = BOX_LENGTH + 10  # also the length of a polygon with seven corners


class Schema(NamedTuple):
    class_names: dict[str, str]  # by class number
    keypoint_shapes: dict[int, tuple[int, int]]  # by row length
    keypoint_names: dict[str, list[str]]  # by class number


def read_yolo(path: Path, splits: Sequence[str]) -> Annotations:
    """Read the first of `splits` that exists. `path` is the dataset's directory or its config file."""
    root, own_config_file = (path, _yolo_layout.find_config(path)) if path.is_dir() else (path.parent, path)
    config_file = own_config_file or _yolo_layout.find_parent_config(root)
    config = _yolo_layout.read_config(config_file) if config_file else {}
    annotations = Annotations([], [root], is_normalized=True)
    image_files = _list_images(root, own_config_file, config, splits, annotations.notes)
    label_files = {image: _yolo_layout.find_label_file(image) for image in image_files}
    if not any(label_files.values()):
        raise DataError(f"{path}: none of its {len(label_files):,} images has labels, under labels/ or beside it")
    rows = {image: _read_rows(file) if file else {} for image, file in label_files.items()}
    all_rows = [row for image_rows in rows.values() for row in image_rows.values()]
    names_file = next(filter(Path.is_file, (root / name for name in CLASS_NAME_FILES)), None)
    default_names = [name for _, name in read_lines(names_file)] if names_file else []
    with ErrorContext(config_file or path):
        schema = _build_schema(config, default_names, all_rows)

    for file, label_file in label_files.items():
        is_on_same_drive = file.absolute().drive.lower() == root.absolute().drive.lower()
        name = Path(os.path.relpath(file, root)) if is_on_same_drive else file.absolute()
        labels = {"folder": decode_filename(name.parent.as_posix())}
        image = ImageRecord(str(label_file or root), str(name), labels=labels)
        for location, row in rows[file].items():
            with ErrorContext(location):
                image.faces.append(_parse_face(location, row, schema))
        annotations.images.append(image)
    annotations.class_names = schema.class_names
    if schema.keypoint_names:
        _keypoints.normalize_left_right(annotations)
    annotations.note_unannotated(list(label_files.values()).count(None), "label file")
    return annotations


def _list_images(
    root: Path, config_file: Path | None, config: Config, splits: Sequence[str], notes: list[str]
) -> list[Path]:
    sources = _yolo_layout.get_split_sources(config)
    if not (config_file and sources):
        images = _yolo_layout.infer_splits(root)
        return [image for split in _select_splits(root, images, splits, notes) for image in images[split]]
    selected = _select_splits(config_file, sources, splits, notes)
    if "train" not in selected and sources[selected[0]] == sources.get("train"):
        notes.append("These are also its training images.")
    return _yolo_layout.expand_sources(config_file, config, [source for split in selected for source in sources[split]])


def _select_splits(path: Path, available: Collection[str], requested: Sequence[str], notes: list[str]) -> list[str]:
    split = next((split for split in requested if split in (*available, "all")), None)
    if split is None:
        names = ", ".join(sorted(set(available) - {"all"})) or "none"
        raise DataError(f"{path}: it has no {requested[0]} split; it has {names}")
    if "all" not in available:
        notes.append(f"Of its splits ({', '.join(available)}), this is: {split}.")
    return list(available) if split == "all" else [split]


def _read_rows(label_file: Path) -> dict[str, list[float]]:
    rows = {}
    for location, line in read_lines(label_file):
        fields = line.split()
        with ErrorContext(location):
            rows[location] = parse_numbers(fields, len(fields), "the line")
    return rows


def _build_schema(config: Config, default_names: list[str], rows: list[list[float]]) -> Schema:
    names = config.get("names", default_names)
    class_names = names if isinstance(names, dict) else {str(number): name for number, name in enumerate(names)}
    if isinstance(names, str) or not all(isinstance(name, str) for name in class_names.values()):
        raise DataError("names must list the classes, as in names: [face]")
    shapes = {BOX_LENGTH + 15: (5, 3)}
    if "kpt_shape" in config:
        count, size = map(int, parse_numbers(config["kpt_shape"], 2, "kpt_shape"))
        if count < 1 or size not in (2, 3):
            raise DataError(f"kpt_shape must be a number of points, and 2 or 3, not [{count}, {size}]")
        shapes = {BOX_LENGTH + count * size: (count, size)}
    elif _are_landmarks([row for row in rows if _has_polygon_length(row)]):
        shapes[LANDMARK_ROW_LENGTH] = (5, 2)
    return Schema(class_names, shapes, dict(config.get("kpt_names", {})))


def _has_polygon_length(row: list[float]) -> bool:
    return len(row) > BOX_LENGTH and len(row) % 2 == 1


def _are_landmarks(rows: list[list[float]]) -> bool:
    """Distinguish five landmarks from a polygon, whose "eye" and "mouth" vectors would point opposite ways."""
    if any(len(row) != LANDMARK_ROW_LENGTH for row in rows):
        return False
    values = np.reshape(rows, (-1, LANDMARK_ROW_LENGTH))
    center, size, points = values[:, 1:3], values[:, 3:5], values[:, BOX_LENGTH:].reshape(-1, 5, 2)
    is_parallel = np.vecdot(points[:, 1] - points[:, 0], points[:, 4] - points[:, 3]) >= 0
    is_inside = (abs(points.mean(1) - center) <= size / 2).all(1)
    has_unknown = (points == -1).any((1, 2)) | ~points.any((1, 2))
    return 2 * np.sum(is_parallel & is_inside | has_unknown) >= len(values)


def _parse_face(location: str, row: list[float], schema: Schema) -> FaceRecord:
    shape = schema.keypoint_shapes.get(len(row))
    if not shape and _has_polygon_length(row):
        coordinates = row[1:]
        box = compute_bounds(np.reshape(coordinates, (-1, 2)))
    elif shape or len(row) in (BOX_LENGTH, BOX_LENGTH + 1):  # a detector's output ends in its score
        x, y, width, height = coordinates = row[1:BOX_LENGTH]
        box = convert_xywh(x - width / 2, y - height / 2, width, height)
    else:
        raise DataError(
            f"expected a class and then a box or a polygon, not {len(row)} values; "
            "for other than 5 keypoints, give kpt_shape in data.yaml"
        )
    if max(coordinates) > MAX_NORMALIZED:
        raise DataError("YOLO coordinates are normalized to 0-1, and these look like pixels")
    if not row[0].is_integer():
        raise DataError(f"a line starts with its class number, not {row[0]:g}")
    number = str(int(row[0]))
    face = FaceRecord(location, box, labels={"class": schema.class_names.get(number, number)})
    if shape:
        _keypoints.assign_keypoints(face, np.reshape(row[BOX_LENGTH:], shape), schema.keypoint_names.get(number, ()))
    return face
