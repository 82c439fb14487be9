"""Training samples for the proposal network and the backbone: mosaics of warped images."""

from bisect import bisect_right
from itertools import pairwise
from random import Random

import cv2
import numpy as np

from dffdm._utils.arrays import FloatArray, ImageArray
from dffdm.training.augmentation import PhotometricAugmenter, sample_key, sample_log_uniform
from dffdm.training.images import TrainingImage, WarpedFaces
from dffdm.training.networks.mining import Negative
from dffdm.training.networks.sample_pool import SamplePool, fill_plain_color
from dffdm.training.networks.sampler import ImageSampler

type Tile = tuple[int, int, int, int]  # left, top, right, bottom
# The columns of the targets. A face that is not positive is ignored: it is not background either.
BOX, VISIBLE_BOX, LANDMARKS, IS_POSITIVE, IS_PSEUDO_LABEL = slice(0, 4), slice(4, 8), slice(8, 18), 18, 19
NO_TARGETS = np.empty((0, 20), np.float32)
MIN_POSITIVE_SIZE = 8.5  # pixels
MIN_POSITIVE_VISIBILITY, MIN_IGNORED_VISIBILITY = 0.36, 0.12
MIN_HARD_NEGATIVES = 500  # fewer are drawn less often, or they would be memorized
CANVAS_PROBABILITIES = {(1, 1): 0.4, (1, 1.6): 0.15, (1.6, 1): 0.1, (1.75, 1.75): 0.2, (2.5, 2.5): 0.15}  # in sizes
TILE_PROBABILITIES = {"background": 0.07, "scene": 0.1, "hard negative": 0.13, "face": 0.7}


class MosaicSampler(ImageSampler):
    """Images side by side or inset in a background, with faces of `min_face_size` to `max_face_size` pixels."""

    def __init__(
        self, pool: SamplePool, size: int, min_face_size: float, max_face_size: float, negatives: list[Negative]
    ) -> None:
        super().__init__(pool, size)
        self.augment = PhotometricAugmenter(round(size * max(map(max, CANVAS_PROBABILITIES))) + 8)
        self.negatives = sorted(negatives, key=lambda negative: -negative.size)
        self.min_face_size, self.max_face_size = min_face_size, max_face_size
        self.has_small_faces = min_face_size < size / 4

    def sample_shape(self, rng: Random) -> tuple[int, int]:
        """A network trained only on small samples relies on their padding, and misses faces inside large ones.

        Frames are multiples of 8, so the last cell of a coarse level may overhang the edge by any such length.
        """
        factors = sample_key(CANVAS_PROBABILITIES, rng) if self.has_small_faces else (1, 1)
        height, width = (8 * (round(self.size * factor / 8) - rng.randrange(4)) for factor in factors)
        return height, width

    def render_sample(self, pixels: ImageArray, rng: Random) -> FloatArray:
        targets = []
        for left, top, right, bottom in self._lay_out_tiles(pixels, rng):
            rows = self._fill_tile(pixels[top:bottom, left:right], rng)
            rows[:, 0:IS_POSITIVE:2] += left
            rows[:, 1:IS_POSITIVE:2] += top
            targets.append(rows)
        self.augment(pixels, rng)
        return np.concatenate(targets)

    def _lay_out_tiles(self, pixels: ImageArray, rng: Random) -> list[Tile]:
        """Draw the background, and choose where images go on it."""
        if not self.has_small_faces or rng.random() > 0.16:
            self.pool.fill_background(pixels, rng)
            return _make_grid(
                pixels, self.size * (sample_log_uniform(rng, 0.36, 1.5) if self.has_small_faces else 1), rng
            )
        # Small insets far apart, or the network would learn that there are no faces amid fur, leaves or walls.
        (fill_plain_color if rng.random() < 0.3 else self.pool.fill_background)(pixels, rng)
        insets = []
        for left, top, right, bottom in _make_grid(pixels, 0.6 * self.size, rng):
            size = min(round(sample_log_uniform(rng, 18, 72)), right - left, bottom - top)
            x, y = rng.randint(left, right - size), rng.randint(top, bottom - size)
            insets.append((x, y, x + size, y + size))
        return insets

    def _fill_tile(self, tile: ImageArray, rng: Random) -> FloatArray:
        kind, tile_size = sample_key(TILE_PROBABILITIES, rng), np.array(tile.shape[1::-1])
        if kind == "background":
            self.pool.fill_background(tile, rng)
            return NO_TARGETS.copy()
        # No face is upside down: labeling those as background costs recall on upright ones.
        roll = rng.uniform(-1.05, 1.05) if rng.random() < 0.27 else rng.gauss(0, 0.12)
        if kind == "scene":  # bodies, hands and clutter beside faces
            image = rng.choice(self.pool.scenes)
            scale = sample_log_uniform(rng, 1.6, 6.4) * self.size / max(image.size)
            return _make_targets(image, image.paste(tile, image.sample_point(rng), tile_size / 2, scale, roll, rng))
        size = self._sample_face_size(min(tile.shape[:2]), rng)
        if kind == "hard negative":
            count = bisect_right(self.negatives, -0.7 * size, key=lambda negative: -negative.size)
            if rng.random() < count / MIN_HARD_NEGATIVES:
                image, center, source_size, _ = self.negatives[rng.randrange(count)]
                target = tile_size * (rng.uniform(0.3, 0.7), rng.uniform(0.3, 0.7))
                return _make_targets(image, image.paste(tile, center, target, size / source_size, roll / 2, rng))
        return self._paste_face(tile, size, roll, rng)

    def _paste_face(self, tile: ImageArray, size: float, roll: float, rng: Random) -> FloatArray:
        image, index = self.pool.sample_face(rng, min(max(size * 0.7, sample_log_uniform(rng, 14, 64)), 56))
        margin, lengths = size * (0.45 if rng.random() < 0.7 else -0.08), tile.shape[1::-1]
        target = [length / 2 + max(length / 2 - margin, 0.1 * length) * rng.uniform(-1, 1) for length in lengths]
        if rng.random() < 0.1:  # truncated, with a half to four fifths visible
            axis, inset = rng.randrange(2), size * rng.uniform(0, 0.27)
            target[axis] = rng.choice((inset, lengths[axis] - inset))
        warped = image.paste(tile, image.centers[index], target, size / image.sizes[index].max(), roll, rng)
        if size > 20:
            self.pool.obscure_face(tile, target, size, rng)
        if rng.random() < 0.16:  # among warm colors, standardization makes a gray face blue
            tile[:] = tile[..., 1:2].copy()
        if rng.random() < 0.4:
            cv2.convertScaleAbs(tile, tile, sample_log_uniform(rng, 0.35, 1.3), rng.uniform(0, 25))
        return _make_targets(image, warped)

    def _sample_face_size(self, tile_size: int, rng: Random) -> float:
        if tile_size > 0.7 * self.size and not (self.has_small_faces and rng.random() < 0.15):
            return sample_log_uniform(rng, max(self.min_face_size, self.max_face_size / 3.6), self.max_face_size)
        if tile_size < 40 or rng.random() < 0.45:
            max_size = 1.6 * self.min_face_size if rng.random() < 0.4 else 34
            return sample_log_uniform(rng, self.min_face_size, min(max_size, 0.7 * tile_size))
        return sample_log_uniform(rng, 30, min(1.25 * tile_size, 0.8 * self.size))


def _make_grid(pixels: ImageArray, tile_size: float, rng: Random) -> list[Tile]:
    def split_axis(length: int) -> list[int]:
        count = max(int(length / tile_size + rng.uniform(0, 0.7)), 1)
        return [0, *(round((i + rng.uniform(-0.25, 0.25)) * length / count) for i in range(1, count)), length]

    ys, xs = map(split_axis, pixels.shape[:2])
    return [(left, top, right, bottom) for left, right in pairwise(xs) for top, bottom in pairwise(ys)]


def _make_targets(image: TrainingImage, warped: WarpedFaces) -> FloatArray:
    visibility, sizes = warped.visible_fractions, (warped.boxes[:, 2:] - warped.boxes[:, :2]).max(1)
    is_positive = ~image.ignore & (visibility > MIN_POSITIVE_VISIBILITY) & (sizes > MIN_POSITIVE_SIZE)
    columns = warped.boxes, warped.visible_boxes, warped.landmarks.reshape(-1, 10), is_positive, image.is_pseudo_label
    return np.column_stack(columns).astype(np.float32)[visibility > MIN_IGNORED_VISIBILITY]
