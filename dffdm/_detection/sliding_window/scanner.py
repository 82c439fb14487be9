"""Slides one window over an image pyramid, for detection and for hard-negative mining."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image

from dffdm._detection.sliding_window.features import FeatureExtractor
from dffdm._detection.sliding_window.svm import LinearSvm, RbfSvm
from dffdm._engine import isa
from dffdm._image.yuv import ImageView, YuvImage
from dffdm._native import windows
from dffdm._utils.arrays import Array, FloatArray

MIN_OBJECT_SIZE = 18  # pixels
MAX_LEVEL_PIXELS = 1 << 24
OVERHANG = 3  # pixels by which a window may cross the image border
MIN_SOURCE_RATIO = 1.4  # a level is resized from one at least this much larger, so that blur does not accumulate
MAX_BAND_WINDOWS = 1000


class Band(NamedTuple):
    """Consecutive rows of one pyramid level's feature map."""

    features: FloatArray
    origin: Array  # x and y of the first window, in level pixels
    scale: Array  # image pixels per level pixel


class Scanner:
    """With an RBF SVM, the linear SVM is a prefilter that passes the windows scoring 0 or more."""

    def __init__(
        self, extractor: FeatureExtractor, scale_step: float, aspect_ratio: float, linear: LinearSvm, rbf: RbfSvm | None
    ) -> None:
        self.extractor, self.scale_step, self.linear, self.rbf = extractor, scale_step, linear, rbf
        self.stretch = np.array((1 / math.sqrt(aspect_ratio), math.sqrt(aspect_ratio)))  # makes the object square
        self._isa_index = isa.get_isa_index()

    def compute_max_scale(self, width: int, height: int, min_size: float) -> float:
        """The scale at which an object of `min_size` pixels fills the window."""
        scale = self.extractor.window_size / max(min_size, MIN_OBJECT_SIZE)
        return min(scale, math.sqrt(MAX_LEVEL_PIXELS / (width * height)))

    def extract_bands(self, gray: Image.Image, min_size: float) -> Iterator[Band]:
        padding, sources = self.extractor.margin + OVERHANG, [gray]
        size = self.compute_max_scale(*gray.size, min_size) * self.stretch * gray.size
        while size.min() >= self.extractor.window_size - 2 * OVERHANG:
            source = next((image for image in sources[::-1] if all(image.size >= MIN_SOURCE_RATIO * size)), gray)
            level = source.resize((round(size[0]), round(size[1])), Image.Resampling.BILINEAR)
            if all(size < gray.size):
                sources.append(level)
            for row, features in self.extractor.extract(np.pad(np.asarray(level), padding, "edge")):
                origin = np.array((0, row * self.extractor.stride)) + self.extractor.origin - padding
                yield Band(features, origin, np.divide(gray.size, level.size))
            size /= self.scale_step

    def scan(self, band: Band, min_score: float) -> tuple[FloatArray, Array]:
        """Return the scored boxes that reach `min_score`, and the row and column of each in the band."""
        extractor, bias = self.extractor, self.linear.bias
        products = windows.correlate(band.features, self.linear.weights.reshape(extractor.shape), self._isa_index)
        indices = np.flatnonzero(products >= (0 if self.rbf else min_score) - bias)
        if len(indices) > MAX_BAND_WINDOWS:
            indices = indices[select_top(products.take(indices) + bias, MAX_BAND_WINDOWS)]
        positions, scores = np.column_stack(np.divmod(indices, products.shape[1])), products.take(indices) + bias
        if self.rbf and len(positions):
            scores = self.rbf(gather_windows(band.features, positions, extractor.shape))
            positions, scores = positions[scores >= min_score], scores[scores >= min_score]
        corners = positions[:, ::-1] * extractor.stride + band.origin
        scored = np.column_stack([corners * band.scale, (corners + extractor.window_size) * band.scale, scores])
        return scored.astype(np.float32), positions


def select_top(scores: Array, count: int) -> Array:
    return np.argpartition(scores, -count)[-count:]


def gather_windows(features: FloatArray, positions: Array, shape: tuple[int, ...]) -> FloatArray:
    """Return one flattened window for each (row, column) of `positions`."""
    rows = positions[:, 0, None, None] + np.arange(shape[0])[:, None]
    columns = positions[:, 1, None, None] + np.arange(shape[1])
    return features[rows, columns].reshape(len(positions), -1)


def to_gray(pixels: ImageView) -> Image.Image:
    if isinstance(pixels, YuvImage):
        return Image.fromarray(pixels.to_grayscale()).resize((pixels.width, pixels.height))
    return Image.fromarray(pixels).convert("L")
