"""Each benchmark's protocol: a function from predictions to metrics and curves."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from dffdm._geometry import boxes
from dffdm._utils.arrays import Array
from dffdm.datasets import LabelledPicture, LabelledSet
from dffdm.datasets._benchmarks import WIDER_SUBSETS
from dffdm.datasets._records import CROWD_LABEL
from dffdm.errors import DataError
from dffdm.evaluation import _details
from dffdm.evaluation._front_camera import front_camera
from dffdm.evaluation._matching import Curve, Matches, clip_labels, compute_ellipse_ious, match_greedy, match_optimal
from dffdm.faces import Faces

EPSILON = 1e-9  # subtracted from an IoU threshold that is inclusive
IOU_SWEEP = np.arange(2, 19) / 20
FDDB_FALSE_POSITIVE_RATE = 0.35  # the customary 1,000 false positives over 2,845 images
WIDER_THRESHOLDS = np.arange(999, -1, -1) / 1000


class Prediction(NamedTuple):
    image: LabelledPicture
    faces: Faces
    estimates: _details.Estimates | None = None


class Series(NamedTuple):
    """One detector's line in one plot."""

    title: str
    x_label: str
    y_label: str
    x: Array
    y: Array


class Score(NamedTuple):
    metrics: dict[str, float]  # fractions are from 0 to 1; NaN where undefined
    series: Sequence[Series] = ()
    is_correct: Array | None = None  # for each image, in protocols that classify whole images


@dataclass(frozen=True)
class Protocol:
    summary: str
    score: Callable[[Sequence[Prediction], float], Score]  # also takes the detector's default threshold
    slice_metrics: tuple[str, ...]
    sweeps_threshold: bool = True  # and so needs low-scoring detections too
    photo: bool = False  # as for `Detector`
    min_face_pixels: float | None = None


def _score_front_camera(predictions: Sequence[Prediction], threshold: float) -> Score:
    no_box = (0, 0, 0, 0, -np.inf)
    best = np.array([(*faces.boxes[0], faces.scores[0]) if faces else no_box for _, faces, _ in predictions])
    truth = np.array([clip_labels(image)[0] if len(image.boxes) else np.zeros(4) for image, *_ in predictions])
    score = front_camera(best, truth)
    metrics = {
        "max_f1": score.f1,
        "max_accuracy": score.accuracy,
        "recall_at_95": score.recall95,
        "mean_iou": score.iou,
        "best_threshold": score.threshold,
        **_score_operating_point(score.curve, threshold, len(predictions)),
        **_score_eye_positions(predictions, threshold),
    }
    sweep = [front_camera(best, truth, iou_threshold) for iou_threshold in IOU_SWEEP]
    f1, accuracy = np.transpose([(result.f1, result.accuracy) for result in sweep])
    series = [
        _make_series(score.curve),
        Series("F1 by overlap", "IoU threshold", "max F1", IOU_SWEEP, f1),
        Series("Accuracy by overlap", "IoU threshold", "max accuracy", IOU_SWEEP, accuracy),
    ]
    return Score(metrics, series, score.is_correct)


def _score_ap(predictions: Sequence[Prediction], threshold: float, min_iou: float) -> Score:
    matches = [_match_boxes(image, faces, min_iou - EPSILON) for image, faces, _ in predictions]
    curve = _build_curve(predictions, matches)
    metrics = {
        "ap": curve.average_precision,
        "max_f1": curve.f1.max(),
        "recall_at_95": curve.recall95,
        **_score_operating_point(curve, threshold, len(predictions)),
        **_score_eye_positions(predictions, threshold),
    }
    return Score(metrics, [_make_series(curve)])


def _score_fddb(predictions: Sequence[Prediction], threshold: float) -> Score:
    matches = [match_optimal(compute_ellipse_ious(faces.boxes, image), 0.5) for image, faces, _ in predictions]
    curve = _build_curve(predictions, matches)
    metrics, series = _score_operating_point(curve, threshold, len(predictions)), []
    rate = curve.false_positives / len(predictions)
    is_plotted = rate <= 2 * FDDB_FALSE_POSITIVE_RATE
    for name, recall in (("discrete", curve.recall), ("continuous", curve.iou_sum / max(curve.face_count, 1))):
        metrics[f"{name}_recall"] = recall[rate <= FDDB_FALSE_POSITIVE_RATE].max()
        title = f"{name.title()} ROC"
        series.append(Series(title, "false positives per image", "recall", rate[is_plotted], recall[is_plotted]))
    return Score(metrics, series)


def _score_wider(predictions: Sequence[Prediction], threshold: float) -> Score:
    all_scores = np.concatenate([faces.scores for _, faces, _ in predictions]).astype(float)
    low, high = (all_scores.min(), all_scores.max()) if len(all_scores) else (0, 1)
    # The benchmark skips images with no face, and includes both end pixels of a box.
    predictions = [prediction for prediction in predictions if len(prediction.image.boxes)] or predictions
    padding = np.array((0.0, 0, 1, 1))
    ious = [
        boxes.compute_iou(faces.boxes[:, None] + padding, clip_labels(image) + padding)
        for image, faces, _ in predictions
    ]
    scores = [faces.scores for _, faces, _ in predictions]
    metrics, series = {}, []
    for subset in WIDER_SUBSETS:
        masks = [np.array([labels[subset] for labels in image.face_labels], bool) for image, *_ in predictions]
        matches = [match_greedy(iou, 0.5 - EPSILON, ~mask) for iou, mask in zip(ious, masks, strict=True)]
        curve = Curve(scores, matches, sum(map(np.sum, masks)), low + WIDER_THRESHOLDS * (high - low))
        metrics[f"{subset}_ap"] = curve.average_precision
        series.append(_make_series(curve, subset.title()))
    return Score(metrics, series)


def _score_presence(predictions: Sequence[Prediction], threshold: float) -> Score:
    is_correct = np.ones(len(predictions), bool)
    for index, (image, faces, _) in enumerate(predictions):
        for eyes in image.landmarks[~image.ignore, :2]:
            is_correct[index] &= _find_containing_face(faces, eyes, threshold) is not None
    return Score({"found": is_correct.mean(), **_score_eye_positions(predictions, threshold)}, is_correct=is_correct)


def _score_details(predictions: Sequence[Prediction], threshold: float) -> Score:
    images, _, estimates = zip(*predictions, strict=True)
    return Score(_details.compute_metrics(images, estimates))


def _score_eye_positions(predictions: Sequence[Prediction], threshold: float) -> dict[str, float]:
    """The median error of the worse eye, in interocular distances. A missed face has an infinite error."""
    errors = []
    for image, faces, _ in predictions:
        if faces.landmarks is None:
            return {}
        for eyes in image.landmarks[~image.ignore, :2]:
            if (interocular := np.linalg.norm(eyes[0] - eyes[1])) > 0:  # false for NaN
                index = _find_containing_face(faces, eyes, threshold)
                error = np.inf if index is None else np.linalg.norm(faces.landmarks[index, :2] - eyes, axis=1).max()
                errors.append(error / interocular)
    return {"eye_error": float(np.median(errors))} if errors else {}


def _score_operating_point(curve: Curve, threshold: float, image_count: int) -> dict[str, float]:
    index = np.sum(curve.thresholds >= threshold) - 1
    recall = curve.recall[index] if curve.face_count else np.nan
    return {"found": recall, "false_per_picture": curve.false_positives[index] / image_count}


def _find_containing_face(faces: Faces, eyes: Array, threshold: float) -> int | None:
    """Return the index of the top face whose box contains the midpoint of `eyes`. Any box does if they are NaN."""
    midpoint = eyes.mean(0)
    is_outside = ((midpoint < faces.unclipped_boxes[:, :2]) | (midpoint > faces.unclipped_boxes[:, 2:])).any(1)
    is_candidate = ~is_outside & (faces.scores >= threshold)
    return int(is_candidate.argmax()) if is_candidate.any() else None


def _match_boxes(image: LabelledPicture, faces: Faces, iou_threshold: float) -> Matches:
    detected, truth = faces.boxes[:, None].astype(float), clip_labels(image)
    is_crowd = image.ignore & np.array([bool(labels.get(CROWD_LABEL)) for labels in image.face_labels] or False)
    matches = match_greedy(boxes.compute_iou(detected, truth[~is_crowd]), iou_threshold, image.ignore[~is_crowd])
    # COCO's rule: an unmatched detection is ignored if enough of its own area lies in a crowd.
    intersections = boxes.compute_intersection(detected, truth[is_crowd])
    is_in_crowd = (intersections > iou_threshold * boxes.compute_area(detected)).any(1)
    return matches._replace(detections=np.where(is_in_crowd, matches.true_positives, matches.detections))


def _build_curve(predictions: Sequence[Prediction], matches: Sequence[Matches]) -> Curve:
    face_count = sum(len(image.faces) for image, *_ in predictions)
    return Curve([faces.scores for _, faces, _ in predictions], matches, face_count)


def _make_series(curve: Curve, title: str = "Precision and recall") -> Series:
    return Series(title, "recall", "precision", curve.recall, curve.precision)


PROTOCOLS = {
    "front-camera": Protocol("the top box of each frame, at an IoU above 0.5", _score_front_camera, ("right",)),
    "ap": Protocol("average precision at IoU 0.5", partial(_score_ap, min_iou=0.5), ("ap",), photo=True),
    "course": Protocol("average precision at IoU 0.3", partial(_score_ap, min_iou=0.3), ("ap",), min_face_pixels=24),
    "fddb": Protocol("recall at 0.35 false positives per image", _score_fddb, ("discrete_recall",), photo=True),
    "wider": Protocol("average precision on the benchmark's three subsets", _score_wider, ("hard_ap",), photo=True),
    "presence": Protocol("images whose face is detected", _score_presence, ("found",), sweeps_threshold=False),
    "details": Protocol(
        "the pose, points and eyes of each labelled face",
        _score_details,
        ("pose_error", "point_error", "eyes_right"),
        sweeps_threshold=False,
    ),
}


def choose(data: LabelledSet, name: str | None = None) -> str:
    """Return the default protocol for `data`, or `name` if `data` meets its requirements."""
    images = data.pictures
    is_single_face = all(len(image.boxes) <= 1 and not image.ignore.any() for image in images)
    has_subsets = all(WIDER_SUBSETS[0] in labels for image in images for labels in image.face_labels)
    requirements = {  # in order of preference
        "details": (any(_details.has_details(image).any() for image in images), "faces with points, a pose or eyes"),
        "presence": (not data.boxed, "a dataset without boxes"),
        "fddb": (data.format == "FDDB", "FDDB's ellipses"),
        "wider": (data.format == "WIDER FACE" and has_subsets, "WIDER FACE with its ground_truth/*.mat lists"),
        "front-camera": (data.boxed and is_single_face, "one box or none for each image, and no ignored faces"),
        "ap": (data.boxed, "boxes"),
        "course": (data.boxed, "boxes"),
    }
    usable = [protocol for protocol, (is_met, _) in requirements.items() if is_met]
    if name is None:
        return "course" if data.format == "CMU+MIT" else usable[0]
    if name not in PROTOCOLS:
        raise ValueError(f"unknown protocol {name!r}; there are {', '.join(PROTOCOLS)}")
    if name not in usable:
        raise DataError(f"the {name} protocol needs {requirements[name][1]}")
    return name
