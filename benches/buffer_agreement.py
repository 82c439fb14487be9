"""Prints how far the boxes from cameras' buffers agree with those from OpenCV's conversion of them to RGB.

python benches/buffer_agreement.py DATA     (which holds the set front)
"""

import sys
from pathlib import Path

import av
import cv2
import numpy as np

from dffdm import Detector, datasets
from dffdm._geometry import boxes

# A model, a layout with FFmpeg's name for it, and the frame stride.
COMPARISONS = [("front", "nv12", "nv12", 1), ("front", "yuyv", "yuyv422", 3), ("ssd", "nv12", "nv12", 6)]
COMPARISONS += [(model, "nv12", "nv12", 25) for model in ("alexnet", "hog", "sift")]


def compute_best_iou(detector, rgb, color, pixel_format):
    """The best face's IoU with its nearest; 0 if only one input gives a face, and NaN if neither does."""
    even = np.ascontiguousarray(rgb[: len(rgb) // 2 * 2, : rgb.shape[1] // 2 * 2])
    buffer = av.VideoFrame.from_ndarray(even).to_ndarray(format=pixel_format)
    direct = detector.detect(buffer, color)
    converted = detector.detect(cv2.cvtColor(buffer, getattr(cv2, f"COLOR_YUV2RGB_{color.upper()}")))
    if direct and converted:
        return boxes.compute_iou(direct.boxes, converted.boxes[0]).max()
    return 0 if direct or converted else np.nan


if __name__ == "__main__":
    frames = datasets.read(Path(sys.argv[1]) / "front")
    for model, color, pixel_format, stride in COMPARISONS:
        detector = Detector(model, "cpu")
        ious = np.array([compute_best_iou(detector, frame.pixels(), color, pixel_format) for frame in frames[::stride]])
        matched = ious[ious > 0]
        print(
            f"{model}, {color}: IoU median {np.median(matched):.3f}, min {matched.min():.3f}, and under 0.9 in"
            f" {(matched < 0.9).sum()} of {len(matched)}; {(ious == 0).sum()} detected in only one"
        )
