"""The passes of the cascade for one image size. The native cascade and the reference both execute this plan."""

from dataclasses import replace
from typing import NamedTuple

from dffdm._detection.cascade.pyramid import compute_min_size, compute_pyramid_scales, count_base_areas
from dffdm._detection.cascade.settings import (
    BOX_AND_LANDMARK_CHANNELS,
    BOX_CHANNELS,
    PROPOSAL_GRAPH,
    Calibration,
    CascadeSettings,
    FeatureLevels,
    NmsSettings,
    RefinementStage,
)
from dffdm._detection.cascade.tiles import split_into_tiles
from dffdm._engine.backend import Backend
from dffdm._engine.devices import get_native_network
from dffdm._engine.graph import Graph
from dffdm._image.resampling import Region
from dffdm._native import engine
from dffdm.errors import require


class DetectionNetwork(NamedTuple):
    """A network at one input size, and how to decode its outputs."""

    backend: engine.Plan | Backend
    width: int
    height: int
    levels: FeatureLevels
    has_landmarks: bool
    refine_landmarks: bool = False


class ProposalPass(NamedTuple):
    """One tile of one pyramid scale."""

    network: DetectionNetwork
    region: Region
    valid_region: Region  # it reports the faces whose center is here...
    min_size: float  # ...and whose longer side is in this range
    max_size: float


class RefinementPass(NamedTuple):
    network: DetectionNetwork
    stage: RefinementStage
    max_candidates: int


class PlanOptions(NamedTuple):
    """The options that a plan depends on, with the model's defaults applied."""

    threshold: float
    min_face: float
    max_faces: int
    suppress_contained: bool
    min_score_scale: float


class CascadePlan(NamedTuple):
    width: int
    height: int
    proposal_passes: list[ProposalPass]
    refinement_passes: list[RefinementPass]
    calibration: Calibration | None
    nms: NmsSettings
    min_proposal_score: float
    threshold: float
    min_size: float
    max_faces: int


def create_plan(
    settings: CascadeSettings, backends: dict[str, Backend], options: PlanOptions, width: int, height: int
) -> CascadePlan:
    def prepare_network(name: str, levels: FeatureLevels, input_width: int, input_height: int) -> DetectionNetwork:
        native = get_native_network(backends[name], input_height, input_width)
        return DetectionNetwork(native, input_width, input_height, levels, has_landmarks(backends[name].graph, levels))

    scales = compute_pyramid_scales(settings, options.min_face, width, height)
    proposal_passes = []
    for scale in scales:
        for x, y in split_into_tiles(scale, width, height, settings.pyramid.max_face_size):
            network = prepare_network(PROPOSAL_GRAPH, settings.levels, x.length, y.length)
            network = network._replace(refine_landmarks=settings.refine_landmarks)
            region = Region(x.start, y.start, x.stop, y.stop)
            valid_region = Region(x.valid_start, y.valid_start, x.valid_stop, y.valid_stop)
            proposal_passes.append(ProposalPass(network, region, valid_region, scale.min_size, scale.max_size))
    refinement_passes = [
        RefinementPass(
            prepare_network(stage.graph, stage.levels, stage.input_size, stage.input_size),
            stage,
            stage.max_candidates * int(count_base_areas(settings, scales)),
        )
        for stage in settings.scale_min_scores(options.min_score_scale)
    ]
    return CascadePlan(
        width,
        height,
        proposal_passes,
        refinement_passes,
        calibration=settings.calibration,
        nms=settings.nms if options.suppress_contained else replace(settings.nms, containment_threshold=1),
        min_proposal_score=settings.get_min_proposal_score(options.threshold),
        threshold=options.threshold,
        min_size=compute_min_size(options.min_face, width, height),
        max_faces=options.max_faces,
    )


def has_landmarks(graph: Graph, levels: FeatureLevels) -> bool:
    """Raises ModelError unless the graph's outputs match `levels`."""
    require(graph.input_channels == 3, "each graph must take 3 channels")
    require(len(graph.outputs) == len(levels), "each graph must have one output for each feature level")
    channels = {
        graph.channels[output] / len(level.anchors) for output, level in zip(graph.outputs, levels, strict=True)
    }
    require(channels in ({BOX_CHANNELS}, {BOX_AND_LANDMARK_CHANNELS}), "each anchor must have 5 or 15 channels")
    return BOX_AND_LANDMARK_CHANNELS in channels
