"""The HOG and SIFT detectors: one SVM template, evaluated at every position of an image pyramid."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Annotated

import numpy as np

from dffdm._detection.base import CompiledModel, Options, SlidingWindowPipeline
from dffdm._detection.sliding_window.features import Hog, Sift
from dffdm._detection.sliding_window.scanner import Band, Scanner, select_top, to_gray
from dffdm._detection.sliding_window.svm import FiniteFloat, LinearSvm, RbfSvm, get_tensor
from dffdm._engine.operations.activations import sigmoid
from dffdm._geometry import boxes
from dffdm._image.yuv import ImageView
from dffdm._native import suppression
from dffdm._utils.arrays import FloatArray
from dffdm._utils.parallel import map_ordered
from dffdm._utils.settings import Fraction, Range, parse_settings
from dffdm.errors import DeviceError, require
from dffdm.faces import Faces

LOGIT_SCALE = 1.5  # per unit of SVM score; small, so that a low threshold admits weak faces
MIN_SVM_SCORE = -1.3
TEMPERATURE = 0.4  # of the log-sum-exp over the windows on one face
VOTE_IOU, VOTE_POWER = 0.5, 3
REFERENCE_DENSITY = 500
MAX_CANDIDATES = 20_000  # NMS is quadratic

type ScaleStep = Annotated[float, Range(1.02, 4)]  # the size ratio of consecutive pyramid levels


@dataclass(frozen=True)
class RbfSettings:
    support_vector_count: Annotated[int, Range(1, 100_000)]
    gamma: Annotated[float, Range(0, 1000)]
    bias: FiniteFloat


@dataclass(frozen=True)
class PyramidSettings:
    bias: FiniteFloat
    hog: Hog | None = None
    sift: Sift | None = None
    rbf: RbfSettings | None = None
    aspect_ratio: Annotated[float, Range(0.1, 10)] = 1.0  # width / height of the boxes
    score_offset: FiniteFloat = 0  # the pooled SVM score that is reported as 0.5
    scale_step: ScaleStep = 1.1
    threshold: Fraction = 0.5
    min_face: Annotated[float, Range(0.001, 1)] = 0.1


@dataclass(frozen=True)
class PyramidOptions(Options):
    scale_step: ScaleStep | None = None
    step: Annotated[int, Range(1, Sift.window_size)] | None = None  # the stride of SIFT windows, in pixels
    overlap: Fraction = 0.3  # the IoU threshold of NMS
    nested: Fraction = 0.7  # the containment threshold of NMS


class CompiledPyramid(CompiledModel):
    options_type = PyramidOptions
    rbf: RbfSvm | None = None

    def _compile(self) -> None:
        if str(self.device).strip().lower() not in ("auto", "cpu"):
            raise DeviceError(f"HOG and SIFT models run only on the CPU, not on {self.device!r}; use auto or cpu")
        self.settings = settings = parse_settings(PyramidSettings, self.model.settings)
        require(bool(settings.hog) != bool(settings.sift), "its settings must have exactly one of hog and sift")
        require(not settings.hog or Hog.window_size % settings.hog.cell_size == 0, "hog.cell_size must divide 36")
        shape = (settings.hog or Sift).shape
        self.linear = LinearSvm(get_tensor(self.model, "weights", *shape), settings.bias)
        if rbf := settings.rbf:
            support_vectors = get_tensor(self.model, "support_vectors", rbf.support_vector_count, math.prod(shape))
            coefficients = get_tensor(self.model, "coefficients", rbf.support_vector_count)
            self.rbf = RbfSvm(support_vectors, coefficients, rbf.gamma, rbf.bias)

    def create_pipeline(self, options: PyramidOptions) -> PyramidPipeline:
        return PyramidPipeline(self, options)


class PyramidPipeline(SlidingWindowPipeline[CompiledPyramid, PyramidOptions]):
    def __init__(self, compiled: CompiledPyramid, options: PyramidOptions) -> None:
        settings = compiled.settings
        super().__init__(compiled, options, settings.threshold, settings.min_face)
        extractor = settings.hog or (Sift(options.step) if options.step else settings.sift)
        assert extractor
        if options.step not in (None, extractor.stride):
            raise ValueError(f"step is for SIFT; this model's stride is its HOG cell of {extractor.stride} pixels")
        scale_step = options.scale_step or settings.scale_step
        self._scanner = Scanner(extractor, scale_step, settings.aspect_ratio, compiled.linear, compiled.rbf)
        # A denser scan puts more windows on each face, which must not raise its score.
        density = (extractor.window_size / extractor.stride) ** 2 / math.log(scale_step)
        self._score_offset = settings.score_offset + TEMPERATURE * math.log(max(density / REFERENCE_DENSITY, 0.1))

    def compute_decode_scale(self, width: int, height: int) -> float:
        scale = self._scanner.compute_max_scale(width, height, self.min_face * min(width, height))
        return scale * self._scanner.stretch.max()

    def detect(self, pixels: ImageView) -> Faces:
        height, width = pixels.shape[:2]
        scored = self.select_faces(self.find_candidates(self._extract_bands(pixels)))
        scored[:, :4] = boxes.clip_boxes(scored[:, :4], width, height)
        return Faces.from_scored_boxes(scored, width, height)

    def extract_features(self, pixels: ImageView) -> list[Band]:
        return list(self._extract_bands(pixels))

    def find_candidates(self, features: Iterable[Band]) -> FloatArray:
        scored = np.empty((0, 5), np.float32)
        scan = partial(self._scanner.scan, min_score=MIN_SVM_SCORE)
        for band_scored, _ in map_ordered(scan, features, self.compiled.thread_pool.threads):
            scored = np.concatenate([scored, band_scored])
            if len(scored) > MAX_CANDIDATES:
                scored = scored[select_top(scored[:, 4], MAX_CANDIDATES)]
        return scored

    def select_faces(self, candidates: FloatArray) -> FloatArray:
        """Weighted NMS that pools the scores: many windows respond to a face, and few to a false positive."""
        options, temperature = self.options, VOTE_POWER * TEMPERATURE
        scored = candidates.copy()
        scored[:, 4] = np.exp(scored[:, 4].clip(max=30) / temperature)
        scored = suppression.apply_weighted_nms(scored, options.overlap, VOTE_IOU, VOTE_POWER)
        scored[:, 4] = sigmoid(LOGIT_SCALE * (temperature * np.log(scored[:, 4]) - self._score_offset))
        scored = scored[scored[:, 4] >= self.threshold]
        return scored[suppression.apply_nms(scored, 1, options.nested if options.suppress_contained else 1)]

    def _extract_bands(self, pixels: ImageView) -> Iterator[Band]:
        return self._scanner.extract_bands(to_gray(pixels), self.min_face * min(pixels.shape[:2]))
