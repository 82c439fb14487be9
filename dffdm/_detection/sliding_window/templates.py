"""The AlexNet detector: one backbone pass, then a linear SVM template for each face size. It returns one face."""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from dffdm._detection.base import CompiledModel, Options, SlidingWindowPipeline
from dffdm._detection.sliding_window.svm import FiniteFloat, get_tensor
from dffdm._engine import isa
from dffdm._engine.backend import Backend
from dffdm._engine.devices import open_backend
from dffdm._engine.operations.activations import sigmoid
from dffdm._geometry import boxes
from dffdm._image import resampling
from dffdm._image.yuv import ImageView, YuvImage
from dffdm._native import suppression, windows
from dffdm._utils.aligned_arrays import copy_aligned
from dffdm._utils.arrays import FloatArray
from dffdm._utils.settings import Fraction, Range, parse_settings
from dffdm.errors import require
from dffdm.faces import Faces

STRIDE = 16  # pixels per cell of the feature map
INPUT_SHAPE = 640, 360  # height and width
INPUT_AREA = math.prod(INPUT_SHAPE)  # every image is resized to this area


@dataclass(frozen=True)
class Template:
    """Its size is in cells, and its logit is `gain * dot product + bias`."""

    height: Annotated[int, Range(1, 64)]
    width: Annotated[int, Range(1, 64)]
    gain: FiniteFloat
    bias: FiniteFloat


@dataclass(frozen=True)
class TemplateSettings:
    templates: Annotated[tuple[Template, ...], Range(1, 1024)]
    threshold: Fraction


@dataclass(frozen=True)
class TemplateOptions(Options):
    """Two-stage NMS, by score and then by size. Margins are logits."""

    overlap: Fraction = 0.4  # the IoU threshold of the first stage
    score_margin: Annotated[float, Range(0, 100)] = 1.0  # how much higher a box must score to suppress another
    inside: Fraction = 0.8  # the containment threshold of the second stage
    size_margin: Annotated[float, Range(0, 100)] = 0.25  # how much lower the containing box may score
    blend: bool = True  # box voting


class CompiledTemplates(CompiledModel):
    options_type = TemplateOptions

    def _compile(self) -> None:
        self.settings = parse_settings(TemplateSettings, self.model.settings)
        backbone = self.model.get_graph("trunk")
        *map_shape, channels = backbone.infer_shapes(*INPUT_SHAPE)[backbone.outputs[0]]
        require(
            backbone.input_channels == 3 and map_shape == [math.ceil(size / STRIDE) for size in INPUT_SHAPE],
            f"its backbone must take RGB and have a stride of {STRIDE}",
        )
        require(channels % windows.CHANNEL_MULTIPLE == 0, "its backbone must output a multiple of 16 channels")
        table = np.array([(t.height, t.width, t.gain, t.bias) for t in self.settings.templates], np.float32)
        self.sizes, self.gains, self.biases = table[:, :2].astype(np.int32), table[:, 2], table[:, 3]
        self.weights = copy_aligned(get_tensor(self.model, "weights", int(self.sizes.prod(1).sum()), channels))
        self.long_sides, self.isa_index = self.sizes.max(1), isa.get_isa_index()
        self.backend = open_backend(backbone, self.device, self.thread_pool, INPUT_SHAPE)

    def create_pipeline(self, options: TemplateOptions) -> TemplatePipeline:
        min_face = float(self.long_sides.min() * STRIDE / math.sqrt(INPUT_AREA))
        return TemplatePipeline(self, options, self.settings.threshold, min_face)


class TemplatePipeline(SlidingWindowPipeline[CompiledTemplates, TemplateOptions]):
    backend: Backend

    def compute_decode_scale(self, width: int, height: int) -> float:
        return math.sqrt(INPUT_AREA / (width * height))

    def detect(self, pixels: ImageView) -> Faces:
        height, width = pixels.shape[:2]
        size = self.compute_input_size(width, height)
        if min(size) <= (self.compiled.sizes.min() - 1) * STRIDE:  # no template fits
            return Faces.from_scored_boxes(np.empty((0, 5), np.float32), width, height)
        scored = self.select_faces(self.find_candidates(self.extract_features(pixels)))
        scored[:, :4] = boxes.clip_boxes(scored[:, :4], *size) * ((width / size[0], height / size[1]) * 2)
        return Faces.from_scored_boxes(scored, width, height)

    def extract_features(self, pixels: ImageView) -> FloatArray:
        width, height = self.compute_input_size(*pixels.shape[1::-1])
        if isinstance(pixels, YuvImage) or pixels.shape[:2] != (height, width):
            pixels = resampling.resize(pixels, width, height)
        return self.backend.run_pixels(pixels, *resampling.compute_standardization(pixels))[0]

    def find_candidates(self, features: FloatArray) -> FloatArray:
        """The best box of each template that fits, in input pixels, with its logit."""
        compiled = self.compiled
        scored = windows.find_best_windows(copy_aligned(features), compiled.weights, compiled.sizes, compiled.isa_index)
        is_valid = np.isfinite(scored[:, 4]) & (compiled.long_sides >= self.min_face * min(features.shape[:2]))
        scored = scored[is_valid]
        scored[:, :4] *= STRIDE
        scored[:, 4] = scored[:, 4] * compiled.gains[is_valid] + compiled.biases[is_valid]
        return scored

    def select_faces(self, candidates: FloatArray) -> FloatArray:
        scored = select_best_box(candidates, self.options)
        return scored[scored[:, 4] >= self.threshold]


def select_best_box(candidates: FloatArray, options: TemplateOptions) -> FloatArray:
    """Return at most one row, with its logit converted to a probability."""
    kept = suppression.apply_two_stage_nms(
        candidates, options.overlap, options.score_margin, options.inside, options.size_margin
    )
    best = kept[:1]
    if options.blend and len(best):
        voters = candidates[boxes.compute_iou(candidates, best) >= options.overlap]
        weights = np.exp(voters[:, 4] - voters[:, 4].max())
        best[0, :4] = np.rint(weights @ voters[:, :4] / weights.sum())  # rounding hides differences between devices
    best[:, 4] = sigmoid(best[:, 4])
    return best
