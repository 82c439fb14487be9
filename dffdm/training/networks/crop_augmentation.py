"""Augmentation of a batch of crops in PyTorch, which runs on the training device.

`pixels` is (N, 3, size, size) from 0 to 255. `x` (N, 1, size) and `y` (N, size, 1) are the pixels' coordinates,
relative to the subject's center and in units of its size.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

LOW_RESOLUTION_FRACTION = 0.1


class RandomValues(NamedTuple):
    """Draws one value for each sample, in the shape (N, 1, 1)."""

    sample_count: int
    generator: torch.Generator

    def uniform(self, low: float, high: float) -> Tensor:
        return self._allocate().uniform_(low, high, generator=self.generator)

    def log_uniform(self, low: float, high: float) -> Tensor:
        return self.uniform(math.log(low), math.log(high)).exp()

    def normal(self) -> Tensor:
        return self._allocate().normal_(generator=self.generator).clamp(-2.2, 2.2)

    def bernoulli(self, probability: float) -> Tensor:
        return self.uniform(0, 1) < probability

    def _allocate(self) -> Tensor:
        return torch.empty(self.sample_count, 1, 1, device=self.generator.device)


def occlude_crops(pixels: Tensor, x: Tensor, y: Tensor, random: RandomValues) -> None:
    """Cover a rectangle of some crops with a negative's pixels. Negatives have the odd indices."""
    in_columns = (x - random.uniform(-0.45, 0.45)).abs() < random.uniform(0.08, 0.28) * random.bernoulli(0.12)
    in_rows = (y - random.uniform(-0.45, 0.45)).abs() < random.uniform(0.08, 0.28)
    occluders = pixels[1::2].roll(1, 0).repeat_interleave(2, 0)
    torch.where((in_columns & in_rows)[:, None], occluders, pixels, out=pixels)


def augment_colors(pixels: Tensor, x: Tensor, y: Tensor, random: RandomValues) -> None:
    """Vary the sharpness, saturation, lighting, white balance, tone curve and noise."""
    if len(blurred := pixels[: int(LOW_RESOLUTION_FRACTION * len(pixels))]):
        small = F.interpolate(blurred, scale_factor=random.uniform(0.35, 0.75)[0].item(), mode="area")
        blurred[:] = F.interpolate(small, pixels.shape[2:], mode="bilinear")
    saturation = torch.where(random.bernoulli(0.14), 0, random.uniform(0.6, 1.3))[:, None]
    side_light = (0.6 + random.uniform(2, 8) * x).clamp(min=random.uniform(0.03, 0.3)).clamp(max=1.3)
    gain = torch.where(random.bernoulli(0.06), side_light, 1 + 0.15 * random.normal() * x)
    gain *= torch.where(random.bernoulli(0.12), random.log_uniform(0.07, 0.4), random.log_uniform(0.6, 1.35))
    gain = gain * (1 + 0.12 * random.normal() * y)
    tint = (0.08 * torch.stack([random.normal() for _ in "rgb"], 1) * (saturation > 0)).exp()
    pixels.lerp_(pixels.mean(1, True), 1 - saturation).mul_(gain[:, None]).mul_(tint).clamp_(0, 255)
    pixels.lerp_(pixels.square().div_(255), random.uniform(-0.5, 0.5)[:, None])
    noise = torch.randn(pixels.shape[1:], generator=random.generator, device=pixels.device)  # one pattern, for speed
    pixels.addcmul_(noise, (random.bernoulli(0.4) * random.log_uniform(0.4, 3))[:, None]).round_().clamp_(0, 255)


def standardize_crops(pixels: Tensor, is_inside: Tensor) -> Tensor:
    """As `resampling.compute_standardization` does, after pixels outside the image have taken the mean color."""
    samples, sample_is_inside = pixels[..., ::4, ::4], is_inside[..., ::4, ::4]
    mean = (samples * sample_is_inside).sum((2, 3), True) / sample_is_inside.sum((2, 3), True).clamp(min=1)
    samples = samples.where(sample_is_inside, mean)
    deviation = (samples - mean).square().mean((1, 2, 3), True).sqrt()
    value_range = samples.amax((1, 2, 3), True) - samples.amin((1, 2, 3), True)
    return (pixels - mean).mul_(is_inside / (torch.maximum(deviation, value_range / 8) + 3))
