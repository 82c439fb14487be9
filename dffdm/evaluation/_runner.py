"""Runs detectors over a dataset, and scores their predictions."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from dffdm._utils.arrays import Array, ImageArray
from dffdm._utils.parallel import map_ordered
from dffdm.datasets import LabelledPicture, LabelledSet
from dffdm.detector import Detector
from dffdm.evaluation import _details
from dffdm.evaluation._protocols import PROTOCOLS, Prediction, Protocol, Score, choose
from dffdm.evaluation._slices import group_indices
from dffdm.faces import Faces

MIN_SCORE = 0.02  # where curves end
type Slices[T] = dict[str, dict[str, T]]  # by the columns that are grouped on, then by their value


class Entrant(NamedTuple):
    """A detector under evaluation.

    Attributes:
        detect: maps RGB pixels to `Faces`, or to rows of x1, y1, x2, y2, a score and optionally five landmarks.
            It should return low-scoring faces too.
        threshold: its default score threshold.
        read: its landmark estimator, which the details protocol calls with the pixels and each matched face.
    """

    detect: Callable[[ImageArray], Faces | Array]
    threshold: float = 0.5
    read: _details.Estimator = _details.get_face_details


@dataclass(frozen=True)
class Result:
    score: Score
    threshold: float
    seconds: float  # the mean from pixels to boxes
    slices: dict[str, Slices[float]]  # by metric


@dataclass(frozen=True)
class Report:
    data: LabelledSet
    protocol: str
    results: dict[str, Result]
    slice_sizes: Slices[int]


def model_entrant(protocol: str, min_face_pixels: float | None = None, **settings: Any) -> Entrant:
    """Wrap a dffdm model. `settings` are arguments of `Detector`, and override the protocol's defaults."""
    rules = PROTOCOLS[protocol]
    defaults: dict[str, Any] = {"photo": rules.photo}
    if protocol == "details":
        defaults |= {"details": True, "threshold": _details.SCORE_THRESHOLD}
    overrides = {name: value for name, value in settings.items() if value is not None}
    detector = Detector(**defaults | overrides)
    threshold = detector.threshold
    if rules.sweeps_threshold:
        detector = detector.with_options(threshold=min(MIN_SCORE, threshold))
    if min_face_pixels is None and "min_face" not in overrides:
        min_face_pixels = rules.min_face_pixels
    if not min_face_pixels:
        return Entrant(detector.detect, threshold)

    def detect(pixels: ImageArray) -> Faces:
        return detector.with_options(min_face=min(min_face_pixels / min(pixels.shape[:2]), 1)).detect(pixels)

    return Entrant(detect, threshold)


def evaluate(
    data: LabelledSet,
    entrants: Mapping[str, Entrant | Callable[[ImageArray], Faces | Array]],
    protocol: str | None = None,
    by: Sequence[str] = (),
    workers: int = 1,
) -> Report:
    """Score each detector on the same images.

    Args:
        protocol: a key of `PROTOCOLS`; by default it is inferred from `data`.
        by: labels to slice by. "race,gender" gives a slice for each pair of values.
        workers: the number of concurrent images. Above 1, the detectors must be thread-safe.
    """
    protocol = choose(data, protocol)
    groups = {columns: group_indices(data.pictures, columns.split(",")) for columns in by}
    detectors = [value if isinstance(value, Entrant) else Entrant(value) for value in entrants.values()]

    def predict_all(image: LabelledPicture) -> list[tuple[Prediction, float]]:
        pixels = image.pixels()
        return [_predict(detector, image, pixels, protocol == "details") for detector in detectors]

    outputs = map_ordered(predict_all, data.pictures, workers)
    progress = tqdm(outputs, total=len(data.pictures), unit=" images", disable=None, leave=False)
    results = {}
    for name, detector, timed in zip(entrants, detectors, zip(*progress, strict=True), strict=True):
        predictions, seconds = zip(*timed, strict=True)
        score, slices = _score_with_slices(PROTOCOLS[protocol], predictions, detector.threshold, groups)
        results[name] = Result(score, detector.threshold, float(np.mean(seconds)), slices)
    return Report(data, protocol, results, _map_slices(len, groups))


def _predict(entrant: Entrant, image: LabelledPicture, pixels: ImageArray, details: bool) -> tuple[Prediction, float]:
    """Return the prediction, and its duration in seconds."""
    start = time.perf_counter()
    output = entrant.detect(pixels)
    seconds = time.perf_counter() - start
    faces = convert_to_faces(output, image.width, image.height)
    if not details:
        return Prediction(image, faces), seconds
    estimates = _details.estimate_details(image, pixels, faces, entrant.read)
    return Prediction(image, faces, estimates), time.perf_counter() - start


def convert_to_faces(output: Faces | Array | None, width: int, height: int) -> Faces:
    if isinstance(output, Faces):
        return output
    if output is None or not len(output):  # OpenCV returns None for no face
        output = np.empty((0, 15))
    rows = np.array(output, np.float32, ndmin=2)
    if rows.ndim != 2 or rows.shape[1] < 5:
        raise ValueError(f"a detector must return rows of x1, y1, x2, y2 and a score, not the shape {rows.shape}")
    faces = Faces.from_scored_boxes(rows, width, height)
    if rows.shape[1] >= 15:
        faces.fields["landmarks"] = rows[:, 5:15].reshape(-1, 5, 2)
    return faces[np.argsort(-faces.scores, kind="stable")]


def _score_with_slices(
    rules: Protocol, predictions: Sequence[Prediction], threshold: float, groups: Slices[list[int]]
) -> tuple[Score, dict[str, Slices[float]]]:
    score = rules.score(predictions, threshold)

    def score_slice(indices: list[int]) -> dict[str, float]:
        if score.is_correct is not None:  # at the whole dataset's threshold, which no slice may tune
            return {rules.slice_metrics[0]: score.is_correct[indices].mean()}
        return rules.score([predictions[index] for index in indices], threshold).metrics

    def select_metric(name: str) -> Slices[float]:
        return _map_slices(lambda metrics: float(metrics.get(name, np.nan)), slice_scores)

    slice_scores = _map_slices(score_slice, groups)
    names = [name for name in rules.slice_metrics if name in score.metrics] or rules.slice_metrics[:1]
    return score, {name: select_metric(name) for name in names}


def _map_slices[T, U](function: Callable[[T], U], slices: Slices[T]) -> Slices[U]:
    return {columns: {name: function(value) for name, value in group.items()} for columns, group in slices.items()}
