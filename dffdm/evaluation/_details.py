"""Scores a landmark estimator on detected faces: pose, 68 points, eyes and blendshapes."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dffdm._geometry import boxes, rotations
from dffdm._geometry.blendshapes import BLENDSHAPE_NAMES
from dffdm._utils.arrays import Array, ImageArray
from dffdm.datasets import LabelledPicture
from dffdm.datasets._types import DETAIL_SHAPES
from dffdm.evaluation._matching import clip_labels
from dffdm.faces import Face, Faces

SCORE_THRESHOLD = 0.1  # low, so that the metrics measure the estimator and not the detector
IOU_THRESHOLD = 0.25  # low, because box conventions differ among datasets
OUTER_EYE_CORNERS = (36, 45)
MAX_POINT_ERROR = 0.2
FAILURE_POINT_ERROR = 0.08
MAX_FRONTAL_YAW = 45
OPEN_THRESHOLD = 0.5


class Reading(NamedTuple):
    """An estimator's output for one face, in the units of `Face`. A field that it does not estimate is None."""

    points: Array | None = None
    pose: Array | None = None
    eyes_open: Array | None = None
    irises: Array | None = None
    eye_gaze: Array | None = None
    blendshapes: Mapping[str, float] | None = None


class Estimates(NamedTuple):
    """One row for each labelled face, with NaN where there is no estimate."""

    is_detected: Array
    points: Array
    poses: Array
    eyes_open: Array
    irises: Array
    eye_gaze: Array
    blendshapes: Array


type Estimator = Callable[[ImageArray, Face], Reading | None]


def get_face_details(_pixels: ImageArray, face: Face) -> Reading:
    """The estimator for a detector that returns details itself."""
    return Reading(face.points, face.pose, face.eyes_open, face.irises, face.eye_gaze, face.blendshapes)


def has_details(image: LabelledPicture) -> Array:
    """For each face, whether it has a label to score."""
    return image.has_labels(*DETAIL_SHAPES) & ~image.ignore


def estimate_details(image: LabelledPicture, pixels: ImageArray, faces: Faces, estimator: Estimator) -> Estimates:
    """Run `estimator` on the detection that overlaps each labelled face most; without a box, on the top detection."""
    count, truth = len(image.boxes), clip_labels(image)
    estimates = Estimates(
        np.zeros(count, bool), *(np.full((count, *shape), np.nan) for shape in DETAIL_SHAPES.values())
    )
    for index in np.flatnonzero(has_details(image)) if faces else ():
        ious = np.nan_to_num(boxes.compute_iou(faces.boxes, truth[index]), nan=1)
        if ious.max() > IOU_THRESHOLD and (reading := estimator(pixels, faces[int(ious.argmax())])) is not None:
            estimates.is_detected[index] = True
            shapes = reading.blendshapes and [reading.blendshapes.get(name, 0) for name in BLENDSHAPE_NAMES]
            for column, value in zip(estimates[1:], (*reading[:-1], shapes or None), strict=True):
                column[index] = np.nan if value is None else value
    return estimates


def concatenate_estimates(estimates: Sequence[Estimates]) -> Estimates:
    return Estimates(*map(np.concatenate, zip(*estimates, strict=True)))


def compute_metrics(images: Sequence[LabelledPicture], estimates: Sequence[Estimates]) -> dict[str, float]:
    """Score each field that the labels have. The metrics are NaN for a field that the estimator never returns."""
    is_scored = np.concatenate([has_details(image) for image in images])
    combined = concatenate_estimates(estimates)
    metrics = {"found": _compute_mean(combined.is_detected[is_scored])}
    for field, score in SCORERS.items():
        truth = np.concatenate([getattr(image, field) for image in images])[is_scored]
        predicted = getattr(combined, field)[is_scored]
        if not np.isnan(truth).all():
            values = score(predicted, truth)
            is_unsupported = combined.is_detected.any() and np.isnan(predicted).all()
            metrics |= dict.fromkeys(values, np.nan) if is_unsupported else values
    return metrics


def _score_poses(predicted: Array, truth: Array) -> dict[str, float]:
    """A missed face is predicted to be frontal."""
    is_known = ~np.isnan(truth[:, 0])
    errors = abs((np.nan_to_num(predicted) - truth + 180) % 360 - 180)[is_known]
    yaw, pitch, roll = map(_compute_mean, errors.T)
    return {
        "pose_error": _compute_mean(errors),
        "yaw_error": yaw,
        "pitch_error": pitch,
        "roll_error": roll,
        "frontal_pose_error": _compute_mean(errors[abs(truth[is_known, 0]) < MAX_FRONTAL_YAW]),
    }


def _score_points(predicted: Array, truth: Array) -> dict[str, float]:
    """The normalized mean error, over the faces whose outer eye corners are labelled."""
    interocular = np.linalg.norm(truth[:, OUTER_EYE_CORNERS[0]] - truth[:, OUTER_EYE_CORNERS[1]], axis=1)
    is_valid = interocular > 0
    distances = np.linalg.norm(predicted - truth, axis=2)[is_valid]
    errors = distances.mean(1, where=~np.isnan(truth[is_valid, :, 0])) / interocular[is_valid]
    errors = np.fmin(errors, MAX_POINT_ERROR)  # also replaces the NaN of a missed face
    return {"point_error": _compute_mean(errors), "point_failures": _compute_mean(errors > FAILURE_POINT_ERROR)}


def _score_eyes(predicted: Array, truth: Array) -> dict[str, float]:
    """A face is classified by the mean of its labelled eyes, and a wink by each eye. A missed face is incorrect."""

    def is_correct(values: Array, expected: Array) -> Array:
        return np.where(expected >= OPEN_THRESHOLD, values >= OPEN_THRESHOLD, values < OPEN_THRESHOLD)

    is_labelled = ~np.isnan(truth).all(1)
    predicted, truth = predicted[is_labelled], truth[is_labelled]
    is_wink = (truth >= OPEN_THRESHOLD).any(1) & (truth < OPEN_THRESHOLD).any(1)
    by_mean = is_correct(predicted.mean(1, where=~np.isnan(truth)), np.nanmean(truth, 1))
    return {"eyes_right": _compute_mean(np.where(is_wink, is_correct(predicted, truth).all(1), by_mean))}


def _score_irises(predicted: Array, truth: Array) -> dict[str, float]:
    """The median error of the worse iris, in pupil distances. A missed face has an error of 1."""
    distances = np.linalg.norm(truth[:, 1] - truth[:, 0], axis=1)
    errors = np.linalg.norm(predicted - truth, axis=2).max(1)[distances > 0] / distances[distances > 0]
    return {"iris_error": float(np.median(np.fmin(errors, 1))) if errors.size else np.nan}


def _score_gaze(predicted: Array, truth: Array) -> dict[str, float]:
    """The mean angle between the directions. A missed face is predicted to look at the camera."""
    cosines = (rotations.gaze_to_direction(np.nan_to_num(predicted).T) * rotations.gaze_to_direction(truth.T)).sum(0)
    return {"gaze_error": _compute_mean(np.degrees(np.arccos(cosines[~np.isnan(cosines)].clip(-1, 1))))}


def _score_blendshapes(predicted: Array, truth: Array) -> dict[str, float]:
    """The mean absolute error over the labelled values. A missed face is predicted to be neutral."""
    return {"blendshape_error": _compute_mean(abs(np.nan_to_num(predicted) - truth)[~np.isnan(truth)])}


SCORERS = {
    "poses": _score_poses,
    "points": _score_points,
    "eyes_open": _score_eyes,
    "irises": _score_irises,
    "eye_gaze": _score_gaze,
    "blendshapes": _score_blendshapes,
}


def _compute_mean(values: Array) -> float:
    return float(values.mean()) if values.size else np.nan
