"""The image pyramid of the proposal network.

`xp` supplies `minimum`, `maximum`, `where` and `rint`, so that the ONNX export traces this same code.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from dffdm._detection.cascade.settings import CascadeSettings

SIZE_MULTIPLE = 8
MIN_FACE_PIXELS = 10  # below this, most detections are false positives on text and texture
MIN_FACE_TOLERANCE = 0.75  # a box slightly under `min_face` is still reported
RANGE_MARGIN = 1.5  # next to another scale, a scale's range of face sizes is narrowed by this
DOWNSCALE_MIN_FACE_RATIO = 2.5  # a `min_face` above this multiple of the model's reduces the base scale
MIN_DOWNSCALE = 0.6  # below this factor, boxes become imprecise


class PyramidScale(NamedTuple):
    width: Any
    height: Any
    min_size: Any  # of the faces that it reports: the longer side, in image pixels
    max_size: Any


def compute_pyramid_scales(
    settings: CascadeSettings, min_face: float, width: Any, height: Any, count: int | None = None, xp: Any = np
) -> list[PyramidScale]:
    """Coarsest first. The first covers faces larger than the image, and the last those of `min_face`."""
    pyramid, short_side = settings.pyramid, xp.minimum(width, height)
    base = xp.minimum((pyramid.input_area / (width * height)) ** 0.5, pyramid.max_short_side / short_side)
    coarsest = base * min(max(DOWNSCALE_MIN_FACE_RATIO * settings.min_face / min_face, MIN_DOWNSCALE), 1)

    max_upscale = xp.minimum(short_side / SIZE_MULTIPLE, pyramid.max_upscale)  # bounds the cost of a thin image
    finest = xp.minimum(pyramid.min_face_size / xp.maximum(min_face * short_side, MIN_FACE_PIXELS), max_upscale)
    sufficient = finest / pyramid.size_tolerance
    coarsest = xp.where(sufficient > coarsest * pyramid.max_base_growth, coarsest, xp.maximum(coarsest, sufficient))
    span = xp.where(sufficient > coarsest, finest / coarsest, 1.0)

    min_size, max_size = pyramid.min_face_size * RANGE_MARGIN, pyramid.max_face_size / RANGE_MARGIN
    max_step = max(max_size / min_size / pyramid.scale_overlap, 2)
    count = count or 1 + math.ceil(math.log(span, max_step))
    scales = []
    for index in range(count):
        factor = coarsest * span ** (index / (count - 1) if count > 1 else 1.0)
        sizes = [xp.maximum(xp.rint(side * factor / SIZE_MULTIPLE), 1) * SIZE_MULTIPLE for side in (width, height)]
        lower = min_size / factor if index < count - 1 else 0
        upper = max_size / factor if index else math.inf
        scales.append(PyramidScale(sizes[0], sizes[1], lower, upper))
    return scales


def count_base_areas(settings: CascadeSettings, scales: list[PyramidScale], xp: Any = np) -> Any:
    """The pyramid's area in multiples of the base scale's."""
    return xp.maximum(xp.rint(sum(scale.width * scale.height for scale in scales) / settings.pyramid.input_area), 1)


def compute_min_size(min_face: float, width: Any, height: Any, xp: Any = np) -> Any:
    """The smallest longer side of a reported box, in image pixels."""
    return xp.maximum(MIN_FACE_TOLERANCE * min_face * xp.minimum(width, height), MIN_FACE_PIXELS)
