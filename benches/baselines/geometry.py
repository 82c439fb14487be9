"""Head rotations and face crops.

A pose is yaw, pitch and roll in degrees, as in AFLW2000: positive toward the image's left, upward, and clockwise.
A rotation matrix acts on x to the right, y down and z toward the camera.
"""

import cv2
import numpy as np

type Array = np.ndarray


def convert_pose_to_matrix(pose: Array) -> Array:
    sin_yaw, sin_pitch, sin_roll = np.sin(np.radians(pose))
    cos_yaw, cos_pitch, cos_roll = np.cos(np.radians(pose))
    pitch = np.array([[1, 0, 0], [0, cos_pitch, -sin_pitch], [0, sin_pitch, cos_pitch]])
    yaw = np.array([[cos_yaw, 0, -sin_yaw], [0, 1, 0], [sin_yaw, 0, cos_yaw]])
    roll = np.array([[cos_roll, -sin_roll, 0], [sin_roll, cos_roll, 0], [0, 0, 1]])
    return pitch @ yaw @ roll


def convert_matrix_to_pose(matrix: Array) -> Array:
    yaw = -np.arcsin(np.clip(matrix[0, 2], -1, 1))
    return np.degrees([yaw, np.arctan2(-matrix[1, 2], matrix[2, 2]), np.arctan2(-matrix[0, 1], matrix[0, 0])])


def find_nearest_rotation(matrix: Array) -> Array:
    u, _, vt = np.linalg.svd(matrix)
    return u @ np.diag([1, 1, np.linalg.det(u @ vt)]) @ vt


def crop_square(image: Array, center: Array, size: float, angle: float, output_size: int) -> tuple[Array, Array]:
    """Return a square rotated by `angle` radians, and the 2x3 affine map from its coordinates to the image's."""
    linear = size / output_size * np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    to_image = np.c_[linear, center - linear.sum(1) * output_size / 2]
    matrix = np.c_[linear, to_image[:, 2] + linear.sum(1) / 2 - 0.5]  # OpenCV's pixel centers are integers
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    crop = cv2.warpAffine(image, matrix, (output_size, output_size), flags=flags, borderMode=cv2.BORDER_REPLICATE)
    return crop, to_image
