"""Runs the cascade: one cached plan for each image size and options, and one native call for each image."""

import math
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from dffdm._detection.base import CompiledModel, Options, Pipeline
from dffdm._detection.cascade.planning import PlanOptions, create_plan, has_landmarks
from dffdm._detection.cascade.pyramid import compute_pyramid_scales
from dffdm._detection.cascade.settings import PROPOSAL_GRAPH, CascadeSettings
from dffdm._detection.landmarks.estimator import LandmarkEstimator
from dffdm._engine import isa
from dffdm._engine.devices import open_backend
from dffdm._image.yuv import ImageView, rotate_90
from dffdm._native import cascade, suppression
from dffdm._utils.arrays import Array
from dffdm._utils.settings import Fraction, parse_settings
from dffdm.faces import Faces

PLAN_CACHE_SIZE = 64
SATURATED_SCORE = 0.97  # above it, a score does not indicate which rotation is upright
MAX_FACES = 2**31 - 1


@dataclass(frozen=True)
class CascadeOptions(Options):
    rotations: bool = False  # also detect in the image rotated by 90, 180 and 270 degrees
    min_score_scale: Fraction = 1  # of each refinement stage's `min_score`; lower finds fainter faces, more slowly


class CompiledCascade(CompiledModel):
    options_type = CascadeOptions

    def _compile(self) -> None:
        self.settings = settings = parse_settings(CascadeSettings, self.model.settings)
        networks = [(PROPOSAL_GRAPH, settings.levels, math.isqrt(settings.pyramid.input_area))]
        networks += [(stage.graph, stage.levels, stage.input_size) for stage in settings.refinement_stages]
        landmark_flags = [has_landmarks(self.model.get_graph(name), levels) for name, levels, _ in networks]
        backends = {
            name: open_backend(self.model.graphs[name], self.device, self.thread_pool, (size, size))
            for name, _, size in networks
        }
        self.backend, self.has_landmarks = backends[PROPOSAL_GRAPH], landmark_flags[0]
        # Neither function refers to self, so the threads end as soon as the last detector is dropped.
        self.create_plan = planner = partial(create_plan, settings, backends)
        isa_index = isa.get_isa_index()
        self.get_cascade = lru_cache(PLAN_CACHE_SIZE)(lambda *key: cascade.Cascade(planner(*key), isa_index))

    def create_pipeline(self, options: CascadeOptions) -> CascadePipeline:
        return CascadePipeline(self, options)


class CascadePipeline(Pipeline[CompiledCascade, CascadeOptions]):
    def __init__(self, compiled: CompiledCascade, options: CascadeOptions) -> None:
        settings = compiled.settings
        threshold = settings.photo_threshold if options.photo and settings.photo_threshold else settings.threshold
        super().__init__(compiled, options, threshold, settings.min_face)
        max_faces = min(options.max_faces or MAX_FACES, MAX_FACES)
        self.plan_options = PlanOptions(
            self.threshold, self.min_face, max_faces, options.suppress_contained, options.min_score_scale
        )

    def detect(self, pixels: ImageView) -> Faces:
        if not self.options.rotations:
            return self._detect_upright(pixels)
        height, width = pixels.shape[:2]
        parts, ranks = [], []
        for quarter_turns in range(4):
            faces = self._detect_upright(rotate_90(pixels, quarter_turns))
            faces.fields["turns"] = np.full(len(faces), 90 * quarter_turns)
            ranks.append(_rank_by_uprightness(faces))
            parts.append(faces.transform(partial(map_rotated_points, quarter_turns, width, height), width, height))
        faces, nms = Faces.concatenate(parts), self.compiled.settings.nms
        containment_threshold = nms.containment_threshold if self.options.suppress_contained else 1
        kept = suppression.apply_nms(
            np.column_stack([faces.unclipped_boxes, np.concatenate(ranks)]),
            nms.iou_threshold,
            containment_threshold,
            nms.outer_accept_score,
        )
        best_first = kept[np.argsort(-faces.scores[kept], kind="stable")]
        return faces[best_first[: self.plan_options.max_faces]]

    def detect_with_details(self, pixels: ImageView, estimator: LandmarkEstimator) -> Faces:
        if self.options.rotations:
            return super().detect_with_details(pixels, estimator)
        return self._detect_upright(pixels, estimator.native)

    def _detect_upright(self, pixels: ImageView, estimator: cascade.LandmarkEstimator | None = None) -> Faces:
        height, width, _ = pixels.shape
        native = self.compiled.get_cascade(self.plan_options, width, height)
        return Faces(native.detect(pixels, estimator), width, height)

    def compute_input_size(self, width: int, height: int) -> tuple[int, int]:
        finest = compute_pyramid_scales(self.compiled.settings, self.min_face, width, height)[-1]
        return int(finest.width), int(finest.height)

    def compute_decode_scale(self, width: int, height: int) -> float:
        settings = self.compiled.settings
        oversampling = settings.pyramid.decode_oversampling if settings.refinement_stages else 1
        return self.compute_input_size(width, height)[0] / width * oversampling


def _rank_by_uprightness(faces: Faces) -> Array:
    """The scores, but with saturated ones ordered by roll: the most upright view has the best landmarks."""
    if faces.landmarks is None:
        return faces.scores
    eyes_to_mouth = faces.landmarks[:, 3:].sum(1) - faces.landmarks[:, :2].sum(1)
    roll = np.arctan2(*eyes_to_mouth.T)
    return np.where(faces.scores < SATURATED_SCORE, faces.scores, 1 + np.cos(roll) / 100)


def map_rotated_points(quarter_turns: int, width: int, height: int, points: Array) -> Array:
    """Map points of `np.rot90(image, quarter_turns)` to the image."""
    x, y = points.T
    return np.stack([(x, y), (width - y, x), (width - x, height - y), (y, height - x)][quarter_turns], 1)
