"""HOG and dense SIFT. `extract` yields horizontal bands of a feature map, each with its first row's index.

A window is `shape` entries of the map. The one at (row, column) starts at pixel `origin + stride * (row, column)`,
and depends on `margin` pixels around it.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from dffdm._engine import isa
from dffdm._native import hog, sift
from dffdm._utils.arrays import Array, FloatArray
from dffdm._utils.settings import Range

SIFT_BAND_SIZE = 4096  # descriptors; a band stays in the CPU cache


@dataclass(frozen=True)
class Hog:
    cell_size: Annotated[int, Range(2, 12)] = 3
    dalal_triggs: bool = False

    window_size = 36
    origin = 0

    @property
    def stride(self) -> int:
        return self.cell_size

    @property
    def margin(self) -> int:
        return 2 * self.cell_size

    @property
    def shape(self) -> tuple[int, int, int]:
        cell_count = self.window_size // self.cell_size
        return cell_count, cell_count, 48 if self.dalal_triggs else 32

    def extract(self, gray: Array) -> Iterator[tuple[int, FloatArray]]:
        yield 0, hog.compute_hog(_normalize(gray), self.cell_size, self.dalal_triggs, isa.get_isa_index())


@dataclass(frozen=True)
class Sift:
    """A window is one descriptor of 4x4 bins."""

    stride: Annotated[int, Range(1, 42)] = 4

    bin_size, window_size = 10, 42
    origin = margin = 5  # the first bin is centered on pixel 10 of the image, and pixel 5 of its window
    shape = 1, 1, 128

    # A Gaussian over the descriptor, averaged over each bin.
    _distances = np.arange(1 - bin_size, bin_size) / bin_size + np.arange(-1.5, 2)[:, None]
    _gaussian = np.exp(-(_distances**2) / 8).mean(1)
    weights = np.outer(_gaussian, _gaussian).repeat(8).astype(np.float32)

    def extract(self, gray: Array) -> Iterator[tuple[int, FloatArray]]:
        pitch, isa_index = math.gcd(self.bin_size, self.stride), isa.get_isa_index()
        spacing, step = self.bin_size // pitch, self.stride // pitch
        histograms = sift.compute_histograms(_normalize(gray), self.bin_size, pitch, isa_index)
        band_height = max(SIFT_BAND_SIZE * step // histograms.shape[1], 1) * step
        for top in range(0, len(histograms) - 3 * spacing, band_height):
            band = histograms[top : top + band_height + 3 * spacing]
            yield top // step, sift.compute_descriptors(band, spacing, step, self.weights, isa_index)


type FeatureExtractor = Hog | Sift


def _normalize(gray: Array) -> FloatArray:
    return np.divide(gray, 255, dtype=np.float32)
