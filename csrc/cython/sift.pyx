"""Dense SIFT, as VLFeat's flat-window variant: 4x4 spatial bins of 8 orientations."""

from libc.string cimport memcpy
from libcpp.vector cimport vector

import numpy as np

from dffdm._utils.aligned_arrays import allocate_aligned


cdef extern from "cython/sift.hpp" namespace "dffdm" nogil:
    cdef cppclass SiftKernels:
        void orient(const float*, Py_ssize_t, Py_ssize_t, float*, float*)
        void share(const float*, const float*, Py_ssize_t, float*)
        void blur(const float* const*, int, Py_ssize_t, float*)
        void describe(const float*, Py_ssize_t, Py_ssize_t, Py_ssize_t, Py_ssize_t, const float*, float*)
    SiftKernels get_sift_kernels(int isa)

ctypedef const float* Row

cdef enum:
    ORIENTATIONS = 8
    PADDING = 16  # floats after a scratch row, for a whole last vector


def compute_histograms(const float[:, ::1] gray, int bin_size, int pitch, int isa):
    """Orientation histograms at every `pitch` pixels. The first is centered on pixel (bin_size, bin_size)."""
    cdef Py_ssize_t height = gray.shape[0], width = gray.shape[1], taps = 2 * bin_size - 1, y, x, tap
    if bin_size < 1 or pitch < 1 or min(height, width) <= 2 * bin_size:
        raise ValueError("SIFT needs an image of more than two bins on each axis")
    result = allocate_aligned(((height - taps - 2) // pitch + 1, (width - taps - 2) // pitch + 1, ORIENTATIONS))
    cdef float[:, :, ::1] out = result
    cdef Py_ssize_t stride = (width // 2 + 1) * 2 * ORIENTATIONS + PADDING
    scratch = allocate_aligned((taps + 4, stride))
    scratch[:] = 0
    cdef float[:, ::1] ring = scratch[:taps]
    cdef float[::1] magnitudes = scratch[taps], angles = scratch[taps + 1], blurred_y = scratch[taps + 2], blurred_xy = scratch[taps + 3]
    cdef vector[Row] rows = vector[Row](taps), shifts = vector[Row](taps)
    cdef SiftKernels kernels = get_sift_kernels(isa)
    with nogil:
        for tap in range(taps):
            shifts[tap] = &blurred_y[tap * ORIENTATIONS]
        for y in range(height - 2):
            kernels.orient(&gray[y + 1, 1], width - 2, width, &magnitudes[0], &angles[0])
            kernels.share(&magnitudes[0], &angles[0], width - 2, &ring[y % taps, 0])
            if y + 1 < taps or (y + 1 - taps) % pitch:
                continue
            for tap in range(taps):
                rows[tap] = &ring[(y + 1 + tap) % taps, 0]
            kernels.blur(rows.data(), bin_size, (width - 2) * ORIENTATIONS, &blurred_y[0])
            kernels.blur(shifts.data(), bin_size, (width - taps - 1) * ORIENTATIONS, &blurred_xy[0])
            for x in range(out.shape[1]):
                memcpy(&out[(y + 1 - taps) // pitch, x, 0], &blurred_xy[x * pitch * ORIENTATIONS], ORIENTATIONS * sizeof(float))
    return result


def compute_descriptors(const float[:, :, ::1] histograms, int spacing, int step, const float[::1] weights, int isa):
    """(rows, columns, 128) at every `step` entries of `histograms`, from bins that are `spacing` entries apart."""
    if min(spacing, step) < 1 or histograms.shape[2] != ORIENTATIONS or weights.shape[0] != 128:
        raise ValueError("expected spacing and step >= 1, 8 orientations and 128 weights")
    if min(histograms.shape[0], histograms.shape[1]) <= 3 * <Py_ssize_t>spacing:
        raise ValueError("a descriptor needs four bins on each axis")
    result = allocate_aligned((*[(histograms.shape[axis] - 3 * spacing - 1) // step + 1 for axis in range(2)], 128))
    cdef float[:, :, ::1] out = result
    cdef Py_ssize_t row, bin_stride = spacing * ORIENTATIONS
    cdef SiftKernels kernels = get_sift_kernels(isa)
    with nogil:
        for row in range(out.shape[0]):
            kernels.describe(
                &histograms[row * step, 0, 0], bin_stride * histograms.shape[1], bin_stride, step * ORIENTATIONS, out.shape[1], &weights[0], &out[row, 0, 0]
            )
    return result
