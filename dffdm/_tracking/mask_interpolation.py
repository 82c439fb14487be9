"""Tracks mask boxes with hysteresis, and interpolates and extrapolates them over frames with no detection.

A strong detection confirms its track. The weak detections of a confirmed track are masked, before and after it.
"""

import bisect
from collections import defaultdict, deque

import numpy as np

from dffdm._native.tracks import Track, update_tracks
from dffdm._utils.arrays import Array
from dffdm.faces import Faces

# In seconds.
LOOKAHEAD = 1.0  # a gap is interpolated up to LOOKAHEAD + MAX_EXTENSION
MIN_EXTENSION, MAX_EXTENSION = 0.1, 0.5  # of a mask, before a track's first detection and after its last
EXTENSION_PER_HIT = 0.03  # in gaps too, since most short tracks are false positives
MIN_STEP, MAX_STEP = 1 / 60, 0.1  # so that LOOKAHEAD is 10 to 60 frames at any frame rate
MAX_UNCONFIRMED_GAP = 0.2  # after which a track of weak detections is deleted

GROWTH_RATE = 0.1  # face sizes a second by which a predicted box grows on each side


class TrackHistory:
    """The latest detections of one track."""

    def __init__(self) -> None:
        max_length = round((LOOKAHEAD + 2 * MAX_EXTENSION) / MIN_STEP)
        self.times: deque[float] = deque(maxlen=max_length)
        self.boxes: deque[Array] = deque(maxlen=max_length)
        self.is_confirmed = False

    def estimate_box(self, time: float) -> Array | None:
        if not self.is_confirmed:
            return None
        times, boxes = self.times, self.boxes
        after = bisect.bisect_left(times, time)
        gap = min(abs(time - times[index]) for index in (after - 1, after) if 0 <= index < len(times))
        if not gap:
            return boxes[after]
        if gap > max(EXTENSION_PER_HIT * len(times), MIN_EXTENSION):
            return None
        if 0 < after < len(times):
            fraction = (time - times[after - 1]) / (times[after] - times[after - 1])
            box = boxes[after - 1] + fraction * (boxes[after] - boxes[after - 1])
        elif gap <= MAX_EXTENSION:
            box = self._extrapolate(-1 if after else 0, gap)
        else:
            return None
        return box + GROWTH_RATE * gap * (box[2:] - box[:2]).min() * np.array((-1, -1, 1, 1))

    def _extrapolate(self, end: int, gap: float) -> Array:
        """Covers both a face that stops at the detection `end` and one that keeps its velocity."""
        spans = np.abs(np.subtract(self.times, self.times[end]))
        start = int(np.where(spans > 0, np.abs(spans - MAX_EXTENSION), np.inf).argmin())
        displacement = (self.boxes[end] - self.boxes[start]).reshape(2, 2).mean(0)
        shift = displacement * gap / max(spans[start], gap)  # at most the displacement, which may be noise
        return self.boxes[end] + np.concatenate([np.minimum(shift, 0), np.maximum(shift, 0)])


class MaskInterpolator:
    """`add` the boxes of each frame in order. Call `estimate_boxes` in order too, once `is_ready` or at the end."""

    def __init__(self, width: int, height: int) -> None:
        self._size = width, height
        self._histories: defaultdict[Track, TrackHistory] = defaultdict(TrackHistory)
        self._now = self._last_timestamp = 0.0

    def add(self, strong: Array, weak: Array, timestamp: float) -> float:
        """Returns the frame's time, for `is_ready` and `estimate_boxes`."""
        self._now += min(max(timestamp - self._last_timestamp, MIN_STEP), MAX_STEP)
        self._last_timestamp, boxes = timestamp, np.concatenate([strong, weak])
        faces = Faces.from_scored_boxes(np.c_[boxes, np.ones(len(boxes))].astype(np.float32), *self._size)
        for index, track in enumerate(update_tracks(list(self._histories), faces, self._now)):
            history = self._histories[track]
            history.times.append(self._now)
            history.boxes.append(boxes[index])
            history.is_confirmed |= index < len(strong)
        for track, history in list(self._histories.items()):
            if not history.is_confirmed and self._now - track.last_seen > MAX_UNCONFIRMED_GAP:
                del self._histories[track]
        return self._now

    def is_ready(self, time: float) -> bool:
        return self._now - time >= LOOKAHEAD

    def estimate_boxes(self, time: float) -> Array:
        for track in [track for track in self._histories if time - track.last_seen > MAX_EXTENSION]:
            del self._histories[track]
        boxes = (history.estimate_box(time) for history in self._histories.values())
        return np.reshape([box for box in boxes if box is not None], (-1, 4))
