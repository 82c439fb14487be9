"""Reads JSON lines and COCO."""

import json
import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from dffdm.datasets import _keypoints
from dffdm.datasets._records import (
    CROWD_LABEL,
    Annotations,
    FaceRecord,
    ImageRecord,
    convert_xywh,
    list_default_directories,
)
from dffdm.datasets._text import ErrorContext, parse_bool, parse_numbers, read_lines, read_text
from dffdm.datasets._types import POINT_COUNT
from dffdm.errors import DataError

JSON_LINES_START = re.compile(r'(?!.*"annotations")\s*\{.*"faces"\s*:\s*\[')


def read_json_lines(path: Path) -> Annotations:
    images = []
    for location, line in read_lines(path):
        with ErrorContext(location):
            fields = _require_object(json.loads(line), "each line")
            faces = [_parse_face(location, _require_object(face, "each face")) for face in fields.pop("faces")]
            images.append(_parse_image(location, fields.pop("file"), faces, fields))
    return Annotations(images, list_default_directories(path), trust_sizes=True)


def read_coco(path: Path) -> Annotations:
    text = read_text(path)
    if JSON_LINES_START.match(text):  # saved as .json
        return read_json_lines(path)
    with ErrorContext(path):
        document = _require_object(json.loads(text), "a COCO file")
        image_entries, face_entries = list(document["images"]), list(document["annotations"])
        categories = {str(category["id"]): category for category in document.get("categories") or ()}

    images: dict[str, ImageRecord] = {}
    for index, fields in enumerate(image_entries):
        with ErrorContext(location := f"{path}, images[{index}]"):
            if (image_id := str(fields.pop("id"))) in images:
                raise DataError(f"the id {image_id} is used twice")
            images[image_id] = _parse_image(location, fields.pop("file_name"), [], fields)
    for index, fields in enumerate(face_entries):
        with ErrorContext(location := f"{path}, annotations[{index}]"):
            if (image_id := str(fields["image_id"])) not in images:
                raise DataError(f"no image has the id {image_id}")
            category_id = str(fields.get("category_id", "face"))
            category = {"name": category_id} | categories.get(category_id, {})
            images[image_id].faces.append(_parse_coco_face(location, fields, category))
    annotations = Annotations(list(images.values()), list_default_directories(path))
    annotations.note_unannotated(sum(not image.faces for image in images.values()), "annotation")
    _keypoints.normalize_left_right(annotations)
    return annotations


def _parse_face(location: str, fields: dict[str, Any]) -> FaceRecord:
    """The fields that are not popped remain as labels."""
    if "score" in fields and "box" in fields:
        raise DataError("this is the output of `detect --json`, whose boxes are corners; use its --csv or --coco")
    box = convert_xywh(*parse_numbers(fields.pop("box"), 4, "box"))
    face = FaceRecord(location, box, parse_bool(fields.pop("ignore", False), "ignore"), fields)
    if landmarks := fields.pop("landmarks", None):
        face.landmarks = _keypoints.parse_points(landmarks, 5, "landmarks")
    if points := fields.pop("points", None):
        face.points = _keypoints.parse_points(points, POINT_COUNT, "points")
    if isinstance(fields.get("pose"), (list, dict)):  # a word or a number, as in VOC and WIDER FACE, is only a label
        face.pose = _keypoints.parse_pose(fields.pop("pose"))
    if (eyes_open := fields.pop("eyes_open", None)) is not None:
        face.eyes_open = _keypoints.parse_eyes_open(eyes_open)
    if irises := fields.pop("irises", None):
        face.irises = _keypoints.parse_points(irises, 2, "irises")
    if eye_gaze := fields.pop("eye_gaze", None):
        face.eye_gaze = _keypoints.parse_eye_gaze(eye_gaze)
    if blendshapes := fields.pop("blendshapes", None):
        face.blendshapes = _keypoints.parse_blendshapes(_require_object(blendshapes, "blendshapes"))
    return face


def _parse_coco_face(location: str, fields: dict[str, Any], category: dict[str, Any]) -> FaceRecord:
    box = convert_xywh(*parse_numbers(fields["bbox"], 4, "bbox"))
    face = FaceRecord(location, box, parse_bool(fields.get("ignore"), "ignore"), {"class": str(category["name"])})
    if parse_bool(fields.get("iscrowd"), "iscrowd"):
        face.ignore = face.labels[CROWD_LABEL] = True
    if values := fields.get("keypoints"):
        triples = parse_numbers(values, 3 * math.ceil(len(values) / 3), "keypoints (x, y and visibility for each)")
        _keypoints.assign_keypoints(face, np.reshape(triples, (-1, 3)), category.get("keypoints") or ())
    return face


def _parse_image(location: str, name: Any, faces: list[FaceRecord], fields: dict[str, Any]) -> ImageRecord:
    if not isinstance(name, str):
        raise DataError(f"the image's name must be a string, not {json.dumps(name)[:60]}")
    stated = [fields.pop("width", None), fields.pop("height", None)]
    size = None if None in stated else parse_numbers(stated, 2, "width and height")
    return ImageRecord(location, name, faces, size, fields)


def _require_object(value: Any, name: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise DataError(f"{name} must be a JSON object, not {json.dumps(value)[:60]}")
    return value
