"""Aligns a face to ArcFace's template. Points are complex, so a product rotates and scales."""

import operator
from collections.abc import Sequence

from dffdm._image import resampling
from dffdm._image.yuv import ImageView
from dffdm._utils.arrays import ImageArray

type Size = int | tuple[int, int]  # square, or width and height

ALIGNED_SIZE = 112
TEMPLATE = (38.2946 + 51.6963j, 73.5318 + 51.5014j, 56.0252 + 71.7366j, 41.5493 + 92.3655j, 70.7299 + 92.2041j)
TEMPLATE_MEAN = sum(TEMPLATE) / len(TEMPLATE)


def parse_size(size: Size) -> tuple[int, int]:
    try:
        width, height = size if isinstance(size, Sequence) else (size, size)
        return operator.index(width), operator.index(height)
    except TypeError, ValueError:
        raise TypeError(f"size is an integer, or a width and a height, not {size!r}") from None


def align_face(pixels: ImageView, landmarks: Sequence[complex], size: Size) -> ImageArray:
    """The template is centered, and scales with the height."""
    width, height = parse_size(size)
    mean = sum(landmarks) / len(landmarks)
    variance, covariance = 0.0, 0j
    for landmark, target in zip(landmarks, TEMPLATE, strict=True):
        variance += abs(landmark - mean) ** 2
        covariance += (landmark - mean).conjugate() * (target - TEMPLATE_MEAN)
    if not abs(covariance) > 0:
        raise ValueError(f"cannot align by the landmarks {landmarks}")
    # The least-squares error is measured in template space, as for the models' training crops.
    step = variance / covariance
    center = mean + (complex(ALIGNED_SIZE, ALIGNED_SIZE) / 2 - TEMPLATE_MEAN) * step
    return resampling.warp(pixels, center, step * ALIGNED_SIZE / max(height, 1), width, height)
