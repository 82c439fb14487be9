"""Matches detections to ground truth, and accumulates the matches into a precision-recall curve."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dffdm._geometry import boxes
from dffdm._utils import extras
from dffdm._utils.arrays import Array
from dffdm.datasets import LabelledPicture


class Matches(NamedTuple):
    """What each detection adds to its image's totals, given all that score higher."""

    true_positives: Array
    detections: Array  # 0 for one on an ignored face
    iou: Array


def clip_labels(image: LabelledPicture) -> Array:
    """Return the ground-truth boxes clipped to the image, as detections are."""
    return boxes.clip_boxes(image.boxes, image.width, image.height)


def match_greedy(ious: Array, iou_threshold: float, ignore: Array) -> Matches:
    """Pascal VOC's rule: a detection is assigned its best face, and is a false positive if that one is matched already.

    `ious` is (detections by descending score, faces).
    """
    true_positives, detections = np.zeros(len(ious)), np.ones(len(ious))
    if not ious.size:
        return Matches(true_positives, detections, true_positives)
    best_face, best_iou = ious.argmax(1), ious.max(1)
    is_match = best_iou > iou_threshold
    detections[is_match & ignore[best_face]] = 0
    candidates = np.flatnonzero(is_match & ~ignore[best_face])
    _, first = np.unique(best_face[candidates], return_index=True)
    true_positives[candidates[first]] = 1
    return Matches(true_positives, detections, best_iou * true_positives)


def match_optimal(ious: Array, iou_threshold: float) -> Matches:
    """FDDB's rule: the assignment of maximum total IoU is solved again at every score."""
    solve = extras.import_optional("scipy.optimize", "eval").linear_sum_assignment
    overlapping = np.flatnonzero(ious.any(1))  # other detections change no assignment
    increments, previous = np.zeros((2, len(ious))), np.zeros(2)
    for count, index in enumerate(overlapping, 1):
        candidates = ious[overlapping[:count]]
        assigned = candidates[solve(candidates, maximize=True)]
        totals = np.array((np.sum(assigned > iou_threshold), assigned.sum()))
        increments[:, index], previous = totals - previous, totals
    return Matches(increments[0], np.ones(len(ious)), increments[1])


def compute_ellipse_ious(detected: Array, image: LabelledPicture) -> Array:
    """FDDB's IoU of each box (rows) with each ellipse (columns), which counts the filled pixels inside the image."""
    # The benchmark rounds a box's corners, and includes both end pixels.
    rounded = boxes.clip_boxes(np.rint(detected) + np.array((0, 0, 1, 1)), image.width, image.height).astype(int)
    x1, y1, x2, y2 = rounded.T
    ious = np.zeros((len(detected), len(image.boxes)))
    for column, labels in enumerate(image.face_labels):
        mask = _rasterize_ellipse(labels["ellipse"], image.width, image.height)
        integral = np.pad(mask, (1, 0)).cumsum(0).cumsum(1)
        intersection = integral[y2, x2] - integral[y1, x2] - integral[y2, x1] + integral[y1, x1]
        union = boxes.compute_area(rounded) + integral[-1, -1] - intersection
        ious[:, column] = intersection / np.maximum(union, 1)
    return ious


def _rasterize_ellipse(ellipse: tuple[float, ...], width: int, height: int) -> Array:
    major, minor, angle, center_x, center_y = ellipse
    x, y = np.arange(width) - round(center_x), np.arange(height)[:, None] - round(center_y)
    cos, sin = math.cos(angle), math.sin(angle)
    # The benchmark truncates the radii, and its outline adds half a pixel.
    u = (x * cos + y * sin) / (int(major) + 0.5)
    v = (y * cos - x * sin) / (int(minor) + 0.5)
    return u**2 + v**2 <= 1


class Curve:
    """Totals over a dataset at each of `thresholds`, from infinity down. By default every score is a threshold."""

    def __init__(
        self, scores: Sequence[Array], matches: Sequence[Matches], face_count: int, thresholds: Array | None = None
    ) -> None:
        all_scores = np.concatenate(scores)
        order = np.argsort(-all_scores)
        if thresholds is None:
            thresholds = np.unique(all_scores)[::-1]
        self.thresholds = np.append(np.float64(np.inf), thresholds)
        counts = np.searchsorted(-all_scores[order], -self.thresholds, side="right")
        self.true_positives, detections, self.iou_sum = (
            np.append(0, np.concatenate(column)[order].cumsum())[counts] for column in zip(*matches, strict=True)
        )
        self.face_count = face_count
        self.false_positives = detections - self.true_positives
        self.recall = self.true_positives / max(face_count, 1)
        self.precision = np.where(detections > 0, self.true_positives / np.maximum(detections, 1), 1)
        self.f1 = 2 * self.true_positives / np.maximum(detections + face_count, 1)

    @property
    def average_precision(self) -> float:
        """The area under the precision envelope; NaN without faces."""
        envelope = np.maximum.accumulate(self.precision[::-1])[::-1]
        return float(np.diff(self.recall) @ envelope[1:]) if self.face_count else np.nan

    @property
    def recall95(self) -> float:
        """The maximum recall at a precision of 95% or more."""
        return float(self.recall[self.precision >= 0.95].max())
