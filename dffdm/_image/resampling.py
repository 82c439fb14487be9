"""Resizing, warping and per-image standardization."""

import math
from typing import NamedTuple

from dffdm._engine import isa
from dffdm._image.yuv import ImageView
from dffdm._native import image
from dffdm._utils.arrays import ImageArray

MAX_COORDINATE = 1e9  # pixels
MAX_WARP_SIZE = 4096  # warp coordinates are fixed-point


class Region(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float


def resize(
    pixels: ImageView,
    width: int,
    height: int,
    region: tuple[float, float, float, float] | None = None,
    bounded: bool = False,
) -> ImageArray:
    """Resize to contiguous RGB: area averaging to downsample, bilinear to upsample.

    `region` is x1, y1, x2, y2; its part outside the image is filled with the mean color.
    `bounded` samples at most four rows and eight columns of each area.
    """
    region = region or (0, 0, pixels.shape[1], pixels.shape[0])
    if min(width, height) < 1 or not (0 < region[2] - region[0] < math.inf and 0 < region[3] - region[1] < math.inf):
        raise ValueError(f"cannot resize the region {region} to {width}x{height}")
    return image.resize(pixels, width, height, region, bounded, isa.get_isa_index())


def crop_square(pixels: ImageView, center: complex, top: complex, size: int) -> ImageArray:
    """Crop a rotated square to `size` pixels. `top` is the vector along its top edge."""
    if size < 1 or not (abs(center) < MAX_COORDINATE and 1 / MAX_COORDINATE < abs(top) < MAX_COORDINATE):
        raise ValueError(f"cannot crop a square of {abs(top)} at {center} to {size} pixels")
    return image.crop_square(pixels, center, top, size, isa.get_isa_index())


def warp(pixels: ImageView, center: complex, step: complex, width: int, height: int) -> ImageArray:
    """A similarity warp, black outside the image. `step` is the source offset per output column."""
    if not (0 < width <= MAX_WARP_SIZE and 0 < height <= MAX_WARP_SIZE):
        raise ValueError(f"each side must be from 1 to {MAX_WARP_SIZE} pixels, not {width}x{height}")
    if not (abs(center) < MAX_COORDINATE and abs(step) < MAX_COORDINATE):
        raise ValueError(f"cannot warp around {center} in steps of {step}")
    return image.warp(pixels, center, step, width, height, isa.get_isa_index())


def compute_standardization(pixels: ImageArray) -> tuple[tuple[float, float, float], float]:
    """The channel means, and the inverse of the standard deviation, which is floored by a fraction of the range."""
    return image.compute_standardization(pixels)
