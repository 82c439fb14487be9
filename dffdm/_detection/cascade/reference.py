"""The cascade in plain NumPy: the specification that the native, ONNX and PyTorch versions are tested against."""

from dataclasses import astuple, dataclass, replace

import numpy as np

from dffdm._detection.cascade import settings
from dffdm._detection.cascade.planning import CascadePlan, DetectionNetwork
from dffdm._detection.cascade.settings import Calibration, FeatureLevel, NmsSettings, RefinementStage
from dffdm._geometry import boxes
from dffdm._image import resampling
from dffdm._image.resampling import Region
from dffdm._image.yuv import ImageView
from dffdm._utils.arrays import Array


@dataclass(eq=False)
class Candidate:
    box: Array
    score: float
    landmarks: Array  # (5, 2), or (0, 2) if there are none

    @property
    def center(self) -> Array:
        return (self.box[:2] + self.box[2:]) / 2

    @property
    def size(self) -> float:
        return (self.box[2:] - self.box[:2]).max()


@dataclass
class ReferenceCascade:
    plan: CascadePlan

    def detect(self, pixels: ImageView) -> list[Candidate]:
        return self.suppress(self.refine(pixels, self.propose(pixels)))

    def propose(self, pixels: ImageView) -> list[Candidate]:
        candidates = []
        for network, region, valid_region, min_size, max_size in self.plan.proposal_passes:
            for face in run_network(network, pixels, region, self.plan.min_proposal_score):
                inside = (face.center >= valid_region[:2]).all() and (face.center <= valid_region[2:]).all()
                if inside and min_size <= face.size <= max_size:
                    candidates.append(face)
        candidates = list(filter(self._is_reportable, apply_weighted_nms(candidates, self.plan.nms)))
        if self.plan.calibration:
            for face in candidates:
                face.score = calibrate_score(self.plan.calibration, face.score, 0.5, face.size, self.plan.min_size)
        return candidates

    def refine(self, pixels: ImageView, candidates: list[Candidate]) -> list[Candidate]:
        for network, stage, max_candidates in self.plan.refinement_passes:
            uncertain = [face for face in candidates if self._is_uncertain(face, stage)]
            for face in uncertain[:max_candidates]:
                self._refine_face(face, network, stage, pixels)
        return candidates

    def suppress(self, candidates: list[Candidate]) -> list[Candidate]:
        """Apply the threshold, greedy NMS and containment NMS."""
        nms = self.plan.nms
        accepted = [face for face in candidates if face.score >= self.plan.threshold and self._is_reportable(face)]
        remaining = [cluster[0] for cluster in _cluster_by_iou(accepted, nms.iou_threshold)]
        faces = []
        while remaining:
            better = remaining.pop(0)
            for worse in remaining.copy():
                areas = boxes.compute_area(better.box), boxes.compute_area(worse.box)
                if boxes.compute_intersection(better.box, worse.box) > nms.containment_threshold * min(areas):
                    if areas[1] > areas[0] and worse.score >= nms.outer_accept_score:
                        break
                    remaining.remove(worse)
            else:
                faces.append(better)
        return faces[: self.plan.max_faces]

    def _is_reportable(self, face: Candidate) -> bool:
        visible = (face.box[2:] > 1).all() and (face.box[:2] < (self.plan.width - 1, self.plan.height - 1)).all()
        return bool(visible and face.size >= self.plan.min_size)

    def _is_uncertain(self, face: Candidate, stage: RefinementStage) -> bool:
        gain = np.clip(face.size / (stage.large_face_ratio * self.plan.min_size), 1, stage.max_min_score_gain)
        return stage.min_score * gain <= face.score < stage.accept_score

    def _refine_face(
        self, face: Candidate, network: DetectionNetwork, stage: RefinementStage, pixels: ImageView
    ) -> None:
        # In float32, as the native code is: one ULP of the crop's position can change a pixel, and so the output.
        rounded = replace(face, box=face.box.astype(np.float32))
        center, radius = rounded.center.astype(float), max(rounded.size * np.float32(stage.context) / 2, 1)
        crop = Region(*center - radius, *center + radius)
        detections = apply_weighted_nms(run_network(network, pixels, crop, settings.MIN_CANDIDATE_SCORE), self.plan.nms)
        match = next((other for other in detections if boxes.compute_iou(other.box, face.box) > stage.match_iou), None)
        if match:
            weight = stage.box_weight * min((stage.accept_score - face.score) / stage.box_ramp, 1)
            face.box += (match.box - face.box) * weight
            if len(face.landmarks) == len(match.landmarks):
                face.landmarks += (match.landmarks - face.landmarks) * weight
        face.score = combine_scores(face.score, match.score if match else 0, rounded.size, self.plan.min_size, stage)


def combine_scores(previous: float, refined: float, size: float, min_size: float, stage: RefinementStage) -> float:
    """`refined` is 0 if the stage found no matching face."""
    if stage.calibration:
        return calibrate_score(stage.calibration, refined, previous, size, min_size)
    weight = stage.score_weight * min((stage.accept_score - previous) / stage.score_ramp, 1)
    return previous * (1 - weight) + refined * weight


def compute_calibration_features(score: float, previous: float, size: float, min_size: float) -> Array:
    scores = np.clip([score, previous], settings.MIN_CANDIDATE_SCORE, settings.MAX_CALIBRATED_SCORE)
    sizes = min(size / min_size, settings.MAX_SIZE_RATIO), min(size / settings.FULL_RESOLUTION, 1)
    return np.r_[np.log(scores / (1 - scores)), np.log(sizes), 1]


def calibrate_score(calibration: Calibration, score: float, previous: float, size: float, min_size: float) -> float:
    *coefficients, max_score = astuple(calibration)
    logit = compute_calibration_features(score, previous, size, min_size) @ coefficients
    return min(1 / (1 + np.exp(-logit)), max_score)


def run_network(network: DetectionNetwork, pixels: ImageView, region: Region, min_score: float) -> list[Candidate]:
    """The decoded anchors of a region of an image, in image pixels."""
    size = np.array([network.width, network.height])
    resized = resampling.resize(pixels, network.width, network.height, region, bounded=True)
    maps = network.backend.run_pixels(resized, *resampling.compute_standardization(resized))
    origin, scale = region[:2], np.subtract(region[2:], region[:2]) / size
    candidates = []
    for level, output in zip(network.levels, maps, strict=True):
        for anchor, grid in zip(np.array(level.anchors), np.split(output, len(level.anchors), 2), strict=True):
            scores = 1 / (1 + np.exp(-grid[..., settings.LOGIT].astype(float)))
            unit = anchor * level.offset_scale
            for y, x in np.argwhere(scores >= min_score):
                cell, channels = np.array([x + 0.5, y + 0.5]) * level.stride, grid[y, x]
                log_size = channels[settings.SIZE].clip(-settings.MAX_LOG_SIZE, settings.MAX_LOG_SIZE)
                half_size = np.exp(log_size) * anchor / 2
                corners = cell + channels[settings.CENTER] * unit + [-half_size, half_size]
                landmarks = cell + channels[settings.LANDMARKS].reshape(-1, 2) * unit
                for index, point in enumerate(landmarks):
                    if network.refine_landmarks and (point >= 0).all() and (point <= size).all():
                        landmarks[index] = _refine_landmark(point, index, network.levels[0], maps[0])
                candidates.append(
                    Candidate((corners * scale + origin).ravel(), scores[y, x], landmarks * scale + origin)
                )
    return candidates


def _refine_landmark(point: Array, index: int, level: FeatureLevel, feature_map: Array) -> Array:
    """Interpolate bilinearly between the predictions of the four cells around `point`."""
    cells = np.indices(feature_map.shape[:2])[::-1].transpose(1, 2, 0)
    position = (point / level.stride - 0.5).clip(0, cells[-1, -1])
    weights = (1 - abs(cells - position)).clip(0).prod(-1, keepdims=True)
    offsets = (
        feature_map[..., settings.LANDMARKS][..., 2 * index : 2 * index + 2] * level.anchors[0] * level.offset_scale
    )
    return (weights * ((cells + 0.5) * level.stride + offsets)).sum((0, 1))


def apply_weighted_nms(candidates: list[Candidate], nms: NmsSettings) -> list[Candidate]:
    """One candidate for each cluster, with its best score and its weighted mean position."""
    merged = []
    for best, *others in _cluster_by_iou(candidates, nms.iou_threshold):
        voters = [best, *(face for face in others if boxes.compute_iou(face.box, best.box) > nms.vote_iou)]
        weights = [face.score**nms.vote_power for face in voters]
        box = np.average([face.box for face in voters], 0, weights)
        merged.append(Candidate(box, best.score, np.average([face.landmarks for face in voters], 0, weights)))
    return merged


def _cluster_by_iou(candidates: list[Candidate], iou_threshold: float) -> list[list[Candidate]]:
    """Greedy NMS. Each cluster is a kept candidate, followed by those that it suppresses."""
    clusters: list[list[Candidate]] = []
    for face in sorted(candidates, key=lambda face: -face.score):
        for cluster in clusters:
            if boxes.compute_iou(cluster[0].box, face.box) > iou_threshold:
                cluster.append(face)
                break
        else:
            clusters.append([face])
    return clusters
