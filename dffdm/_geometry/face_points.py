"""The iBUG 68-point layout. Left and right are the image's, on an upright face."""

import math

import numpy as np

from dffdm._geometry import rotations
from dffdm._utils.arrays import Array

EYES = slice(36, 42), slice(42, 48)  # each goes clockwise from its left corner
NOSE_TIP, MOUTH_CORNERS = 30, (48, 54)
UPPER_LIP, LOWER_LIP = [61, 62, 63], [67, 66, 65]  # their inner edges
MIRRORED = np.r_[16:-1:-1, 26:16:-1, 27:31, 35:30:-1, 45:41:-1, 47, 46, 39:35:-1, 41, 40]
MIRRORED = np.r_[MIRRORED, 54:47:-1, 59:54:-1, 64:59:-1, 67:64:-1]
MIRRORED_LANDMARKS = [1, 0, 2, 4, 3]
CONTOURS = [list(range(first, end)) for first, end in ((0, 17), (17, 22), (22, 27), (27, 31), (31, 36))]
CONTOURS += [[*range(first, end), first] for first, end in ((36, 42), (42, 48), (48, 60), (60, 68))]
# Points of the mean training face in millimeters, in the axes of `rotations`.
MEAN_FACE = {36: (-45, 0, 0), 39: (-20, 0, 6), 42: (20, 0, 6), 45: (45, 0, 0)}
MEAN_FACE |= {33: (0, 45, 34), 48: (-29, 67, 6), 54: (29, 67, 6)}


def as_complex(points: Array) -> Array:
    return points[..., 0] + 1j * points[..., 1]


def as_pairs(points: Array) -> Array:
    return np.stack([points.real, points.imag], -1)


def extract_landmarks(points: Array) -> Array:
    """The five landmarks from the 68 points."""
    return np.array([points[EYES[0]].mean(0), points[EYES[1]].mean(0), *points[[NOSE_TIP, *MOUTH_CORNERS]]])


def estimate_distance(points: Array, pose: Array, size: tuple[int, int], field_of_view: float) -> float:
    """The distance in meters, from a weak-perspective fit of the mean face."""
    observed = points[list(MEAN_FACE)]
    projected = np.array(list(MEAN_FACE.values())) @ rotations.euler_to_matrix(pose)[:2].T
    pixels_per_meter = 1000 * math.hypot(*observed.std(0)) / math.hypot(*projected.std(0))
    focal_length = max(size) / 2 / math.tan(math.radians(field_of_view) / 2)
    offset = observed.mean(0) - np.divide(size, 2)
    return math.hypot(focal_length, *offset) / max(pixels_per_meter, 1e-9)
