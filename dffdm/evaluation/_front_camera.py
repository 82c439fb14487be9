"""The protocol of Sarkar, Patel and Chellappa: at most one face in a frame, and only the top box counts."""

from dataclasses import dataclass

import numpy as np

from dffdm._geometry import boxes
from dffdm._utils.arrays import Array
from dffdm.evaluation._matching import Curve, Matches


@dataclass(frozen=True)
class FrontCameraScore:
    f1: float  # the maximum over all thresholds
    accuracy: float  # likewise, at its own best threshold
    recall95: float  # the maximum recall at a precision of 95% or more
    iou: float  # the mean over the true positives
    threshold: float  # of the maximum F1
    is_correct: Array  # for each frame, at that threshold
    curve: Curve


def front_camera(best: Array, truth: Array, overlap: float = 0.5) -> FrontCameraScore:
    """Score N frames. A box is a true positive if its IoU is above `overlap`. Clip both arguments to the frame.

    Args:
        best: (N, 5): each frame's top box, and its score on any scale; -inf or NaN for no box.
        truth: (N, 4): each frame's face; zeros or NaN for none.
    """
    best = np.asarray(best, float).reshape(-1, 5)
    truth = np.nan_to_num(np.asarray(truth, float)).reshape(-1, 4)
    has_box, has_face = np.isfinite(best[:, 4]), boxes.compute_area(truth) > 0
    scores = np.where(has_box, best[:, 4], -np.inf)
    ious = np.zeros(len(best))
    ious[has_box] = boxes.compute_iou(best[has_box, :4], truth[has_box])
    is_match = ious > overlap
    matches = Matches(is_match[has_box], np.ones(has_box.sum()), ious[has_box] * is_match[has_box])
    curve = Curve([scores[has_box]], [matches], int(has_face.sum()))

    true_negatives = np.searchsorted(np.sort(scores[~has_face]), curve.thresholds)
    index = np.flatnonzero(curve.f1 == curve.f1.max())[-1] if is_match.any() else 0  # the lowest threshold on a tie
    is_detected = scores >= curve.thresholds[index]
    return FrontCameraScore(
        f1=float(curve.f1[index]),
        accuracy=float((curve.true_positives + true_negatives).max() / max(len(best), 1)),
        recall95=curve.recall95,
        iou=float(matches.iou.sum() / max(is_match.sum(), 1)),
        threshold=float(curve.thresholds[index]),
        is_correct=np.where(has_face, is_detected & is_match, ~is_detected),
        curve=curve,
    )
