"""The base of the samplers that render one sample at a time with OpenCV."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from random import Random
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dffdm._image import resampling
from dffdm._utils.arrays import Array, FloatArray, ImageArray
from dffdm.training.networks.sample_pool import SamplePool


class Batch(NamedTuple):
    pixels: Tensor  # uint8 (N, height, width, 3)
    standardizations: Tensor  # (N, 4): the mean color and the gain
    targets: Tensor  # one row for each face
    sample_indices: Tensor  # the sample of each row

    @classmethod
    def from_samples(cls, pixels: Array, targets: Sequence[FloatArray]) -> Batch:
        standardizations = [(*mean, gain) for mean, gain in map(resampling.compute_standardization, pixels)]
        sample_indices = np.repeat(np.arange(len(pixels)), [len(rows) for rows in targets])
        arrays = pixels, np.array(standardizations, np.float32), np.concatenate(targets), sample_indices
        return cls(*map(torch.from_numpy, arrays))

    @property
    def inputs(self) -> Tensor:
        """Standardized, in NCHW."""
        mean, gain = self.standardizations[:, None].split(3, -1)
        rows = self.pixels.flatten(2).float()  # broadcasting over three channels would not be vectorized
        return rows.sub_(mean.tile(self.pixels.shape[2])).mul_(gain).view(self.pixels.shape).permute(0, 3, 1, 2)


class ImageSampler(ABC):
    def __init__(self, pool: SamplePool, size: int) -> None:
        self.pool, self.size = pool, size

    @abstractmethod
    def render_sample(self, pixels: ImageArray, rng: Random) -> FloatArray:
        """Fill `pixels`, and return their rows of targets."""

    def sample_shape(self, rng: Random) -> tuple[int, int]:
        return self.size, self.size

    def sample_batch(self, count: int, seed: str) -> Batch:
        """A batch of larger samples has fewer of them, so that each step takes the same time."""
        rng = Random(seed)
        shape = self.sample_shape(rng)
        pixels = np.empty((min(count, math.ceil(count * self.size**2 / math.prod(shape))), *shape, 3), np.uint8)
        return Batch.from_samples(pixels, [self.render_sample(sample, rng) for sample in pixels])
