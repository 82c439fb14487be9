"""Arrays that start on a cache line. NumPy's own do not, and a wide load across two cache lines costs double."""

import math

import numpy as np

from dffdm._utils.arrays import Array, FloatArray

CACHE_LINE_BYTES = 64


def allocate_aligned(shape: tuple[int, ...]) -> FloatArray:
    size = math.prod(shape)
    buffer = np.empty(size + CACHE_LINE_BYTES // 4, np.float32)
    start = -buffer.__array_interface__["data"][0] % CACHE_LINE_BYTES // 4
    return buffer[start : start + size].reshape(shape)


def copy_aligned(values: Array) -> FloatArray:
    """A contiguous float32 copy."""
    copy = allocate_aligned(values.shape)
    copy[...] = values
    return copy
