"""Rotation matrices and yaw, pitch and roll in degrees, with x to the right, y down and z toward the viewer."""

import numpy as np

from dffdm._utils.arrays import Array


def euler_to_matrix(angles: Array) -> Array:
    (sy, sp, sr), (cy, cp, cr) = np.sin(np.radians(angles)), np.cos(np.radians(angles))
    pitch, yaw = np.array([[1, 0, 0], [0, cp, -sp], [0, sp, cp]]), np.array([[cy, 0, -sy], [0, 1, 0], [sy, 0, cy]])
    return pitch @ yaw @ np.array([[cr, -sr, 0], [sr, cr, 0], [0, 0, 1]])


def matrix_to_euler(rotation: Array) -> Array:
    (xx, xy, xz), (*_, yz), (*_, zz) = rotation
    return np.degrees([-np.arcsin(np.clip(xz, -1, 1)), np.arctan2(-yz, zz), np.arctan2(-xy, xx)])


def project_to_rotation(matrix: Array) -> Array:
    """The rotation nearest to a 3x3 matrix."""
    u, _, vt = np.linalg.svd(matrix)
    return u @ np.diag([1, 1, np.linalg.det(u @ vt)]) @ vt


def make_roll_matrix(direction: complex) -> Array:
    """The in-plane rotation by the argument of `direction`."""
    x, y = direction.real / abs(direction), direction.imag / abs(direction)
    return np.array([[x, -y, 0], [y, x, 0], [0, 0, 1]])


def gaze_to_direction(angles: Array) -> Array:
    """The unit vector for a yaw and a pitch: where a face with that pose points."""
    (sy, sp), (cy, cp) = np.sin(np.radians(angles)), np.cos(np.radians(angles))
    return np.array([-sy, -sp * cy, cp * cy])


def direction_to_gaze(x: float, y: float) -> Array:
    """The yaw and pitch of the unit vector with these components that points toward the viewer."""
    z = np.sqrt(max(1 - x * x - y * y, 0))
    return np.degrees([np.arctan2(-x, np.hypot(y, z)), np.arctan2(-y, z)])
