"""Photometric augmentation that imitates a webcam, and random draws that the samplers share."""

from collections.abc import Mapping
from random import Random

import cv2
import numpy as np

from dffdm._utils.arrays import ImageArray

PROBABILITIES = {"uneven light": 0.35, "gray": 0.18, "blur": 0.15, "noise": 0.35}


def sample_log_uniform(rng: Random, low: float, high: float) -> float:
    return low * (high / low) ** rng.random()


def sample_key[Key](probabilities: Mapping[Key, float], rng: Random) -> Key:
    return rng.choices(list(probabilities), list(probabilities.values()))[0]


class PhotometricAugmenter:
    """For frames of up to `max_size` pixels on each side."""

    def __init__(self, max_size: int, dim_probability: float = 0.2) -> None:
        rng = np.random.default_rng(0)
        self.max_size, self.dim_probability = max_size, dim_probability
        noise_sizes = 2 * max_size, 2 * max_size, 5 * max_size // 4  # the last has a coarser grain
        noises = (rng.standard_normal((size, size, 3), np.float32) for size in noise_sizes)
        self.noises = [cv2.resize(noise, (2 * max_size, 2 * max_size)) for noise in noises]
        light_shapes = rng.integers(2, 5, (256, 2))
        self.light_maps = [rng.integers(50, 256, (*shape, 1), np.uint8).repeat(3, 2) for shape in light_shapes]
        self.ramp = np.linspace(0, 1, 256, dtype=np.float32)[:, None]

    def __call__(self, frame: ImageArray, rng: Random) -> None:
        """Augment a contiguous `frame` in place."""
        height, width = frame.shape[:2]
        if rng.random() < PROBABILITIES["uneven light"]:
            cv2.multiply(frame, cv2.resize(rng.choice(self.light_maps), (width, height)), frame, 1 / 220)
        if rng.random() < PROBABILITIES["gray"]:
            cv2.cvtColor(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB, frame)
        if rng.random() < PROBABILITIES["blur"]:
            cv2.GaussianBlur(frame, (5, 5), rng.uniform(0.4, 1.3), frame, rng.uniform(0.4, 1.3))
        gain = sample_log_uniform(rng, *((0.08, 0.5) if rng.random() < self.dim_probability else (0.7, 1.4)))
        tint = np.array([255 * gain * rng.uniform(0.85, 1.15) for _ in range(3)], np.float32)
        tone_curve = np.minimum(self.ramp ** sample_log_uniform(rng, 0.6, 1.7) * tint, 255)
        cv2.LUT(frame, tone_curve.astype(np.uint8)[None], frame)
        if rng.random() < PROBABILITIES["noise"]:
            x, y = rng.randrange(self.max_size), rng.randrange(self.max_size)
            noise = rng.choice(self.noises)[y : y + height, x : x + width]
            cv2.addWeighted(frame, 1, noise, rng.uniform(0.5, 2 + 5 * gain), 2, frame, cv2.CV_8U)
