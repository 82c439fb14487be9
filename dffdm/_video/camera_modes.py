"""Selects a camera's resolution and frame rate."""

import math
from collections.abc import Iterable
from typing import NamedTuple

MIN_RATE_FRACTION = 0.75  # of the default rate; a slower mode is chosen only if there is no other
RATE_TOLERANCE = 0.01  # so that 29.97 is 30


class Mode(NamedTuple):
    width: int
    height: int
    rate: float

    def __str__(self) -> str:
        return f"{self.width}x{self.height} at {self.rate:.4g} fps"


DEFAULT_MODE = Mode(1280, 720, 30)


class CameraRequest(NamedTuple):
    """`name` is an index from 0, a device path on Linux, or the camera's name elsewhere."""

    name: str
    size: tuple[int, int] | None = None
    rate: float | None = None

    @property
    def target(self) -> Mode:
        return Mode(*(self.size or DEFAULT_MODE[:2]), self.rate or DEFAULT_MODE.rate)

    def is_met_by(self, mode: Mode) -> bool:
        return self.size in (None, mode[:2]) and not (
            self.rate and _compute_log_distance(mode.rate, self.rate) > RATE_TOLERANCE
        )

    def rank_modes(self, modes: Iterable[Mode]) -> list[Mode]:
        return sorted(dict.fromkeys(modes), key=self.compute_cost)

    def compute_cost(self, mode: Mode) -> tuple[float, ...]:
        """A sort key: the requested values, then a sufficient rate, landscape, and the default size and rate."""
        target = self.target
        size_error = _compute_log_distance(mode.width, target.width) + _compute_log_distance(mode.height, target.height)
        rate_error = max(_compute_log_distance(mode.rate, target.rate) - RATE_TOLERANCE, 0)
        rate_deficit = max(MIN_RATE_FRACTION * target.rate - mode.rate, 0)
        is_portrait = mode.height >= mode.width
        return (
            size_error if self.size else 0,
            rate_error if self.rate else rate_deficit,
            is_portrait,
            size_error,
            rate_error,
        )


def _compute_log_distance(actual: float, expected: float) -> float:
    return abs(math.log(actual / expected)) if actual > 0 else math.inf
