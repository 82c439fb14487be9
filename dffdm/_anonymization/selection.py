"""Reduces detections to one box for each face, and exempts the faces that stay visible."""

from typing import NamedTuple

import numpy as np

from dffdm._geometry.boxes import compute_area, compute_intersection, compute_iou
from dffdm._utils.arrays import Array

SAME_FACE_IOU = 0.5
MIN_COVERAGE = 0.5  # of a face's area


class Detections(NamedTuple):
    """The (N, 4) boxes of one image or frame."""

    strong: Array  # to mask
    weak: Array  # to mask only if they continue a track
    kept: Array  # to leave visible


def merge_boxes(boxes: Array) -> tuple[Array, Array]:
    """Enclose each group of boxes of one face. Also returns the index of each group's first box."""
    overlaps = (compute_iou(boxes[:, None], boxes) > SAME_FACE_IOU) | np.eye(len(boxes), dtype=bool)
    remaining, merged, first_indices = np.ones(len(boxes), bool), [], []
    for index, is_member in enumerate(overlaps):
        if remaining[index]:
            group = boxes[is_member & remaining]
            merged.append([*group[:, :2].min(0), *group[:, 2:].max(0)])
            first_indices.append(index)
            remaining &= ~is_member
    return np.reshape(merged, (-1, 4)), np.array(first_indices, int)


def exclude_faces(boxes: Array, excluded: Array) -> Array:
    """Each excluded box removes only its best match, so that an overlapping neighbor stays."""
    if not len(boxes):
        return boxes
    ious = compute_iou(excluded[:, None], boxes)
    return np.delete(boxes, ious.argmax(1)[ious.max(1) > SAME_FACE_IOU], 0)


def count_uncovered(face_boxes: Array, mask_boxes: Array) -> int:
    covered_areas = compute_intersection(face_boxes[:, None], mask_boxes).max(1, initial=0)
    return int(np.sum(covered_areas < MIN_COVERAGE * compute_area(face_boxes)))
