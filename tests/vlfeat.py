"""VLFeat's HOG and dense SIFT through ctypes (Debian: libvlfeat-dev). `LIBRARY` is None where it is missing."""

import ctypes.util
from ctypes import POINTER, c_double, c_float, c_int, c_size_t, c_void_p

import numpy as np

LIBRARY = ctypes.util.find_library("vl") and ctypes.CDLL(ctypes.util.find_library("vl"))


def call_function(name, result, *arguments):
    function = getattr(LIBRARY, name)
    function.restype = result
    return function(*(c_void_p(a.ctypes.data) if isinstance(a, np.ndarray) else a for a in arguments))


def compute_hog(gray, cell, dalal_triggs):
    """(rows, columns, 31 or 36) of contiguous float32 gray levels."""
    state = c_void_p(call_function("vl_hog_new", c_void_p, c_int(not dalal_triggs), c_size_t(9), c_int(0)))
    call_function("vl_hog_put_image", None, state, gray, *map(c_size_t, (gray.shape[1], gray.shape[0], 1, cell)))
    shape = [call_function(f"vl_hog_get_{name}", c_size_t, state) for name in ("dimension", "height", "width")]
    planes = np.empty(shape, np.float32)
    call_function("vl_hog_extract", None, state, planes)
    call_function("vl_hog_delete", None, state)
    return planes.transpose(1, 2, 0)


def compute_sift(gray, bin_size, step):
    """(rows, columns, 128), with a flat window. The first descriptor's first bin is centered on the first pixel."""
    height, width = gray.shape
    state = c_void_p(call_function("vl_dsift_new_basic", c_void_p, width, height, step, bin_size))
    # The setters are inline, so the struct's fields are reached by offset: useFlatWindow, windowSize, descrs.
    ctypes.cast(state, POINTER(c_int))[13] = 1
    assert ctypes.cast(state, POINTER(c_double))[7] == 2.0, "VLFeat's filter is not laid out as expected"
    call_function("vl_dsift_process", None, state, gray)
    shape = (*((size - 1 - 3 * bin_size) // step + 1 for size in gray.shape), 128)
    descriptors = np.ctypeslib.as_array(ctypes.cast(state, POINTER(POINTER(c_float)))[10], shape).copy()
    call_function("vl_dsift_delete", None, state)
    return descriptors
