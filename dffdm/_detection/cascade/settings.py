"""The settings in the file of a model of kind `cascade`. reference.py specifies their effect.

Each output of a graph is one feature level, with 5 or 15 channels for each anchor. Files of format 1 omit most
settings, so a changed default needs a migration.
"""

from dataclasses import dataclass, replace
from typing import Annotated

from dffdm._utils.settings import Fraction, Range

type Length = Annotated[float, Range(1, 4096)]
type Ratio = Annotated[float, Range(1, 8)]
type Ramp = Annotated[float, Range(0.001, 1)]
type Coefficient = Annotated[float, Range(-100, 100)]

PROPOSAL_GRAPH = "proposal"
# An anchor's channels: the score's logit, the center's offset, the log of the relative size, and landmark offsets.
LOGIT, CENTER, SIZE, LANDMARKS = 0, slice(1, 3), slice(3, 5), slice(5, 15)
BOX_CHANNELS, BOX_AND_LANDMARK_CHANNELS = LANDMARKS.start, LANDMARKS.stop
MAX_LOG_SIZE = 3.0
MIN_CANDIDATE_SCORE = 0.004  # nearly every anchor scores above a lower limit
MAX_CALIBRATED_SCORE = 0.9999  # keeps a logit finite; no score reaches a threshold of 1
MAX_SIZE_RATIO, FULL_RESOLUTION = 4.0, 64.0  # larger faces are no easier to classify


@dataclass(frozen=True)
class FeatureLevel:
    stride: Annotated[int, Range(1, 1024)]
    anchors: Annotated[tuple[tuple[Length, Length], ...], Range(1, 32)]  # width and height, in input pixels
    offset_scale: Fraction = 1 / 3  # the unit of an offset, relative to the anchor


type FeatureLevels = Annotated[tuple[FeatureLevel, ...], Range(1, 16)]


@dataclass(frozen=True)
class Calibration:
    """A logistic regression, which gives the probability that a candidate is a face."""

    network_weight: Coefficient  # of the logit of the network's score
    previous_weight: Coefficient  # of the logit of the candidate's score before this network
    size_weight: Coefficient  # of the log of its size over the smallest reported size, up to MAX_SIZE_RATIO
    resolution_weight: Coefficient  # of the log of its size in pixels over FULL_RESOLUTION, up to 1
    bias: Coefficient
    # Scores are clipped to this, which for a refinement stage is the first stage's `accept_score`. Of two certain
    # detections of one face, NMS then keeps the better proposal, and not a refined one on a part of the face.
    max_score: Fraction = MAX_CALIBRATED_SCORE


@dataclass(frozen=True)
class RefinementStage:
    """A network that rescores a square crop around each candidate that scores from `min_score` to `accept_score`."""

    graph: str
    levels: FeatureLevels
    input_size: Annotated[int, Range(16, 512)] = 72
    context: Ratio = 1.25  # the crop's size, relative to the candidate's longer side
    min_score: Fraction = 0.2
    accept_score: Fraction = 0.8
    max_candidates: Annotated[int, Range(1, 1024)] = 1024  # the best proposals, for each `input_area` of the pyramid
    calibration: Calibration | None = None  # without one, the two scores are averaged by `score_weight`
    # Proposals of large faces are more reliable. Above `large_face_ratio` times the smallest reported size,
    # `min_score` grows in proportion to the size, by at most `max_min_score_gain`.
    large_face_ratio: Ratio = 1
    max_min_score_gain: Ratio = 1
    match_iou: Fraction = 0.25  # above which a detection in the crop matches the candidate
    score_weight: Fraction = 0.7  # of the match, against the candidate
    box_weight: Fraction = 0.75
    # The weights ramp down to 0 over this distance from `accept_score`, so that a box does not jitter there.
    score_ramp: Ramp = 0.05
    box_ramp: Ramp = 0.1


@dataclass(frozen=True)
class NmsSettings:
    iou_threshold: Fraction = 0.3
    # In weighted NMS, a suppressed box above `vote_iou` moves the kept box, with a weight of score ** vote_power.
    vote_iou: Fraction = 0.5
    vote_power: Ratio = 3
    min_vote_score: Fraction = 0.1  # a raw score; boxes do not depend on a threshold above it
    containment_threshold: Fraction = 0.8  # of intersection over the smaller area
    outer_accept_score: Fraction = 0.7  # from which the outer box suppresses even a better inner one


@dataclass(frozen=True)
class PyramidSettings:
    input_area: Annotated[int, Range(1024, 1 << 22)]  # pixels of the base scale...
    max_short_side: Annotated[int, Range(32, 2048)]  # ...unless its short side would exceed this
    min_face_size: Annotated[float, Range(4, 64)]  # the proposal network's range, in input pixels
    max_face_size: Annotated[float, Range(64, 4096)]
    max_upscale: Ratio = 8
    size_tolerance: Ratio = 1.15  # faces this much below `min_face_size` need no finer scale
    max_base_growth: Ratio = 1  # the base scale grows by up to this if that saves a second scale
    scale_overlap: Ratio = 2  # the range of face sizes that adjacent scales both cover
    decode_oversampling: Ratio = 1.5  # a JPEG is decoded this much finer than the finest scale, for refinement


@dataclass(frozen=True)
class CascadeSettings:
    levels: FeatureLevels  # of the proposal network
    pyramid: PyramidSettings
    threshold: Fraction
    min_face: Annotated[float, Range(0.001, 1)]
    photo_threshold: Fraction | None = None  # finer scales give more false positives
    mask_threshold: Fraction | None = None  # in anonymization, masks a face in an image or starts a track
    weak_mask_threshold: Fraction | None = None  # and continues a track
    refine_landmarks: bool = False  # interpolate each landmark from the nearest cells of the first level
    calibration: Calibration | None = None  # of the proposal network
    refinement_stages: Annotated[tuple[RefinementStage, ...], Range(0, 8)] = ()
    nms: NmsSettings = NmsSettings()

    def scale_min_scores(self, factor: float) -> list[RefinementStage]:
        """The refinement stages, each with its `min_score` multiplied by `factor`."""
        return [replace(stage, min_score=factor * stage.min_score) for stage in self.refinement_stages]

    def get_min_proposal_score(self, threshold: float) -> float:
        """The limit on the proposal network's raw scores, which calibrated thresholds cannot be compared with."""
        stage_scores = (stage.min_score for stage in self.refinement_stages)
        limits = () if self.calibration else (threshold, *stage_scores)
        return max(min([self.nms.min_vote_score, *limits]), MIN_CANDIDATE_SCORE)
