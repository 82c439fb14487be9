"""Converts between RGB and camera buffers with OpenCV."""

import cv2
import numpy as np

LAYOUTS = ("nv12", "nv21", "i420", "yuyv", "uyvy")


def rgb_to_buffer(rgb, color):
    rgb = np.ascontiguousarray(rgb)
    if color in ("yuyv", "uyvy"):
        return cv2.cvtColor(rgb, getattr(cv2, f"COLOR_RGB2YUV_{color.upper()}"))
    buffer, height = cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_I420), len(rgb)
    if color != "i420":
        chroma = buffer[height:].reshape(2, -1)[:: 1 if color == "nv12" else -1]
        buffer[height:] = chroma.T.reshape(height // 2, -1)
    return buffer


def buffer_to_rgb(buffer, color):
    return cv2.cvtColor(np.ascontiguousarray(buffer), getattr(cv2, f"COLOR_YUV2RGB_{color.upper()}"))


def pad_rows(buffer, color, extra):
    """As a driver lays it out: I420's chroma rows have half of the padding each."""
    if color != "i420":
        return np.pad(buffer, [(0, 0), (0, extra), (0, 0)][: buffer.ndim])
    luma, chroma = np.split(buffer, [len(buffer) // 3 * 2])
    chroma = np.pad(chroma.reshape(len(luma), -1), [(0, 0), (0, extra // 2)])
    return np.vstack([np.pad(luma, [(0, 0), (0, extra)]), chroma.reshape(len(luma) // 2, -1)])
