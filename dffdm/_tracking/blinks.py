"""Detects blinks in the unsmoothed eye openness of tracks."""

import math

from dffdm._native.tracks import Track

CLOSED_THRESHOLD, OPEN_THRESHOLD = 0.5, 0.7  # of the more open eye; the gap keeps noise from counting as blinks
MAX_BLINK_SECONDS = 0.5


class BlinkDetector:
    def __init__(self) -> None:
        self._closed_at: dict[int, float | None] = {}  # by track id; None while the eyes are open

    def update(self, visible: list[Track], now: float) -> list[int]:
        """Return the ids of the tracks whose eyes were open, both closed briefly, and opened on this frame."""
        previous, self._closed_at, blinked = self._closed_at, {}, []
        for track in visible:
            openness = max(track.detection.faces.eyes_open[track.detection.index].tolist())
            closed_at = previous.get(track.id, -math.inf)  # a face may appear with its eyes closed
            if closed_at is None:
                closed_at = now if openness < CLOSED_THRESHOLD else None
            elif openness > OPEN_THRESHOLD:
                if now - closed_at <= MAX_BLINK_SECONDS:
                    blinked.append(track.id)
                closed_at = None
            self._closed_at[track.id] = closed_at
        return blinked
