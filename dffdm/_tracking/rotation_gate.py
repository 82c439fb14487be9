"""Selects the frames that get the thorough search, which includes sideways and upside-down faces."""

import numpy as np

from dffdm._tracking.mask_interpolation import MIN_EXTENSION
from dffdm._tracking.motion_gate import MotionGate
from dffdm._utils.arrays import Array

CUT_FACTOR, CUT_MARGIN = 2, 8  # times the previous frame's largest difference, plus gray levels


class RotationGate(MotionGate):
    """Mask interpolation covers the skipped frames, so only a sudden change such as a cut counts as motion."""

    def __init__(self) -> None:
        super().__init__(interval=MIN_EXTENSION, max_skipped=2)
        self._last_difference = 0

    def _detect_motion(self, thumbnail: Array) -> bool:
        difference = int(np.abs(thumbnail - self._reference).max())
        threshold = CUT_FACTOR * self._last_difference + CUT_MARGIN
        self._reference, self._last_difference = thumbnail, difference  # it compares consecutive frames
        return difference > threshold
