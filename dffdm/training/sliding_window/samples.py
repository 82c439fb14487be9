"""The positives, random negatives and hard negatives of the HOG and SIFT trainer."""

import math
from collections.abc import Iterator, Sequence
from heapq import nlargest
from operator import itemgetter

import numpy as np
from PIL import Image, ImageOps
from tqdm import tqdm

from dffdm._detection.sliding_window.features import FeatureExtractor
from dffdm._detection.sliding_window.scanner import Scanner, gather_windows
from dffdm._geometry import boxes
from dffdm._native import suppression
from dffdm._utils.arrays import Array, FloatArray
from dffdm.training.sliding_window.training_set import CONTEXT, OBJECT_SIZE, Scene, crop_patch

BATCH_SIZE = 256  # patches that are stacked into one image for feature extraction
MIN_NEGATIVE_SIZE = 22  # pixels; upsampled scenes are smoother, and have their own false positives
MAX_NEGATIVE_IOU = 0.2


def extract_features(patches: Sequence[Array], extractor: FeatureExtractor, mirror: bool) -> Array:
    """One float16 sample for each patch, which is a window with its margin. `mirror` appends the flipped patches."""
    if mirror:
        patches = [*patches, *map(np.fliplr, patches)]
    offset = (extractor.margin - extractor.origin) // extractor.stride
    samples = np.empty((len(patches), math.prod(extractor.shape)), np.float16)
    for start in range(0, len(patches), BATCH_SIZE):
        batch = patches[start : start + BATCH_SIZE]
        features = np.concatenate([band for _, band in extractor.extract(np.concatenate(batch))])
        positions = offset + np.arange(len(batch))[:, None] * (len(batch[0]) // extractor.stride, 0)
        samples[start : start + BATCH_SIZE] = gather_windows(features, positions, extractor.shape)
    return samples


def crop_positives(objects: Array, extractor: FeatureExtractor, copy_count: int, seed: int) -> list[Array]:
    """Each object, then `copy_count` copies of it with a random shift, scale, rotation and blur."""
    rng, box = np.random.default_rng(seed), np.repeat((CONTEXT, CONTEXT + OBJECT_SIZE), 2)
    patches = list(map(Image.fromarray, objects))
    patches += [_jitter_patch(patch, rng) for patch in patches for _ in range(copy_count)]
    return [crop_patch(patch, box, extractor.window_size, extractor.margin) for patch in patches]


def _jitter_patch(patch: Image.Image, rng: np.random.Generator) -> Image.Image:
    angle, scale = rng.normal(0, 0.1), math.exp(rng.uniform(-0.06, 0.06))
    cos, sin, center = scale * math.cos(angle), scale * math.sin(angle), patch.width / 2
    x, y = center + rng.uniform(-1, 1, 2)
    matrix = cos, -sin, x - (cos - sin) * center, sin, cos, y - (sin + cos) * center
    patch = patch.transform(patch.size, Image.Transform.AFFINE, matrix, Image.Resampling.BICUBIC)
    size = round(patch.width * rng.uniform(0.55, 1))
    return patch.resize((size, size), Image.Resampling.BOX).resize(patch.size, Image.Resampling.BILINEAR)


def crop_random_negatives(
    scenes: Sequence[Scene], count: int, extractor: FeatureExtractor, aspect_ratio: float, seed: int
) -> Iterator[Array]:
    """About `count` patches, with the size distribution of a pyramid's windows."""
    rng = np.random.default_rng(seed)
    unit_size = np.array((math.sqrt(aspect_ratio), 1 / math.sqrt(aspect_ratio)))
    for scene in tqdm(scenes, "Cropping negatives", leave=False, disable=None):
        gray, objects = scene.load()
        scales = (1 - rng.random(math.ceil(count / len(scenes)))) ** -0.5
        sizes = np.minimum(MIN_NEGATIVE_SIZE * scales, min(gray.size / unit_size))[:, None] * unit_size
        corners = rng.random(sizes.shape) * (gray.size - sizes)
        windows = np.column_stack([corners, corners + sizes])
        for box in windows[_is_background(windows, objects)]:
            yield crop_patch(gray, box, extractor.window_size, extractor.margin)


def mine_hard_negatives(scanner: Scanner, scenes: Sequence[Scene], count: int, mirror: bool) -> FloatArray:
    """The `count` highest-scoring background windows that violate the margin."""
    scene_quota = count * 8 // len(scenes) + 8  # so that one textured scene cannot supply them all
    negatives: list[tuple[float, Array]] = []
    min_score = -1.0
    for scene in tqdm(scenes, "Mining", leave=False, disable=None):
        hardest = nlargest(scene_quota, _find_false_positives(scanner, scene, min_score, mirror), itemgetter(0))
        negatives += [(score, window.flatten()) for score, window in hardest]
        if len(negatives) > 2 * count:
            negatives = nlargest(count, negatives, itemgetter(0))
            min_score = negatives[-1][0]
    samples = [sample for _, sample in nlargest(count, negatives, itemgetter(0))]
    return np.array(samples, np.float32).reshape(-1, scanner.linear.weights.size)


def _find_false_positives(
    scanner: Scanner, scene: Scene, min_score: float, mirror: bool
) -> Iterator[tuple[float, Array]]:
    gray, objects = scene.load()
    if mirror:
        gray = ImageOps.mirror(gray)
        objects[:, ::2] = gray.width - objects[:, [2, 0]]
    height, width, _ = scanner.extractor.shape
    for band in scanner.extract_bands(gray, MIN_NEGATIVE_SIZE):
        scored, positions = scanner.scan(band, min_score)
        kept = suppression.apply_nms(scored, 0.5)
        kept = kept[_is_background(scored[kept, :4], objects)]
        for score, (row, column) in zip(scored[kept, 4].tolist(), positions[kept].tolist(), strict=True):
            yield score, band.features[row : row + height, column : column + width]


def _is_background(windows: Array, objects: Array) -> Array:
    return np.all(boxes.compute_iou(windows[:, None], objects) < MAX_NEGATIVE_IOU, 1)
