"""The landmark network's region of interest. Points are complex numbers, so a product rotates and scales them."""

from typing import NamedTuple

from dffdm._detection.landmarks.settings import EyeSettings, LandmarkSettings
from dffdm._geometry import face_points
from dffdm._utils.arrays import Array


class Roi(NamedTuple):
    """A rotated square."""

    center: complex
    top: complex  # its top edge, from left to right


def compute_x_axis(landmarks: Array) -> complex:
    """The unit vector perpendicular to the line from the eyes to the mouth, which is stable in profile too."""
    y_axis = landmarks[3] + landmarks[4] - landmarks[0] - landmarks[1]
    return complex(y_axis.imag / abs(y_axis), -y_axis.real / abs(y_axis)) if y_axis else 1


def compute_box_roi(box: Array, x_axis: complex, settings: LandmarkSettings) -> Roi:
    top = x_axis * float((box[2:] - box[:2]).max())
    return Roi(complex(*(box[:2] + box[2:]) / 2) + 1j * top * settings.box_shift, top * settings.box_context)


def compute_points_roi(points: Array, settings: LandmarkSettings) -> Roi:
    x_axis = compute_x_axis(face_points.extract_landmarks(points))
    upright = face_points.as_pairs(points * x_axis.conjugate())
    low, high = upright.min(0), upright.max(0)
    return Roi(complex(*(low + high) / 2) * x_axis, x_axis * float((high - low).max()) * settings.context)


def compute_eye_rois(points: Array, face_roi: Roi, settings: EyeSettings) -> list[Roi]:
    left, right = (points[eye][[0, 3]] for eye in face_points.EYES)
    top = (right[1] - left[0]) * settings.corner_scale + face_roi.top * settings.face_scale
    return [Roi(complex(corners.mean()), complex(top)) for corners in (left, right)]
