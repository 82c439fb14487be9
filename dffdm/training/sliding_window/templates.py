"""Trains the AlexNet detector: render frames, cache their features, fit each SVM template, and calibrate."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from random import Random

import numpy as np
from sklearn.linear_model import LogisticRegression
from tqdm import tqdm

from dffdm._detection.sliding_window.templates import (
    INPUT_SHAPE,
    STRIDE,
    Template,
    TemplateOptions,
    TemplateSettings,
    select_best_box,
)
from dffdm._engine import isa
from dffdm._engine.backend import Backend
from dffdm._engine.devices import open_backend
from dffdm._engine.graph import Graph
from dffdm._engine.operations import Conv
from dffdm._geometry import boxes
from dffdm._image import resampling
from dffdm._native import windows
from dffdm._utils.aligned_arrays import copy_aligned
from dffdm._utils.arrays import Array
from dffdm.datasets import LabelledPicture
from dffdm.errors import DataError, require
from dffdm.evaluation import front_camera
from dffdm.modelfile import Model
from dffdm.training.cache import Cache
from dffdm.training.frames import FrameRenderer
from dffdm.training.images import load_images
from dffdm.training.sliding_window import backbones
from dffdm.training.sliding_window.template_svm import Frames, SvmRecipe, train_template

PAPER_SIZES = [(height, width) for height in range(9, 24, 2) for width in range(8, 21, 2)]
# A truncated face can be too thin to reach an IoU of 0.5 with any of the paper's sizes.
EDGE_SIZES = [
    *((height, width) for width, max_height in ((4, 15), (6, 21)) for height in range(9, max_height + 1, 2)),
    *((height, width) for height, max_width in ((5, 12), (7, 18)) for width in range(6, max_width + 1, 2)),
]
MAX_FEATURE_BYTES = 3 << 30
FRAMES_PER_FACE, MIN_FRAMES, MAX_FRAMES = 30, 1500, 16000
CHUNK_SIZE = 100  # frames in a cache entry
HOLDOUT_PERIOD = 7  # one image and one frame in this many are for calibration
MIN_IMAGES_FOR_HOLDOUT = 50  # with a face


@dataclass(frozen=True)
class TemplateRecipe:
    svm: SvmRecipe
    frame_count: int | None
    channels: int  # of the PCA projection of conv5; 0 disables it
    edge_windows: bool
    seed: int


def train_templates(
    annotations: Sequence[LabelledPicture],
    backbone: Graph,
    recipe: TemplateRecipe,
    cache: Cache,
    device: str,
    threads: int,
) -> Model:
    face_count = sum(len(image.faces) for image in annotations)
    if not face_count:
        raise DataError("the dataset has no faces")
    channels = backbone.channels[-1]
    require(recipe.channels <= channels, f"--channels is {recipe.channels}, but the backbone has only {channels}")
    require((recipe.channels or channels) % windows.CHANNEL_MULTIPLE == 0, "--channels must be a multiple of 16")
    parameters = (array for op in backbone.operations if isinstance(op, Conv) for array in (op.weight, op.bias))
    cache = cache.with_annotation_key(annotations).with_key(*parameters, recipe.channels, recipe.seed)
    get_renderers = functools.cache(partial(_create_renderers, annotations, recipe.seed))  # unused if all is cached

    def render_chunk(backend: Backend, is_holdout: bool, chunk_index: int) -> Iterator[Array]:
        """Yield each frame's feature map and then its box, as one flat sequence for the cache."""
        for index in range(chunk_index * CHUNK_SIZE, (chunk_index + 1) * CHUNK_SIZE):
            frame, box = get_renderers()[is_holdout].render(Random(f"{recipe.seed} {is_holdout} {index}"))
            features = backend.run_pixels(frame, *resampling.compute_standardization(frame))[0]
            yield from (features.clip(-6e4, 6e4).astype(np.float16), box)

    def fit_projection() -> Sequence[Array]:
        backend = open_backend(backbone, device, threads, INPUT_SHAPE)
        feature_maps = [*render_chunk(backend, False, 0), *render_chunk(backend, False, 1)][::2]
        cells = np.concatenate([features.reshape(-1, channels)[::3] for features in feature_maps], dtype=np.float32)
        return backbones.fit_pca(cells, recipe.channels)

    def load_frames(is_holdout: bool, chunk_count: int) -> Frames:
        feature_maps: list[Array] = []
        face_boxes = []
        for index in tqdm(range(chunk_count), "Rendering frames", unit_scale=CHUNK_SIZE, disable=None):
            arrays = cache.get_or_compute(
                f"chunk-{is_holdout}-{index}", partial(render_chunk, backend, is_holdout, index)
            )
            feature_maps += map(copy_aligned, arrays[::2])
            face_boxes += arrays[1::2]
        return Frames(feature_maps, np.array(face_boxes) / STRIDE)

    if recipe.channels:
        backbone = backbones.append_projection(backbone, *cache.get_or_compute("projection", fit_projection))
    backend = open_backend(backbone, device, threads, INPUT_SHAPE)
    frame_count = recipe.frame_count or min(max(FRAMES_PER_FACE * face_count, MIN_FRAMES), MAX_FRAMES)
    frame_bytes = 4 * math.prod(backbone.infer_shapes(*INPUT_SHAPE)[-1])
    chunk_count = max(min(frame_count, MAX_FEATURE_BYTES // frame_bytes) // CHUNK_SIZE, 2)
    holdout_count = max(chunk_count // HOLDOUT_PERIOD, 1)
    frames, holdout = load_frames(False, chunk_count - holdout_count), load_frames(True, holdout_count)

    templates = []
    sizes = PAPER_SIZES + EDGE_SIZES if recipe.edge_windows else PAPER_SIZES
    for height, width in tqdm(sizes, "Training templates", disable=None):
        train = partial(train_template, frames, height, width, recipe.svm)
        templates += cache.with_key(chunk_count, recipe.svm, height, width).get_or_compute("template", train)
    if not templates:
        raise DataError("no template size has enough positives; raise --frames or lower --least-positives")
    settings, weights, metrics = _calibrate(templates, holdout)
    training = asdict(recipe) | {
        "images": len(annotations),
        "frame_count": chunk_count * CHUNK_SIZE,
        "holdout": metrics,
    }
    return Model("svm_templates", asdict(settings), {"trunk": backbone}, {"weights": weights}, training)


def _create_renderers(annotations: Sequence[LabelledPicture], seed: int) -> tuple[FrameRenderer, FrameRenderer]:
    """One for training and one for calibration, from disjoint images if there are enough."""
    images = load_images(annotations)
    Random(seed).shuffle(images)
    images.sort(key=lambda image: bool(image.ignore.all()))  # stratifies the split by the presence of a face
    holdout = images
    if sum(not image.ignore.all() for image in images) >= MIN_IMAGES_FOR_HOLDOUT:
        holdout = images[::HOLDOUT_PERIOD]
        del images[::HOLDOUT_PERIOD]
    return FrameRenderer(images), FrameRenderer(holdout)


def _calibrate(templates: list[Array], frames: Frames) -> tuple[TemplateSettings, Array, dict[str, float]]:
    """Equalize the templates' false-positive rates, then apply Platt scaling to each frame's best score."""
    sizes = np.array([template.shape[:2] for template in templates], np.int32)
    gains = np.array([abs(template).max() + 1e-30 for template in templates])  # normalizes the weights for float16
    cells = [template.reshape(-1, template.shape[2]) / gain for template, gain in zip(templates, gains, strict=True)]
    weights = np.concatenate(cells, dtype=np.float16)
    aligned, isa_index = copy_aligned(weights), isa.get_isa_index()
    candidates = np.array([windows.find_best_windows(x, aligned, sizes, isa_index) for x in frames.feature_maps])
    candidates[..., :4] *= STRIDE
    ground_truth = frames.boxes * STRIDE
    scores = candidates[..., 4] * gains
    offsets = np.quantile(scores[~ground_truth.any(1)], 0.95, axis=0)
    scores -= offsets

    is_correct = boxes.compute_iou(candidates[np.arange(len(scores)), scores.argmax(1)], ground_truth) > 0.5
    if is_correct.all() or not is_correct.any():
        raise DataError("the templates detect no face in the held-out frames; check the labels and the backbone")
    platt = LogisticRegression(alpha=0.1).fit(scores.max(1)[:, None], is_correct)
    slope, intercept = max(platt.coef_.item(), 1), platt.intercept_.item()
    candidates[..., 4] = slope * scores + intercept
    result = front_camera(np.concatenate([select_best_box(x, TemplateOptions()) for x in candidates]), ground_truth)
    gains, biases = slope * gains, intercept - slope * offsets
    calibrated = map(Template, *sizes.T.tolist(), gains.tolist(), biases.tolist(), strict=True)
    metrics = {name: round(getattr(result, name), 4) for name in ("f1", "accuracy", "recall95", "iou")}
    return TemplateSettings(tuple(calibrated), round(min(result.threshold, 1), 2)), weights, metrics
