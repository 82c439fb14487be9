"""Box geometry and NMS in ONNX operators. A loop has one state tensor, so each face is packed into a row."""

import numpy as np

from dffdm._engine.onnx.expressions import END, Tensor, concatenate

BOX, SCORE, LANDMARKS = slice(0, 4), 4, slice(5, 15)


def compute_longer_sides(rows: Tensor) -> Tensor:
    return (rows[:, 2:4] - rows[:, :2]).reduce("Max", 1)


def compute_area(rows: Tensor) -> Tensor:
    return (rows[:, 2] - rows[:, 0]) * (rows[:, 3] - rows[:, 1])


def compute_intersection(a: Tensor, b: Tensor) -> Tensor:
    """(A, B), for each pair."""
    size = (a[:, None, 2:4].minimum(b[:, 2:4]) - a[:, None, :2].maximum(b[:, :2])).maximum(0)
    return size[:, :, 0] * size[:, :, 1]


def compute_iou(a: Tensor, b: Tensor) -> Tensor:
    intersection = compute_intersection(a, b)
    return intersection / (compute_area(a)[:, None] + compute_area(b) - intersection)


def replace_scores(rows: Tensor, scores: Tensor) -> Tensor:
    return concatenate(1, rows[:, BOX], scores[:, None], rows[:, SCORE + 1 :])


def apply_nms(rows: Tensor, iou_threshold: float) -> Tensor:
    """The rows that greedy NMS keeps, best first."""
    return rows[rows[None, :, BOX].op("NonMaxSuppression", rows[:, SCORE][None, None], [END], [iou_threshold])[:, 2]]


def resolve_suppression(suppresses: Tensor, valid: Tensor) -> Tensor:
    """The mask of `valid` rows that no kept row suppresses. `suppresses[i, j]` says that i suppresses j."""
    matrix, initial = suppresses.astype(np.float32), valid.astype(np.float32)[None]
    # A fixed-point iteration, since a box that is itself suppressed suppresses no other.
    kept = matrix.writer.loop(matrix.dim(0), initial, lambda _, kept: initial * (1 - kept @ matrix).maximum(0))
    return kept[0] > 0
