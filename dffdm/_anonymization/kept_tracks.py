"""The tracks that `--keep-id` leaves visible."""

from collections.abc import Collection

import numpy as np

from dffdm._image.resampling import resize
from dffdm._image.yuv import ImageView
from dffdm._utils.arrays import Array

THUMBNAIL_SIZE = 12
MIN_CORRELATION = 0.75  # of a face's consecutive thumbnails


class KeptTracks:
    """A track can pass to another person at a cut, so it is masked for good once its appearance changes abruptly."""

    def __init__(self, track_ids: Collection[int]) -> None:
        self.ids, self.unseen_ids = set(track_ids), set(track_ids)
        self.revoked_at: dict[int, float] = {}  # seconds, by id
        self._thumbnails: dict[int, Array] = {}

    def update(self, pixels: ImageView, boxes: dict[int, Array], time: float) -> None:
        self.unseen_ids -= boxes.keys()
        for track_id in self.ids & boxes.keys():
            thumbnail = _compute_thumbnail(pixels, boxes[track_id])
            if np.vdot(thumbnail, self._thumbnails.get(track_id, thumbnail)) < MIN_CORRELATION:
                self.ids.remove(track_id)
                self.revoked_at[track_id] = time
            self._thumbnails[track_id] = thumbnail


def _compute_thumbnail(pixels: ImageView, box: Array) -> Array:
    """With a mean of 0 in each channel, and a norm of 1."""
    left, top, right, bottom = box.tolist()
    region = left, top, max(right, left + 1), max(bottom, top + 1)
    thumbnail = resize(pixels, THUMBNAIL_SIZE, THUMBNAIL_SIZE, region).astype(float)
    thumbnail -= thumbnail.mean((0, 1))
    return thumbnail / max(float(np.linalg.norm(thumbnail)), 1)
