"""Landmark estimation in plain NumPy: the specification that the native and ONNX versions are tested against."""

import cmath
import math

import numpy as np

from dffdm._detection.landmarks.roi import Roi, compute_box_roi, compute_eye_rois, compute_points_roi, compute_x_axis
from dffdm._detection.landmarks.settings import (
    EYE_OPEN,
    EYE_SHAPES,
    EYES,
    GAZE,
    IRIS,
    MOUTH,
    POINTS,
    PRESENCE,
    ROTATION,
    LandmarkSettings,
)
from dffdm._engine.backend import Backend
from dffdm._geometry import face_points, rotations
from dffdm._geometry.blendshapes import EYE_BLENDSHAPES
from dffdm._image import resampling
from dffdm._image.yuv import ImageView
from dffdm._utils.arrays import Array
from dffdm.faces import Face, Fields

NOISE_FLOOR = 3  # gray levels


def estimate(
    backend: Backend, settings: LandmarkSettings, pixels: ImageView, face: Face, eye_backend: Backend | None = None
) -> Fields:
    """A detector's box gives only a rough ROI, so there are at least two iterations."""
    if face.landmarks is None:
        x_axis = cmath.rect(1, math.radians(face.turn))
    else:
        x_axis = compute_x_axis(face_points.as_complex(face.landmarks))
    details = run_network(backend, settings, pixels, compute_box_roi(face.unclipped_box, x_axis, settings))
    return track(backend, settings, pixels, details["points"], settings.max_iterations - 1, eye_backend)


def track(
    backend: Backend,
    settings: LandmarkSettings,
    pixels: ImageView,
    points: Array,
    iterations: int,
    eye_backend: Backend | None = None,
) -> Fields:
    roi = compute_points_roi(face_points.as_complex(points), settings)
    for _ in range(iterations):
        details, previous = run_network(backend, settings, pixels, roi), roi
        roi = compute_points_roi(face_points.as_complex(details["points"]), settings)
        converged = abs(np.subtract(roi, previous)).max() < settings.tolerance * abs(previous.top)
        if converged or details["presence"] < settings.min_presence:
            break
    if eye_backend:
        estimate_eyes(eye_backend, settings, pixels, roi, details)
    return details | {name: sigmoid(details[name]) for name in details.keys() & {"eyes_open", "blendshapes"}}


def estimate_eyes(
    backend: Backend, settings: LandmarkSettings, pixels: ImageView, face_roi: Roi, details: Fields
) -> None:
    """Add the irises and the gaze to `details`, and update its logits."""
    assert settings.eyes
    irises, gaze = [], 0j
    for eye, roi in enumerate(compute_eye_rois(face_points.as_complex(details["points"]), face_roi, settings.eyes)):
        sign = 1 - 2 * eye  # the second eye is mirrored
        crop = resampling.crop_square(pixels, *roi, settings.eyes.input_size)[:, ::sign].copy()
        output = backend.run_pixels(crop, *resampling.compute_standardization(crop))[0].ravel()
        irises.append(roi.center + complex(*output[IRIS] * (sign, 1)) * roi.top * settings.offset_scale)
        gaze += complex(*output[GAZE] * (sign, 1)) * roi.top / abs(roi.top) / 2
        details["eyes_open"][eye] += settings.eyes.open_weight * (output[EYE_OPEN] - details["eyes_open"][eye])
        if "blendshapes" in details:
            details["blendshapes"][EYE_BLENDSHAPES[eye]] = output[EYE_SHAPES]
    details["irises"] = face_points.as_pairs(np.array(irises))
    details["eye_gaze"] = rotations.direction_to_gaze(gaze.real, gaze.imag)


def sigmoid(logits: Array) -> Array:
    return (1 + np.tanh(logits / 2)) / 2


def run_network(backend: Backend, settings: LandmarkSettings, pixels: ImageView, roi: Roi) -> Fields:
    """`eyes_open` and `blendshapes` are logits."""
    crop = resampling.crop_square(pixels, *roi, settings.input_size)
    output, *others = (maps.flatten() for maps in backend.run_pixels(crop, *resampling.compute_standardization(crop)))
    probabilities = sigmoid(output)
    points = roi.center + output[POINTS].view(np.complex64) * roi.top * settings.offset_scale
    rotation = rotations.make_roll_matrix(roi.top) @ rotations.project_to_rotation(output[ROTATION].reshape(3, 3))
    return {
        "points": face_points.as_pairs(points),
        "poses": rotations.matrix_to_euler(rotation),
        "eyes_open": output[EYES],
        "mouth_open": probabilities[MOUTH],
        "presence": probabilities[PRESENCE],
        "sharpness": compute_sharpness(crop),
    } | ({"blendshapes": others[0]} if others else {})


def compute_sharpness(crop: Array) -> Array:
    """The mean absolute second derivative in the crop's center, relative to its contrast.

    The smaller of the horizontal and vertical one is taken, since motion blurs along one direction only.
    """
    green, size = crop[..., 1].astype(float), len(crop)
    center, step = np.s_[size // 5 : -(size // 5), size // 5 : -(size // 5)], max(size // 32, 1)
    derivatives = [np.roll(green, step, axis) + np.roll(green, -step, axis) - 2 * green for axis in (0, 1)]
    return min(abs(derivative[center]).mean() for derivative in derivatives) / (green[center].std() + NOISE_FLOOR)
