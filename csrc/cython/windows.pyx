"""Sliding-window SVM scoring. Feature maps and templates are (rows, columns, channels), with channels a multiple of 16."""

from libc.math cimport INFINITY, M_LOG2E

import numpy as np


cdef extern from "cython/windows.hpp" namespace "dffdm" nogil:
    cdef struct Sweep:
        Py_ssize_t features_along, features_across, weights_along, weights_across, scores_along
        int cells_along, cells_across, channels
    ctypedef void (*ScoreRun)(const Sweep&, const float*, const float*, float*) noexcept nogil
    ctypedef void (*RbfKernel)(const float*, const float*, int, const float*, float*) noexcept nogil
    const int kRbfSamples, kRbfBlock
    int get_max_run_length(int isa)
    ScoreRun get_run_kernel(int isa, int run)
    RbfKernel get_rbf_kernel(int isa)

cpdef enum:
    CHANNEL_MULTIPLE = 16


cdef void score_windows(
    const float[:, :, ::1] features, const float* weights, int height, int width, float* scores, int isa
) noexcept nogil:
    """Score every position of one template, in runs along the longer axis."""
    cdef Py_ssize_t rows = features.shape[0] - height + 1, columns = features.shape[1] - width + 1
    cdef Py_ssize_t channels = features.shape[2], row = features.shape[1] * channels
    cdef Py_ssize_t lines, length, scores_across, line, runs, run, start, end
    cdef Sweep sweep
    if columns >= min(rows, get_max_run_length(isa)):
        sweep = Sweep(channels, row, channels, width * channels, 1, width, height, channels)
        lines, length, scores_across = rows, columns, columns
    else:
        sweep = Sweep(row, channels, width * channels, channels, columns, height, width, channels)
        lines, length, scores_across = columns, rows, 1
    runs = (length + get_max_run_length(isa) - 1) // get_max_run_length(isa)
    # Runs are the outer loop, so that the next line finds most of its features in the cache.
    for run in range(runs):
        start, end = length * run // runs, length * (run + 1) // runs
        for line in range(lines):
            get_run_kernel(isa, end - start)(
                sweep,
                &features[0, 0, 0] + line * sweep.features_across + start * sweep.features_along,
                weights,
                scores + line * scores_across + start * sweep.scores_along,
            )


def correlate(const float[:, :, ::1] features, const float[:, :, ::1] weights, int isa):
    """The template's dot product at each position. The result is empty if it does not fit."""
    if weights.shape[2] != features.shape[2] or weights.shape[2] % CHANNEL_MULTIPLE or not weights.size:
        raise ValueError("weights and features must have the same channels, a multiple of 16")
    result = np.empty([max(features.shape[axis] - weights.shape[axis] + 1, 0) for axis in range(2)], np.float32)
    cdef float[:, ::1] scores = result
    if result.size:
        with nogil:
            score_windows(features, &weights[0, 0, 0], weights.shape[0], weights.shape[1], &scores[0, 0], isa)
    return result


def find_best_windows(const float[:, :, ::1] features, const float[:, ::1] weights, const int[:, ::1] sizes, int isa):
    """Each template's best window: x1, y1, x2, y2 in cells, and the dot product, or -inf if it does not fit.

    `sizes` holds each template's height and width, and `weights` their concatenated cells.
    """
    cdef Py_ssize_t index, cell = 0, columns, position, best
    cdef int height, width
    for index in range(sizes.shape[0]):
        if sizes.shape[1] != 2 or sizes[index, 0] < 1 or sizes[index, 1] < 1:
            raise ValueError("each size must be a positive height and width")
        cell += <Py_ssize_t>sizes[index, 0] * sizes[index, 1]
    if cell != weights.shape[0] or weights.shape[1] != features.shape[2] or weights.shape[1] % CHANNEL_MULTIPLE:
        raise ValueError("weights must match sizes and have the channels of features, a multiple of 16")
    result = np.zeros((sizes.shape[0], 5), np.float32)
    cdef float[:, ::1] windows = result
    cdef float[::1] scores = np.empty(features.shape[0] * features.shape[1], np.float32)
    cell = 0
    with nogil:
        for index in range(sizes.shape[0]):
            height, width = sizes[index, 0], sizes[index, 1]
            windows[index, 4] = -INFINITY
            if height <= features.shape[0] and width <= features.shape[1]:
                score_windows(features, &weights[cell, 0], height, width, &scores[0], isa)
                columns, best = features.shape[1] - width + 1, 0
                for position in range((features.shape[0] - height + 1) * columns):
                    if scores[position] > windows[index, 4]:
                        best, windows[index, 4] = position, scores[position]
                windows[index, 0], windows[index, 1] = best % columns, best // columns
                windows[index, 2], windows[index, 3] = best % columns + width, best // columns + height
            cell += height * width
    return result


cdef class RbfKernelSum:
    """sum(coefficient * exp(-gamma * |sample - support| ** 2)) over the support vectors of an RBF SVM."""

    cdef const float[:, :, ::1] blocks
    cdef double rate

    def __init__(self, support_vectors, coefficients, double gamma):
        # The base-2 exponent is rate * (2 * sample . support - |sample| ** 2 - |support| ** 2).
        self.rate = gamma * M_LOG2E
        support_vectors = np.asarray(support_vectors, np.float32)
        table = np.column_stack([2 * self.rate * support_vectors, -self.rate * np.square(support_vectors).sum(1), coefficients])
        table = np.pad(table, ((0, -table.shape[0] % int(kRbfBlock)), (0, 0)))
        self.blocks = table.reshape(-1, kRbfBlock, table.shape[1]).transpose(0, 2, 1).astype(np.float32, order="C")

    def __call__(self, samples, int isa):
        cdef Py_ssize_t count = len(samples), length = self.blocks.shape[1] - 2, block, first
        padded = np.zeros((count + kRbfSamples - 1, length), np.float32)
        padded[:count] = samples
        result = np.zeros(len(padded), np.float32)
        cdef const float[:, ::1] rows = padded
        cdef const float[::1] offsets = np.einsum("ij,ij->i", padded, padded) * np.float32(-self.rate)
        cdef float[::1] scores = result
        cdef RbfKernel add = get_rbf_kernel(isa)
        with nogil:
            for block in range(self.blocks.shape[0]):
                first = 0
                while first < count:
                    add(&rows[first, 0], &offsets[first], length, &self.blocks[block, 0, 0], &scores[first])
                    first += kRbfSamples
        return result[:count]
