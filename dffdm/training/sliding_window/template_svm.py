"""Trains the SVM of one template size on the feature maps of rendered frames."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from dffdm._detection.sliding_window.svm import LinearSvm
from dffdm._engine import isa
from dffdm._native import windows
from dffdm._utils.arrays import Array, FloatArray
from dffdm.training.sliding_window import svm

BATCH_SIZE = 600
MAX_SAMPLE_BYTES = 1 << 28  # for the positives, and for the negatives of one round


class Frames(NamedTuple):
    feature_maps: list[FloatArray]
    boxes: FloatArray  # (N, 4) in cells; zeros for a frame without a face


@dataclass(frozen=True)
class SvmRecipe:
    t_p: float  # a face is a positive if its height and width are both within this many cells of the template's
    t_n: float  # all of a frame's windows are negatives if both differ by more than this
    max_negative_iou: float  # with the face, for the negatives of any other frame
    c: float  # divided by the number of features
    mining_rounds: int
    min_positives: int


def train_template(frames: Frames, height: int, width: int, recipe: SvmRecipe) -> list[Array]:
    """Return the weights (height, width, channels), or an empty list if there are too few samples."""
    feature_maps, face_boxes = frames
    shape = height, width, feature_maps[0].shape[2]
    feature_count = math.prod(shape)
    max_count = MAX_SAMPLE_BYTES // (4 * feature_count)
    face_sizes = face_boxes[:, 2:] - face_boxes[:, :2]
    has_face, size_errors = face_sizes.all(1), abs(face_sizes - (width, height))
    is_positive = has_face & (size_errors <= recipe.t_p).all(1)
    is_negative = ~has_face | (size_errors > recipe.t_n).all(1)
    position_counts = np.array([features.shape[:2] for features in feature_maps]) - (height, width) + 1

    def gather(positions: list[tuple[int, ...]]) -> FloatArray:
        samples = [feature_maps[index][y : y + height, x : x + width] for index, y, x in positions[:max_count]]
        return np.array(samples, np.float32).reshape(-1, feature_count)

    def select_negatives(frame_count: int, compute_scores: Callable[[int], Array]) -> FloatArray:
        """Each frame's highest-scoring negative, if it violates the margin."""
        negatives = []
        for index in range(frame_count):
            scores = compute_scores(index)
            if not is_negative[index]:
                _mask_face(scores, face_boxes[index], height, width, recipe.max_negative_iou)
            position = divmod(int(scores.argmax()), scores.shape[1])
            if scores[position] > -1:
                negatives.append((scores[position], (index, *position)))
        return gather([position for _, position in sorted(negatives, reverse=True)])

    def mine(linear: LinearSvm, round_index: int) -> FloatArray:
        """Each round sees four times as many frames as the previous one, and the last sees all."""
        weights, isa_index = linear.weights.reshape(shape), isa.get_isa_index()
        frame_count = len(feature_maps) // 4 ** (recipe.mining_rounds - 1 - round_index)
        return select_negatives(
            frame_count, lambda i: windows.correlate(feature_maps[i], weights, isa_index) + linear.bias
        )

    corners = np.rint((face_boxes[:, :2] + face_boxes[:, 2:] - (width, height)) / 2).astype(int)
    centered = corners[:, ::-1].clip(0, position_counts - 1)
    positives = gather([(index, *centered[index]) for index in np.flatnonzero(is_positive).tolist()])
    if len(positives) < recipe.min_positives:
        return []
    rng = np.random.default_rng(0)
    negatives = select_negatives(min(len(feature_maps), BATCH_SIZE), lambda i: rng.random(position_counts[i]))
    if not len(negatives):
        return []
    scales = np.concatenate([positives[:BATCH_SIZE], negatives]).std(0)
    scales += 0.05 * scales.mean() + 1e-12  # do not amplify a feature that is nearly always zero
    fit = partial(svm.fit_linear, c=recipe.c / feature_count, feature_scales=scales)
    *_, linear = svm.train_with_mining(positives, negatives, fit, mine, recipe.mining_rounds, BATCH_SIZE)
    return [linear.weights.reshape(shape)]


def _mask_face(scores: Array, box: Array, height: int, width: int, min_iou: float) -> None:
    """Set the score of each window that reaches `min_iou` with `box` to -inf. The intersection is separable."""
    left, top, right, bottom = box
    rows, columns = np.arange(len(scores))[:, None], np.arange(scores.shape[1])
    overlap_y = np.maximum(np.minimum(rows + height, bottom) - np.maximum(rows, top), 0)
    overlap_x = np.maximum(np.minimum(columns + width, right) - np.maximum(columns, left), 0)
    area_sum = height * width + (right - left) * (bottom - top)
    scores[overlap_y * overlap_x >= area_sum * min_iou / (1 + min_iou)] = -np.inf
