"""Face image quality: how well a recognition model can be expected to identify a face."""

import numpy as np

from dffdm._utils.arrays import Array, FloatArray

# Each factor rises linearly from 0 to 1 over its range. The ranges follow the margin between genuine and impostor
# similarity on degraded photos of the CFP dataset.
SIZE_RANGE = 8, 40  # pixels along the box's longer side
SHARPNESS_RANGE = 0.12, 0.42
FRONTALITY_RANGE = -0.3, 1  # the cosine of the angle between the head's axis and the camera's
VISIBLE_RANGE = 0, 0.75
PRESENCE_LOGIT_RANGE = 3, 11.5  # occlusion lowers the logit long before the probability moves


def compute_quality(boxes: Array, sharpness: Array, poses: Array, visible: Array, presence: Array) -> FloatArray:
    """The product of the factors for each face, from 0 to 1. `boxes` are unclipped."""
    probability = presence.astype(float).clip(1e-7, 1 - 1e-7)
    factors = [
        np.interp((boxes[:, 2:] - boxes[:, :2]).max(1), SIZE_RANGE, (0, 1)),
        np.interp(sharpness, SHARPNESS_RANGE, (0, 1)),
        np.interp(np.cos(np.radians(poses[:, :2])).prod(1), FRONTALITY_RANGE, (0, 1)),
        np.interp(visible, VISIBLE_RANGE, (0, 1)),
        np.interp(np.log(probability / (1 - probability)), PRESENCE_LOGIT_RANGE, (0, 1)),
    ]
    return np.prod(factors, axis=0).astype(np.float32)
