"""Monotonic time from unreliable timestamps."""

import math
from time import time as get_wall_time

DEFAULT_STEP = 1 / 30
MAX_STEP = 60.0  # an outlier must not exhaust the float's precision
# A camera that is polled slowly has not paused, so a pause is several times the previous step.
PAUSE_FACTOR, MIN_PAUSE, INITIAL_MIN_PAUSE = 3, 1.0, 10.0


class Clock:
    """Seconds that strictly increase. The wall clock is used only for frames without a timestamp."""

    def __init__(self) -> None:
        self.pause = 0.0  # the last step, if the stream was interrupted during it
        self._now, self._min_pause = 0.0, INITIAL_MIN_PAUSE
        self._last_timestamp, self._last_wall_time = math.nan, math.inf

    def advance(self, timestamp: float | None) -> float:
        wall_time = get_wall_time()  # unlike a monotonic clock, it runs during a suspend
        if timestamp is None:
            # A file is read faster than real time.
            step, self._last_timestamp = max(wall_time - self._last_wall_time, DEFAULT_STEP), math.nan
        else:
            step = float(timestamp) - self._last_timestamp
            # After a backward step either timestamp may be the wrong one, so the next step is ignored too.
            self._last_timestamp = math.nan if step < 0 else float(timestamp)
            if not 0 < step < math.inf:
                step = DEFAULT_STEP
        self._last_wall_time = wall_time
        self.pause = step if step > self._min_pause else 0
        if self._now:
            self._min_pause = min(max(PAUSE_FACTOR * step, MIN_PAUSE), MAX_STEP)
        self._now += min(step, MAX_STEP)
        return self._now
