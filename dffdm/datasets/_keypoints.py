"""Parses a face's landmarks, points, pose, eyes and blendshapes."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from dffdm._geometry.blendshapes import BLENDSHAPE_NAMES
from dffdm._utils.arrays import Array
from dffdm.datasets._records import Annotations, FaceRecord, stack_rows
from dffdm.datasets._text import normalize_words, parse_numbers
from dffdm.datasets._types import POINT_COUNT
from dffdm.errors import DataError

# These patterns match a keypoint name's words in alphabetical order.
EYE, MOUTH = "(cent(er|re) )?(eye {0}|{0} pupil)", "(corner )?({0} (mouth|lip)|(mouth|lip) {0})"
LEFT, RIGHT = "l(eft)?", "r(ight)?"
LANDMARK_PATTERNS = (EYE.format(LEFT), EYE.format(RIGHT), "nose( tip)?", MOUTH.format(LEFT), MOUTH.format(RIGHT))
MIRRORED_ORDER = [1, 0, 2, 4, 3]
UNKNOWN_POINT = [np.nan, np.nan]


def parse_points(values: Any, count: int, name: str) -> Array:
    """Parse `count` JSON pairs, each of which may be null."""
    with suppress(ValueError, TypeError):  # the fast path, for valid pairs without nulls
        points = np.array(values, float)
        if points.shape == (count, 2) and np.isfinite(points).all():
            return points
    if not isinstance(values, list) or len(values) != count:
        actual = len(values) if isinstance(values, list) else str(values)[:60]
        raise DataError(f"{name} must be {count} pairs of x and y, or null, not {actual}")
    return np.array(
        [UNKNOWN_POINT if pair is None else parse_numbers(pair, 2, f"each of the {name}") for pair in values]
    )


def parse_pose(values: Any) -> list[float]:
    angles = parse_numbers(values, 3, "pose (yaw, pitch, roll)")
    if max(map(abs, angles)) > 360:
        raise DataError(f"pose must be in degrees, from -360 to 360, not {angles}")
    return [(angle + 180) % 360 - 180 for angle in angles]


def parse_eyes_open(values: Any) -> list[float]:
    with suppress(ValueError, TypeError):
        left, right = (np.nan if value is None else float(value) for value in values)
        if isinstance(values, list) and not (left < 0 or right < 0 or left > 1 or right > 1):
            return [left, right]
    raise DataError(f"eyes_open must be two values, each from 0 to 1 or null, not {str(values)[:60]}")


def parse_eye_gaze(values: Any) -> list[float]:
    angles = parse_numbers(values, 2, "eye_gaze (yaw, pitch)")
    if max(map(abs, angles)) > 90:
        raise DataError(f"eye_gaze must be in degrees, from -90 to 90, not {angles}")
    return angles


def parse_blendshapes(values: dict[str, Any]) -> list[float]:
    """A blendshape that is absent or null is unknown."""
    for name, value in values.items():
        if name not in BLENDSHAPE_NAMES:
            raise DataError(f"the blendshape {name[:60]!r} is not in dffdm.BLENDSHAPE_NAMES")
        if not (value is None or (isinstance(value, int | float) and 0 <= value <= 1)):
            raise DataError(f"the blendshape {name} must be from 0 to 1 or null, not {str(value)[:60]}")
    return [np.nan if values.get(name) is None else values[name] for name in BLENDSHAPE_NAMES]


def assign_keypoints(face: FaceRecord, keypoints: Array, names: Sequence[str]) -> None:
    """Set landmarks and points from rows of x, y and optional visibility: by name, or else by their count."""
    if names and len(names) != len(keypoints):
        raise DataError(f"it has {len(keypoints)} keypoints, and its class names {len(names)}")
    is_known = keypoints[:, 2] > 0 if keypoints.shape[1] > 2 else keypoints.min(1) >= 0
    points = np.where(is_known[:, None], keypoints[:, :2], np.nan)
    indices = _find_landmark_indices(tuple(names))
    if len(points) == POINT_COUNT:
        face.points = points
    if any(index is not None for index in indices):
        face.landmarks = [UNKNOWN_POINT if index is None else points[index] for index in indices]
    elif len(points) == len(indices):
        face.landmarks = points


@cache
def _find_landmark_indices(names: tuple[str, ...]) -> list[int | None]:
    spaced_names = (re.sub("(?i)(left|right|tip)", r" \1 ", name) for name in names)
    keys = [" ".join(sorted(normalize_words(name).split())) for name in spaced_names]
    return [
        next((index for index, key in enumerate(keys) if re.fullmatch(pattern, key)), None)
        for pattern in LANDMARK_PATTERNS
    ]


def normalize_left_right(annotations: Annotations) -> None:
    """Make "left" the image's left. In some datasets it is the person's, which a majority vote of the faces detects."""
    faces = annotations.faces
    landmarks = stack_rows([face.landmarks for face in faces], (5, 2))
    eye_x, eye_y = (landmarks[:, 1] - landmarks[:, 0]).T
    nose_x, nose_y = (landmarks[:, 2] - landmarks[:, 0]).T
    cross_product = eye_x * nose_y - eye_y * nose_x  # its sign is invariant to roll
    votes = np.sign(np.where(np.isnan(cross_product), eye_x, cross_product))
    if np.nansum(votes) < 0:
        annotations.notes.append("Its landmarks' left and right are the person's own, and are swapped.")
        for face, mirrored in zip(faces, landmarks[:, MIRRORED_ORDER], strict=True):
            face.landmarks = mirrored
            face.eyes_open = face.eyes_open and face.eyes_open[::-1]
