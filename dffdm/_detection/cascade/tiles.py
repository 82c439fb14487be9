"""Splits a large pyramid scale into tiles, which overlap so that each face is entirely inside one."""

import math
from itertools import product
from typing import NamedTuple

from dffdm._detection.cascade.pyramid import SIZE_MULTIPLE, PyramidScale

MAX_PIXELS = 1 << 21  # in one pass, which keeps a thread's arena under the 64 MiB that it retains
MAX_SIZE = 8192
TILE_SIZE = 1408


class Interval(NamedTuple):
    """A tile along one axis. `length` is in input pixels, and the rest in image pixels."""

    length: int
    start: float
    stop: float
    valid_start: float
    valid_stop: float


def split_into_tiles(scale: PyramidScale, width: int, height: int, overlap: float) -> list[tuple[Interval, Interval]]:
    """The x and y intervals of each tile."""
    fits = scale.width * scale.height <= MAX_PIXELS and max(scale.width, scale.height) <= MAX_SIZE
    tile_size = math.inf if fits else max(TILE_SIZE, 3 * overlap)
    columns = _split_axis(int(scale.width), width, tile_size, overlap)
    rows = _split_axis(int(scale.height), height, tile_size, overlap)
    return list(product(columns, rows))


def _split_axis(input_length: int, image_length: int, tile_size: float, overlap: float) -> list[Interval]:
    if input_length <= tile_size:
        return [Interval(input_length, 0, image_length, -math.inf, math.inf)]
    count = math.ceil((input_length - overlap) / (tile_size - overlap))
    length = math.ceil((input_length + (count - 1) * overlap) / count / SIZE_MULTIPLE) * SIZE_MULTIPLE
    scale = image_length / input_length
    margin = overlap / 3  # valid intervals overlap, since two tiles may disagree on a face's center
    intervals = []
    for index in range(count):
        start = round((input_length - length) * index / (count - 1))
        stop = start + length
        valid_start = (start + margin) * scale if start else -math.inf
        valid_stop = (stop - margin) * scale if stop < input_length else math.inf
        intervals.append(Interval(length, start * scale, stop * scale, valid_start, valid_stop))
    return intervals
