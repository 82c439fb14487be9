"""An appearance cue for association: a small color thumbnail of each face."""

import numpy as np

from dffdm._image.resampling import resize
from dffdm._image.yuv import ImageView
from dffdm._native.tracks import Detection, Track
from dffdm._utils.arrays import Array

THUMBNAIL_SIZE = 6
UPDATE_INTERVAL = 15  # hits
WEIGHT = 2.0  # the cost of uncorrelated thumbnails, in face sizes


def compare_appearance(pixels: ImageView, track: Track, detection: Detection) -> float:
    """A cost in proportion to the cosine distance."""
    if track.appearance is None:
        return 0
    return WEIGHT * (1 - float(track.appearance @ _compute_descriptor(pixels, detection)))


def update_appearances(pixels: ImageView, tracks: list[Track]) -> None:
    """`tracks` were matched on this frame. An ambiguous one may be occluded, and keeps its descriptor."""
    for track in tracks:
        if track.appearance is None or (track.hits % UPDATE_INTERVAL == 0 and not track.is_ambiguous):
            track.appearance = _compute_descriptor(pixels, track.detection)


def _compute_descriptor(pixels: ImageView, detection: Detection) -> Array:
    """Zero mean and unit length, so that it does not depend on exposure."""
    scale = pixels.shape[1] / detection.faces.width  # a JPEG may be decoded at a reduced size
    left, top, right, bottom = (scale * value for value in detection.faces.unclipped_boxes[detection.index].tolist())
    region = left, top, max(right, left + 1), max(bottom, top + 1)
    values = resize(pixels, THUMBNAIL_SIZE, THUMBNAIL_SIZE, region, bounded=True).ravel().astype(np.float32)
    values -= values.sum() / values.size
    return values / (np.sqrt(values @ values) + 1)
