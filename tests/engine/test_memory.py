"""The memory that a thread retains between calls, according to glibc."""

import ctypes
import platform
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from graphs import RandomGraphBuilder

import dffdm

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs mallinfo")
LIMIT = 64 << 20


def get_allocated_bytes():
    class Info(ctypes.Structure):
        _fields_ = [("counts", ctypes.c_int * 10)]

    info = ctypes.CFUNCTYPE(Info)(("mallinfo", ctypes.CDLL(None)))()
    return info.counts[4] + info.counts[7]  # hblkhd and uordblks


def measure_retained_bytes(function):
    with ThreadPoolExecutor(1) as fresh_thread:
        before = get_allocated_bytes()
        fresh_thread.submit(function).result()
        return get_allocated_bytes() - before


def test_large_image_detection_retains_bounded_memory():
    detector, image = dffdm.Detector(device="cpu", min_face=0.003), np.zeros((3000, 4000, 3), np.uint8)
    assert measure_retained_bytes(lambda: detector.detect(image)) <= LIMIT


@pytest.mark.parametrize(("channels", "size"), [(4608, 32), (2304, 64)], ids=["scratch alone", "with tensors"])
def test_winograd_layer_retains_bounded_memory(channels, size):
    network, x = (
        dffdm.Network(RandomGraphBuilder(channels).conv(16, 5).finish()),
        np.zeros((1, channels, size, size), np.float32),
    )
    assert measure_retained_bytes(lambda: network(x)) <= LIMIT


def test_small_arena_is_reused():
    network, x = dffdm.Network(RandomGraphBuilder(16).relu().finish()), np.zeros((1, 16, 256, 256), np.float32)
    assert x.nbytes < measure_retained_bytes(lambda: network(x) and None) < LIMIT
