"""From a camera's buffer to boxes, beside OpenCV's conversion and a detection in RGB."""

import itertools

import av
import cv2
import pytest
from scenes import make_camera_frame

import dffdm

LAYOUTS = {"nv12": "nv12", "i420": "yuv420p", "yuyv": "yuyv422"}


@pytest.mark.parametrize("color", LAYOUTS)
def test_uncached_buffers(measure_interleaved, make_detector, color):
    """The target, for NV12, is a quarter of the time of OpenCV and YuNet."""
    cv2.setNumThreads(1)
    buffer = av.VideoFrame.from_ndarray(make_camera_frame(720, 1280)).to_ndarray(format=LAYOUTS[color])
    buffers = itertools.cycle([buffer.copy() for _ in range(400_000_000 // buffer.nbytes)])
    detector, yunet = dffdm.Detector(device="cpu"), make_detector("yunet_s", 160)

    def convert_next_buffer():
        return cv2.cvtColor(next(buffers), getattr(cv2, f"COLOR_YUV2RGB_{color.upper()}"))

    functions = {
        "dffdm front": lambda: detector.detect(next(buffers), color).boxes,
        "dffdm front, after OpenCV's conversion": lambda: detector.detect(convert_next_buffer()).boxes,
        "OpenCV's conversion and YuNet at 160 px": lambda: yunet(convert_next_buffer()),
    }
    assert all(len(detect()) == 1 for detect in functions.values())
    measure_interleaved(f"one face at 720p, from {color.upper()} in main memory", functions)
