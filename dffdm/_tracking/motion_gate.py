"""Skips detection on frames whose thumbnail has not changed."""

import math

import numpy as np

from dffdm._image.resampling import resize
from dffdm._image.yuv import ImageView
from dffdm._utils.arrays import Array

THUMBNAIL_AREA = 600  # pixels, so that the smallest face of a camera stream covers a few
MIN_THRESHOLD, MAX_THRESHOLD = 3, 12  # gray levels, for the largest difference
NOISE_MARGIN = 6  # times the mean difference; with noise alone, the largest is about 4.5 times the mean


class MotionGate:
    """A frame-difference gate. It passes a frame on motion, after `interval` seconds, or after `max_skipped` frames."""

    def __init__(self, interval: float, max_skipped: float = math.inf) -> None:
        self._interval, self._max_skipped = interval, max_skipped
        self._passed_at, self._skipped = -math.inf, 0
        self._reference: Array = np.zeros(0, np.int16)  # the thumbnail to compare with

    def is_due(self, pixels: ImageView, now: float) -> bool:
        height, width = pixels.shape[:2]
        step = math.sqrt(width * height / THUMBNAIL_AREA)
        thumbnail = resize(pixels, math.ceil(width / step), math.ceil(height / step), bounded=True).astype(np.int16)
        has_changed = thumbnail.shape != self._reference.shape or self._detect_motion(thumbnail)
        if not has_changed and self._skipped < self._max_skipped and 0 < now - self._passed_at < self._interval:
            self._skipped += 1
            return False
        self._reference, self._passed_at, self._skipped = thumbnail, now, 0
        return True

    def _detect_motion(self, thumbnail: Array) -> bool:
        difference = np.abs(thumbnail - self._reference)
        mean = int(difference.sum()) / difference.size
        return bool(difference.max() > min(MIN_THRESHOLD + NOISE_MARGIN * mean, MAX_THRESHOLD))
