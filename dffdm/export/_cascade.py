"""_detection/cascade/reference.py in ONNX operators."""

from functools import partial

import numpy as np

from dffdm._detection.cascade.pipeline import CascadePipeline
from dffdm._detection.cascade.planning import has_landmarks
from dffdm._detection.cascade.pyramid import compute_min_size, compute_pyramid_scales, count_base_areas
from dffdm._detection.cascade.settings import (
    BOX_CHANNELS,
    FULL_RESOLUTION,
    MAX_CALIBRATED_SCORE,
    MAX_LOG_SIZE,
    MAX_SIZE_RATIO,
    MIN_CANDIDATE_SCORE,
    PROPOSAL_GRAPH,
    Calibration,
    FeatureLevels,
    NmsSettings,
    RefinementStage,
)
from dffdm._engine.graph import Graph
from dffdm._engine.onnx import expressions
from dffdm._engine.onnx.expressions import Tensor, concatenate, stack
from dffdm._engine.onnx.writing import write_graph
from dffdm.export import _boxes
from dffdm.export._boxes import SCORE, compute_longer_sides
from dffdm.export._resampling import preprocess

TYPICAL_SIZE = 1280, 720  # a graph has a fixed number of scales: that of an image of this size
LANDMARK_CHANNELS = 10
REJECTED = -1.0  # rejected rows stay, with this score, because runtimes differ on empty tensors


def detect(image: Tensor, pipeline: CascadePipeline) -> Tensor:
    """Rows in image pixels."""
    settings, graphs = pipeline.compiled.settings, pipeline.compiled.model.graphs
    height, width = image.dim(0), image.dim(1)
    min_size = compute_min_size(pipeline.min_face, width, height, expressions)
    is_reportable = partial(_is_reportable, width, height, min_size)
    scale_count = len(compute_pyramid_scales(settings, pipeline.min_face, *TYPICAL_SIZE))
    scales = compute_pyramid_scales(settings, pipeline.min_face, width, height, scale_count, expressions)
    proposals = []
    for scale in scales:
        x = preprocess(image, scale.width, scale.height, bounded=True)
        points, scores = _run_network(graphs[PROPOSAL_GRAPH], settings.levels, x, settings.refine_landmarks)
        rows = _pack_rows(points * stack(width / scale.width, height / scale.height), scores)
        sizes = compute_longer_sides(rows)
        proposals.append(_keep_rows(rows, (sizes >= scale.min_size) & (sizes <= scale.max_size)))
    min_score = settings.get_min_proposal_score(pipeline.threshold)
    rows = _apply_weighted_nms(concatenate(0, *proposals), min_score, settings.nms)
    is_kept = is_reportable(rows) & (rows[:, SCORE] >= min_score)
    if settings.calibration:
        previous, sizes = image.writer.constant(0.5), compute_longer_sides(rows)
        rows = _boxes.replace_scores(
            rows, _calibrate_scores(settings.calibration, rows[:, SCORE], previous, sizes, min_size)
        )
    rows = _keep_rows(rows, is_kept)
    for stage in settings.scale_min_scores(pipeline.options.min_score_scale):
        max_count = stage.max_candidates * count_base_areas(settings, scales, expressions)
        rows = _refine(image, rows, graphs[stage.graph], stage, settings.nms, min_size, max_count)
    rows = _keep_rows(rows, is_reportable(rows) & (rows[:, SCORE] >= pipeline.threshold))
    return _apply_containment_nms(_boxes.apply_nms(rows, settings.nms.iou_threshold), settings.nms)


def _run_network(
    graph: Graph, levels: FeatureLevels, x: Tensor, refine_landmarks: bool = False
) -> tuple[Tensor, Tensor]:
    """For each of N anchors: (N, 7, 2) of two corners and five landmarks in input pixels, and (N,) of scores."""
    grids, scores = [], []
    for level, output in zip(levels, write_graph(graph, x), strict=True):
        ys, xs = ((output.dim(axis).range() + 0.5) * level.stride for axis in (2, 3))
        cells = stack(xs + 0 * ys[:, None], ys[:, None] + 0 * xs)[:, :, None, None]
        channels = output[0].transpose(1, 2, 0).reshape(0, 0, len(level.anchors), -1)
        if not has_landmarks(graph, levels):
            channels = channels.op("Pad", [0] * 7 + [LANDMARK_CHANNELS])
        pairs = channels[:, :, :, 1:].reshape(0, 0, 0, -1, 2)  # the center, the size, then the landmarks
        anchors = np.array(level.anchors)[:, None]
        decoded = cells + pairs * (anchors * level.offset_scale)
        center = decoded[:, :, :, :1]
        half_size = pairs[:, :, :, 1:2].op("Clip", -MAX_LOG_SIZE, MAX_LOG_SIZE).op("Exp") * (anchors / 2)
        grids.append(concatenate(3, center - half_size, center + half_size, decoded[:, :, :, 2:]))
        scores.append(channels[:, :, :, 0].op("Sigmoid").reshape(-1))
    points = concatenate(0, *(grid.reshape(-1, 7, 2) for grid in grids))
    if refine_landmarks:
        refined = _refine_landmarks(points[:, 2:], grids[0][:, :, 0, 2:], levels[0].stride, stack(x.dim(3), x.dim(2)))
        points = concatenate(1, points[:, :2], refined)
    return points, concatenate(0, *scores)


def _refine_landmarks(landmarks: Tensor, predictions: Tensor, stride: int, input_size: Tensor) -> Tensor:
    """Sample `predictions`, of shape (height, width, 5, 2), at each landmark that is inside the input."""
    grid = landmarks * 2 / (stride * stack(predictions.dim(1), predictions.dim(0))) - 1
    sampled = predictions.transpose(2, 3, 0, 1).op(
        "GridSample", grid.transpose(1, 0, 2)[:, None], padding_mode="border"
    )
    inside = landmarks.minimum(input_size - landmarks).reduce("Min", 2, keepdims=True) >= 0
    return inside.op("Where", sampled[:, :, 0].transpose(2, 0, 1), landmarks)


def _pack_rows(points: Tensor, scores: Tensor) -> Tensor:
    coordinates = points.reshape(0, -1)
    return concatenate(1, coordinates[:, :SCORE], scores[:, None], coordinates[:, SCORE:])


def _keep_rows(rows: Tensor, mask: Tensor) -> Tensor:
    return _boxes.replace_scores(rows, mask.op("Where", rows[:, SCORE], REJECTED))


def _is_reportable(width: Tensor, height: Tensor, min_size: Tensor, rows: Tensor) -> Tensor:
    visible = (rows[:, 2:4].reduce("Min", 1) > 1) & (rows[:, 0] < width - 1) & (rows[:, 1] < height - 1)
    return visible & (compute_longer_sides(rows) >= min_size)


def _apply_weighted_nms(rows: Tensor, min_score: float, nms: NmsSettings) -> Tensor:
    """The best row is kept even below `min_score`, so that the result is never empty."""
    rows = rows.op("Compress", rows[:, SCORE] >= rows[:, SCORE].reduce("Max", 0).minimum(min_score), axis=0)
    kept = _boxes.apply_nms(rows, nms.iou_threshold)
    ious = _boxes.compute_iou(kept, rows)
    unassigned = (ious > nms.iou_threshold).astype(np.float32).op("CumSum", 0, exclusive=1) < 1
    voters = (unassigned & (ious > nms.vote_iou)).astype(np.float32)
    weights = voters * rows[:, SCORE].maximum(min_score) ** nms.vote_power
    return _boxes.replace_scores(weights @ rows / weights.reduce("Sum", 1, keepdims=True), kept[:, SCORE])


def _refine(
    image: Tensor,
    rows: Tensor,
    graph: Graph,
    stage: RefinementStage,
    nms: NmsSettings,
    min_size: Tensor,
    max_count: Tensor,
) -> Tensor:
    gain = (
        (compute_longer_sides(rows) / (stage.large_face_ratio * min_size)).maximum(1).minimum(stage.max_min_score_gain)
    )
    uncertain = ((rows[:, SCORE] >= stage.min_score * gain) & (rows[:, SCORE] < stage.accept_score)).astype(np.float32)
    uncertain_counts = uncertain.op("CumSum", 0)
    input_size = image.writer.constant(float(stage.input_size))
    updated_columns = [1] * BOX_CHANNELS + [has_landmarks(graph, stage.levels)] * LANDMARK_CHANNELS

    def refine_face(iteration: Tensor, rows: Tensor) -> Tensor:
        index = (uncertain_counts > iteration).astype(np.float32).op("ArgMax")
        face = rows[index]
        center = (face[0, :2] + face[0, 2:4]) / 2
        radius = (compute_longer_sides(face)[0] * stage.context / 2).maximum(1)
        crop = preprocess(image, input_size, input_size, concatenate(0, center - radius, center + radius), bounded=True)
        points, scores = _run_network(graph, stage.levels, crop)
        detections = _pack_rows(center - radius + points * (2 * radius / input_size), scores)
        detections = _apply_weighted_nms(detections, MIN_CANDIDATE_SCORE, nms)
        matches = (_boxes.compute_iou(face, detections) > stage.match_iou).astype(np.float32)
        match, matched = detections[matches.op("ArgMax", axis=1, keepdims=0)], matches.reduce("Max", 1)
        weight = stage.box_weight * ((stage.accept_score - face[:, SCORE]) / stage.box_ramp).minimum(1) * matched
        score = _combine_scores(face[:, SCORE], match[:, SCORE] * matched, compute_longer_sides(face), min_size, stage)
        refined = _boxes.replace_scores(face + (match - face) * weight * updated_columns, score)
        return rows.op("ScatterND", index[None], refined)

    return image.writer.loop(uncertain.reduce("Sum", 0).minimum(max_count), rows, refine_face)


def _combine_scores(
    previous: Tensor, refined: Tensor, sizes: Tensor, min_size: Tensor, stage: RefinementStage
) -> Tensor:
    if stage.calibration:
        return _calibrate_scores(stage.calibration, refined, previous, sizes, min_size)
    weight = stage.score_weight * ((stage.accept_score - previous) / stage.score_ramp).minimum(1)
    return previous * (1 - weight) + refined * weight


def _calibrate_scores(
    calibration: Calibration, scores: Tensor, previous: Tensor, sizes: Tensor, min_size: Tensor
) -> Tensor:
    logits = calibration.size_weight * (sizes / min_size).minimum(MAX_SIZE_RATIO).op("Log") + calibration.bias
    logits = logits + calibration.resolution_weight * (sizes / FULL_RESOLUTION).minimum(1).op("Log")
    for weight, values in ((calibration.network_weight, scores), (calibration.previous_weight, previous)):
        clipped = values.op("Clip", MIN_CANDIDATE_SCORE, MAX_CALIBRATED_SCORE)
        logits = logits + weight * (clipped / (1 - clipped)).op("Log")
    return logits.op("Sigmoid").minimum(calibration.max_score)


def _apply_containment_nms(rows: Tensor, nms: NmsSettings) -> Tensor:
    """`rows` are sorted by score. In each (N, N) matrix, the first index is the better row."""
    areas, ranks = _boxes.compute_area(rows), rows.dim(0).range()
    contained = _boxes.compute_intersection(rows, rows) > nms.containment_threshold * areas[:, None].minimum(areas)
    contained = contained & (ranks[:, None] < ranks)
    worse_wins = (areas > areas[:, None]) & (rows[:, SCORE] >= nms.outer_accept_score)
    suppresses = (contained & ~worse_wins) | (contained & worse_wins).astype(np.float32).transpose(1, 0).astype(bool)
    return _keep_rows(rows, _boxes.resolve_suppression(suppresses, rows[:, SCORE] > REJECTED))
