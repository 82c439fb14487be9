"""Trains the HOG and SIFT detectors."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import partial

import numpy as np

from dffdm._detection.sliding_window.features import FeatureExtractor, Hog, Sift
from dffdm._detection.sliding_window.pyramid import PyramidSettings, RbfSettings
from dffdm._detection.sliding_window.scanner import Scanner
from dffdm._detection.sliding_window.svm import LinearSvm, RbfSvm
from dffdm._utils.arrays import Array, FloatArray
from dffdm.errors import DataError
from dffdm.modelfile import Model
from dffdm.training.cache import Cache
from dffdm.training.sliding_window import samples, svm
from dffdm.training.sliding_window.training_set import TrainingSet

DEFAULT_C = {Hog: 0.02, Sift: 2.0}
TARGET_POSITIVE_COUNT, MAX_JITTER_COPIES = 6000, 50
MAX_SCENES_PER_ROUND = 1500
MINING_SCALE_STEP = 1.3
MIN_MINED_COUNT, EXTRA_MINED_FLOATS = 3500, 2_500_000  # in each round, so short samples are mined in larger numbers
DUAL_BATCH_SIZE = 1500
LINEAR_SCORE_OFFSET, RBF_SCORE_OFFSET = 0.7, 1.2  # about one false positive in five images
PREFILTER_MISS_RATE = 0.01


@dataclass(frozen=True)
class PyramidRecipe:
    extractor: FeatureExtractor
    c: float | None = None
    mining_rounds: int = 2
    kernel: str = "linear"  # or "rbf"
    gamma: float = 6.0
    negative_count: int = 10_000  # random negatives, before mirroring
    mirror: bool = True
    jitter: bool = True
    seed: int = 0


def train_pyramid(dataset: TrainingSet, recipe: PyramidRecipe, cache: Cache) -> Iterator[Model]:
    """Yield the model before mining, and after each round."""
    extractor, c = recipe.extractor, recipe.c or DEFAULT_C[type(recipe.extractor)]
    shard_count = math.ceil(len(dataset.scenes) / MAX_SCENES_PER_ROUND)

    def compute_positives() -> list[Array]:
        objects, aspect_ratio = dataset.load_objects()
        copy_count = min(round(TARGET_POSITIVE_COUNT / len(objects)), MAX_JITTER_COPIES) if recipe.jitter else 0
        patches = samples.crop_positives(objects, extractor, copy_count, recipe.seed)
        return [samples.extract_features(patches, extractor, recipe.mirror), np.array(aspect_ratio)]

    def compute_negatives() -> list[Array]:
        scenes = dataset.scenes[::shard_count]
        patches = list(
            samples.crop_random_negatives(scenes, recipe.negative_count, extractor, aspect_ratio, recipe.seed)
        )
        if not patches:
            raise DataError("the boxes leave no background; add images with more context, or with no box")
        return [samples.extract_features(patches, extractor, recipe.mirror)]

    def mine(linear: LinearSvm, rbf: RbfSvm | None, round_index: int) -> FloatArray:
        scanner = Scanner(extractor, MINING_SCALE_STEP, aspect_ratio, linear, rbf)
        scenes = dataset.scenes[(round_index + 1) % shard_count :: shard_count]
        count = MIN_MINED_COUNT + EXTRA_MINED_FLOATS // linear.weights.size
        return samples.mine_hard_negatives(scanner, scenes, count, recipe.mirror and round_index % 2 == 1)

    def build_model(linear: LinearSvm, rbf: RbfSvm | None = None) -> Model:
        tensors: dict[str, Array] = {"weights": linear.weights.reshape(extractor.shape)}
        if rbf:
            tensors |= {"support_vectors": rbf.support_vectors.astype(np.float16), "coefficients": rbf.coefficients}
        settings = PyramidSettings(
            linear.bias,
            hog=extractor if isinstance(extractor, Hog) else None,
            sift=extractor if isinstance(extractor, Sift) else None,
            rbf=RbfSettings(len(rbf.coefficients), recipe.gamma, rbf.bias) if rbf else None,
            aspect_ratio=aspect_ratio,
            score_offset=RBF_SCORE_OFFSET if rbf else LINEAR_SCORE_OFFSET,
        )
        return Model("pyramid", asdict(settings), {}, tensors, {"positives": len(positives), **asdict(recipe)})

    cache = cache.with_file_key([*dataset.crop_files, *(scene.file for scene in dataset.scenes)])
    cache = cache.with_annotation_key(dataset.annotations).with_key(extractor, recipe.mirror, recipe.seed)
    positives, stored_ratio = cache.with_key(recipe.jitter).get_or_compute("positives", compute_positives)
    aspect_ratio = float(stored_ratio)
    (negatives,) = cache.with_key(recipe.negative_count).get_or_compute("negatives", compute_negatives)
    positives, negatives = positives.astype(np.float32), negatives.astype(np.float32)

    batch_size = DUAL_BATCH_SIZE if positives.shape[1] > svm.MAX_PRIMAL_FEATURES else 0
    fit_linear, fit_rbf = partial(svm.fit_linear, c=c), partial(svm.fit_rbf, c=c, gamma=recipe.gamma)
    linear_svms = svm.train_with_mining(
        positives,
        negatives,
        fit_linear,
        lambda linear, index: mine(linear, None, index),
        recipe.mining_rounds,
        batch_size,
    )
    if recipe.kernel == "linear":
        return map(build_model, linear_svms)
    *_, prefilter = linear_svms
    prefilter.bias -= float(np.quantile(prefilter(positives), PREFILTER_MISS_RATE))
    rbf_svms = svm.train_with_mining(positives, negatives, fit_rbf, partial(mine, prefilter), recipe.mining_rounds)
    return map(partial(build_model, prefilter), rbf_svms)
