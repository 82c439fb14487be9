"""Draws faces, scenes and backgrounds at random from the training images."""

import math
import string
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from random import Random
from typing import Any

import cv2
import numpy as np

from dffdm._utils.arrays import ImageArray
from dffdm.training.augmentation import sample_key, sample_log_uniform
from dffdm.training.images import TrainingImage, build_pyramid

PUBLISHER_LABEL_WEIGHT = 2.5  # pseudo-labels lack the hard faces, so a publisher's are drawn more often
SOURCE_DAMPING = 0.35  # an exponent, which reduces the sampling weight of a large dataset
MIN_BACKGROUNDS = 100
TEXT_PROBABILITY = 0.04
OBSCURING_PROBABILITIES = {"occlusion": 0.12, "mask": 0.03, "backlight": 0.03, "side light": 0.05, "none": 0.77}
CHARACTERS = 3 * string.ascii_lowercase + string.ascii_uppercase + string.digits + 14 * " "


class SamplePool:
    """At least one of `images` must have a face."""

    def __init__(self, images: Sequence[TrainingImage]) -> None:
        self.images = images
        faces_by_source, weights = defaultdict(list), defaultdict[str, float](float)
        for image in images:
            for index in np.flatnonzero(~image.ignore).tolist():
                faces_by_source[image.source].append((float(image.sizes[index].max()), image, index))
                weights[image.source] += 1 if image.is_pseudo_label[index] else PUBLISHER_LABEL_WEIGHT
        self.sources = [sorted(faces, key=lambda face: -face[0]) for faces in faces_by_source.values()]
        self.source_weights = [weights[name] / len(faces) ** SOURCE_DAMPING for name, faces in faces_by_source.items()]

        with_faces = [image for image in images if len(image.ignore)]
        self.backgrounds = [image for image in images if not len(image.ignore)]
        self.backgrounds += map(_erase_faces, with_faces[: max(MIN_BACKGROUNDS - len(self.backgrounds), 0)])
        counts = Counter(image.source for image in self.backgrounds)
        self.background_weights = list(
            accumulate(counts[image.source] ** -SOURCE_DAMPING for image in self.backgrounds)
        )
        wide_shots = [image for image in with_faces if image.sizes.prod(1).max() < 0.05 * math.prod(image.size)]
        self.scenes = wide_shots or with_faces

    def sample_face(self, rng: Random, min_size: float) -> tuple[TrainingImage, int]:
        """An image and the index of a face in it, of at least `min_size` pixels if its dataset has enough of those."""
        (faces,) = rng.choices(self.sources, self.source_weights)
        count = max(bisect_right(faces, -min_size, key=lambda face: -face[0]), min(len(faces), 20), len(faces) // 8)
        return faces[rng.randrange(count)][1:]

    def fill_background(self, frame: ImageArray, rng: Random) -> None:
        if rng.random() < TEXT_PROBABILITY:
            _fill_text(frame, rng)
            return
        (image,) = rng.choices(self.backgrounds, cum_weights=self.background_weights)
        scale = sample_log_uniform(rng, 0.5, 3) * max(frame.shape) / max(image.size)
        center = frame.shape[1] / 2, frame.shape[0] / 2
        image.paste(frame, image.sample_point(rng), center, scale, rng.gauss(0, 0.25), rng, cv2.BORDER_REFLECT)

    def obscure_face(self, frame: ImageArray, center: Sequence[float], size: float, rng: Random) -> None:
        """Sometimes occlude a part of the face of `size` pixels at `center`, or put it in harsh light."""
        x, y = center
        match sample_key(OBSCURING_PROBABILITIES, rng):
            case "occlusion":
                left, top = (int(max(value + size * rng.uniform(-0.55, 0.25), 0)) for value in center)
                height, width = (int(size * rng.uniform(0.2, 0.55)) for _ in range(2))
                if (patch := frame[top : top + height, left : left + width]).size:
                    self.fill_background(patch, rng)
            case "mask":
                half_width, color = size * rng.uniform(0.33, 0.5), [rng.randrange(256) for _ in range(3)]
                top_left = round(x - half_width), round(y + size * rng.uniform(0, 0.15))
                bottom_right = round(x + half_width), round(y + size * 0.52)
                cv2.rectangle(frame, top_left, bottom_right, color[:1] * 3 if rng.random() < 0.5 else color, cv2.FILLED)
            case "backlight":
                head_mask = np.zeros(frame.shape[:2], np.uint8)
                axes = round(size * rng.uniform(0.4, 0.6)), round(size * rng.uniform(0.52, 0.8))
                cv2.ellipse(head_mask, (round(x), round(y)), axes, 0, 0, 360, (1,), cv2.FILLED)
                darkened = cv2.convertScaleAbs(frame, None, rng.uniform(0.15, 0.6))
                cv2.convertScaleAbs(frame, frame, 1.5, rng.uniform(30, 255))
                cv2.copyTo(darkened, head_mask, frame)
            case "side light":
                offsets = (np.arange(frame.shape[1]) - x) / size * rng.choice((-1, 1)) + rng.gauss(0, 0.1)
                gains = np.clip(0.6 + offsets * rng.uniform(2, 9), rng.uniform(0.03, 0.3), 1.3)
                frame[:] = np.minimum(frame * gains.astype(np.float32)[:, None], 255)


def fill_plain_color(frame: ImageArray, rng: Random) -> None:
    gray = rng.uniform(20, 235)
    frame[:] = [min(gray * rng.uniform(0.85, 1.15), 255) for _ in range(3)]


def _fill_text(frame: ImageArray, rng: Random) -> None:
    """Pages and signs are rare among photos, and round letters look like eyes."""
    fill_plain_color(frame, rng)
    height, font, color = sample_log_uniform(rng, 5, 48), rng.randrange(8), [255 * int(frame[0, 0, 1] < 110)] * 3
    thickness = max(round(height * rng.uniform(0.04, 0.16)), 1)
    for y in np.arange(height * rng.random(), len(frame) + height, height * rng.uniform(1.1, 2)):
        line = "".join(rng.choices(CHARACTERS, k=int(2.5 * frame.shape[1] / height) + 1))
        cv2.putText(frame, line, (-rng.randrange(9), int(y)), font, height / 28, color, thickness, cv2.LINE_AA)


def _erase_faces(image: TrainingImage) -> TrainingImage:
    """A small copy with its faces filled in, for datasets that lack face-free images."""
    pixels = next((level for level in image.pyramid if max(level.shape) <= 512), image.pyramid[-1]).copy()
    regions = np.hstack([image.centers - 0.7 * image.sizes, image.centers + 0.7 * image.sizes])
    color = pixels.mean((0, 1))
    for left, top, right, bottom in (regions * len(pixels) / image.size[1]).clip(0).astype(int):
        pixels[top : bottom + 1, left : right + 1] = color
    no_faces: dict[str, Any] = {name: value[:0] for name, value in vars(image).items() if isinstance(value, np.ndarray)}
    return replace(image, pyramid=build_pyramid(pixels), **no_faces)
