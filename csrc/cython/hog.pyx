"""Histograms of oriented gradients, as VLFeat defines them, with nine orientations."""

from libc.stdint cimport int32_t
from libc.string cimport memset

import numpy as np

from dffdm._utils.aligned_arrays import allocate_aligned


cdef extern from "cython/hog.hpp" namespace "dffdm" nogil:
    cdef cppclass HogKernels:
        void orient(const float*, Py_ssize_t, Py_ssize_t, float*, int32_t*)
        void measure_energy(const float*, Py_ssize_t, Py_ssize_t, float*)
        void describe(const float*, Py_ssize_t, const float*, const float*, const float*, Py_ssize_t, bint, int, float*)
    HogKernels get_hog_kernels(int isa)

cdef enum:
    BINS = 18
    RING_SIZE = 4  # a row of cells is normalized once the next is complete, while the one after that accumulates
    PADDING = 18  # floats after a scratch row: a cell on either side, and a whole last vector


def compute_hog(const float[:, ::1] gray, int cell_size, bint dalal_triggs, int isa):
    """Return (rows, columns, channels): 31 UoCTTI or 36 Dalal-Triggs features, zero-padded to 32 or 48."""
    cdef Py_ssize_t height = gray.shape[0], width = gray.shape[1]
    if cell_size < 1 or min(height, width) < max(cell_size, 3):
        raise ValueError("HOG needs an image of at least 3 pixels and one cell on each axis")
    cdef Py_ssize_t rows = (height + cell_size // 2) // cell_size, columns = (width + cell_size // 2) // cell_size
    cdef Py_ssize_t stride = columns + PADDING, row, x, y = 1, index
    result = allocate_aligned((rows, columns, 48 if dalal_triggs else 32))
    cdef float[:, :, ::1] out = result
    # Cell (row, column) is at [row % RING_SIZE, ..., column + 1]. Votes outside the grid go to the padding.
    cdef float[:, :, ::1] histograms = np.zeros((RING_SIZE, BINS, stride), np.float32)
    cdef float[:, ::1] energy = np.zeros((RING_SIZE, stride), np.float32)
    cdef float[::1] magnitudes = np.empty(width + PADDING, np.float32)
    cdef int32_t[::1] bins = np.empty(width + PADDING, np.int32)
    # Bilinear binning: for each pixel, the second of its two cells, and that cell's weight.
    positions = (np.arange(max(height, width)) + 0.5) / cell_size + 0.5
    cdef const int32_t[::1] cell_indices = positions.astype(np.int32)
    cdef const float[::1] cell_weights = (positions % 1).astype(np.float32)
    cdef HogKernels kernels = get_hog_kernels(isa)
    cdef float left, right, lower_weight
    cdef float *upper
    cdef float *lower
    with nogil:
        for row in range(-1, rows + 1):
            upper, lower = &histograms[(row + RING_SIZE) % RING_SIZE, 0, 0], &histograms[(row + 1) % RING_SIZE, 0, 0]
            memset(lower, 0, BINS * stride * sizeof(float))
            while y < height - 1 and cell_indices[y] == row + 1:
                kernels.orient(&gray[y, 1], width - 2, width, &magnitudes[1], &bins[1])
                lower_weight = cell_weights[y]
                for x in range(1, width - 1):
                    index, right = bins[x] * stride + cell_indices[x], magnitudes[x] * cell_weights[x]
                    left = magnitudes[x] - right
                    upper[index] += left * (1 - lower_weight)
                    upper[index + 1] += right * (1 - lower_weight)
                    lower[index] += left * lower_weight
                    lower[index + 1] += right * lower_weight
                y += 1
            if 0 <= row < rows:
                kernels.measure_energy(upper + 1, stride, columns, &energy[row % RING_SIZE, 1])
                energy[row % RING_SIZE, 0], energy[row % RING_SIZE, columns + 1] = energy[row % RING_SIZE, 1], energy[row % RING_SIZE, columns]
            if row > 0:
                kernels.describe(
                    &histograms[(row - 1) % RING_SIZE, 0, 1],
                    stride,
                    &energy[max(row - 2, 0) % RING_SIZE, 1],
                    &energy[(row - 1) % RING_SIZE, 1],
                    &energy[min(row, rows - 1) % RING_SIZE, 1],
                    columns,
                    dalal_triggs,
                    out.shape[2],
                    &out[row - 1, 0, 0],
                )
    return result
