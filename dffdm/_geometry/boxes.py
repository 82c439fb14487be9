"""Box geometry. The last axis is x1, y1, x2, y2."""

import numpy as np

from dffdm._utils.arrays import Array


def compute_area(boxes: Array) -> Array:
    return np.maximum(boxes[..., 2] - boxes[..., 0], 0) * np.maximum(boxes[..., 3] - boxes[..., 1], 0)


def clip_boxes(boxes: Array, width: float, height: float) -> Array:
    return np.minimum(np.maximum(boxes, 0), np.array((width, height, width, height), boxes.dtype))


def compute_intersection(a: Array, b: Array) -> Array:
    top_left, bottom_right = np.maximum(a[..., :2], b[..., :2]), np.minimum(a[..., 2:4], b[..., 2:4])
    return compute_area(np.concatenate([top_left, bottom_right], -1))


def compute_iou(a: Array, b: Array) -> Array:
    """Intersection over union, broadcast over the leading axes."""
    intersection = compute_intersection(a, b)
    return intersection / np.maximum(compute_area(a) + compute_area(b) - intersection, 1e-12)


def from_xywh(boxes: Array) -> Array:
    return np.concatenate([boxes[..., :2], boxes[..., :2] + boxes[..., 2:4]], -1)


def to_xywh(boxes: Array) -> Array:
    return np.concatenate([boxes[..., :2], boxes[..., 2:4] - boxes[..., :2]], -1)
