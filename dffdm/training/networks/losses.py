"""Anchor decoding, target assignment and losses, for the proposal network and the backbone."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from dffdm._detection.cascade import settings
from dffdm._detection.cascade.settings import BOX_CHANNELS, FeatureLevel
from dffdm.training.networks.architectures import PART_GRID_SIZE
from dffdm.training.networks.module import GraphModule
from dffdm.training.networks.mosaics import BOX, IS_POSITIVE, IS_PSEUDO_LABEL, LANDMARKS, VISIBLE_BOX
from dffdm.training.networks.sampler import Batch

LANDMARK_WEIGHTS = 2.0, 2.0, 0.7, 0.7, 0.7  # faces are aligned by their eyes
PSEUDO_LABEL_WEIGHT = 0.2
SCORE_WEIGHT, OFFSET_WEIGHT, REFINED_WEIGHT = 2, 0.3, 1.6
MIN_QUALITY = 0.3  # the target score of a positive whose box has an IoU of 0
MIN_LANDMARK_SCALE = 40  # pixels; the landmarks of smaller faces are imprecise, so they count for less


class Anchors(NamedTuple):
    """One row for each anchor of each cell."""

    centers: Tensor
    sizes: Tensor
    strides: Tensor
    min_face_sizes: Tensor  # the range of faces assigned to it, which overlaps that of its neighbors
    max_face_sizes: Tensor
    finest_shape: tuple[int, ...]  # the rows and columns of the first level
    level: FeatureLevel  # the first; all decode alike

    def decode(self, outputs: Tensor, indices: Tensor | slice = slice(None)) -> tuple[Tensor, Tensor]:
        """Unclipped boxes (..., 4) and landmarks (..., 5, 2), as _detection/cascade/reference.py decodes them."""
        origins, sizes, limit = self.centers[indices], self.sizes[indices], settings.MAX_LOG_SIZE
        units = sizes * self.level.offset_scale
        centers = origins + outputs[..., settings.CENTER] * units
        half_sizes = outputs[..., settings.SIZE].clamp(-limit, limit).exp() * sizes / 2
        offsets = outputs[..., settings.LANDMARKS].unflatten(-1, ((outputs.shape[-1] - BOX_CHANNELS) // 2, 2))
        return torch.cat([centers - half_sizes, centers + half_sizes], -1), origins[:, None] + offsets * units[:, None]


@cache
def generate_anchors(
    levels: tuple[FeatureLevel, ...], shapes: tuple[tuple[int, ...], ...], device: torch.device
) -> Anchors:
    scales = sorted({(width * height) ** 0.5 for level in levels for width, height in level.anchors})
    ranges = {
        scale: (smaller, scale**0.35 * larger**0.65)
        for smaller, scale, larger in zip([0, *scales], scales, [*scales[1:], 1e9], strict=False)
    }
    rows = [
        (
            (x + 0.5) * level.stride,
            (y + 0.5) * level.stride,
            width,
            height,
            level.stride,
            *ranges[(width * height) ** 0.5],
        )
        for level, (row_count, column_count) in zip(levels, shapes, strict=True)
        for y in range(row_count)
        for x in range(column_count)
        for width, height in level.anchors
    ]
    table = torch.tensor(rows, dtype=torch.float32, device=device)
    return Anchors(table[:, :2], table[:, 2:4], table[:, 4], table[:, 5], table[:, 6], shapes[0], levels[0])


def flatten_levels(maps: list[Tensor], levels: Sequence[FeatureLevel]) -> tuple[Tensor, Anchors]:
    """A network's output maps as (samples, anchors, 5 or 15), and those anchors."""
    channels = maps[0].shape[1] // len(levels[0].anchors)
    outputs = torch.cat([level.permute(0, 2, 3, 1).reshape(len(level), -1, channels) for level in maps], 1)
    return outputs.float(), generate_anchors(tuple(levels), tuple(level.shape[2:] for level in maps), outputs.device)


def compute_iou(a: Tensor, b: Tensor) -> Tensor:
    """`boxes.compute_iou`, with gradients."""
    overlap = torch.minimum(a[..., 2:], b[..., 2:]) - torch.maximum(a[..., :2], b[..., :2])
    intersection = overlap.clamp(min=0).prod(-1)
    return intersection / (
        (a[..., 2:] - a[..., :2]).prod(-1) + (b[..., 2:] - b[..., :2]).prod(-1) - intersection + 1e-6
    )


def compute_box_loss(predicted: Tensor, expected: Tensor, visible: Tensor) -> tuple[Tensor, Tensor]:
    """Distance IoU loss on the unclipped box plus IoU loss on its visible part; and the IoU of that part."""
    clipped = predicted.where(expected == visible, predicted.clamp(visible[:, :2].tile(2), visible[:, 2:].tile(2)))
    visible_iou = compute_iou(clipped, visible)
    center_errors = (predicted - expected).unflatten(1, (2, 2)).mean(1)
    distance = center_errors.square().sum(1) / (expected[:, 2:] - expected[:, :2]).prod(1)
    return 2 - visible_iou - compute_iou(predicted, expected) + distance, visible_iou.detach()


@dataclass(frozen=True)
class DetectionLoss:
    """Quality focal loss on scores, IoU loss on boxes, and landmark error relative to the face's size."""

    levels: tuple[FeatureLevel, ...]
    refines_landmarks: bool = False

    def __call__(self, network: GraphModule, batch: Batch) -> dict[str, Tensor]:
        outputs, anchors = flatten_levels(network(batch.inputs), self.levels)
        samples, anchor_indices, faces, is_ignored = _assign_targets(batch, anchors)
        boxes, landmarks = anchors.decode(outputs[samples, anchor_indices], anchor_indices)
        box_loss, iou = compute_box_loss(boxes, faces[:, BOX], faces[:, VISIBLE_BOX])
        logits = outputs[..., 0]
        quality = torch.zeros_like(logits).index_put((samples, anchor_indices), MIN_QUALITY + (1 - MIN_QUALITY) * iou)
        cross_entropy = F.binary_cross_entropy_with_logits(logits, quality, reduction="none")
        terms = {
            "score": SCORE_WEIGHT * cross_entropy * (logits.sigmoid() - quality) ** 2 * ~is_ignored,
            "box": box_loss,
        }
        if landmarks.shape[1]:
            terms["landmarks"] = OFFSET_WEIGHT * _compute_landmark_loss(landmarks, faces)
        if landmarks.shape[1] and self.refines_landmarks:
            refined = refine_landmarks(outputs, anchors, samples, landmarks.detach())
            terms["refined landmarks"] = REFINED_WEIGHT * _compute_landmark_loss(refined, faces)
        return {name: term.sum() / max(len(faces), 1) for name, term in terms.items()}


def _compute_landmark_loss(predicted: Tensor, faces: Tensor) -> Tensor:
    expected = faces[:, LANDMARKS].unflatten(1, (5, 2))
    errors = F.smooth_l1_loss(predicted, expected.nan_to_num(), reduction="none", beta=0.4) * expected.isfinite()
    label_weights = 1 - faces[:, IS_PSEUDO_LABEL] * (1 - PSEUDO_LABEL_WEIGHT)
    weighted = (errors.sum(2) * errors.new_tensor(LANDMARK_WEIGHTS)).sum(1)
    return weighted * label_weights / _compute_sizes(faces).clamp(min=MIN_LANDMARK_SCALE)


def _compute_sizes(faces: Tensor) -> Tensor:
    boxes = faces[:, BOX]
    return (boxes[:, 2:] - boxes[:, :2]).prod(1).sqrt()


def refine_landmarks(outputs: Tensor, anchors: Anchors, samples: Tensor, landmarks: Tensor) -> Tensor:
    """Interpolate the predictions of the four finest cells around each landmark, as the detector does."""
    stride, last_cell = anchors.strides[0], landmarks.new_tensor(anchors.finest_shape[::-1]) - 1
    positions = torch.minimum((landmarks / stride - 0.5).clamp(min=0), last_cell)[..., None, :]
    corners = positions.floor() + landmarks.new_tensor([[0, 0], [1, 0], [0, 1], [1, 1]])
    weights = (1 - (corners - positions).abs()).prod(-1, keepdim=True)
    x, y = torch.minimum(corners, last_cell).long().unbind(-1)
    cells = y * anchors.finest_shape[1] + x
    channels = torch.arange(BOX_CHANNELS, outputs.shape[2], device=outputs.device).view(5, 1, 2)
    offsets = outputs[samples[:, None, None, None], cells[..., None], channels]
    refined = ((anchors.centers[cells] + offsets * anchors.sizes[0] * anchors.level.offset_scale) * weights).sum(2)
    is_inside = ((landmarks >= 0) & (landmarks < (last_cell + 1) * stride)).all(2, keepdim=True)
    return refined.where(is_inside, landmarks)


def _assign_targets(batch: Batch, anchors: Anchors) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Center sampling. Returns each match's sample, anchor and face, and (samples, anchors): whether it is ignored."""
    faces, sample_indices, shape = batch.targets, batch.sample_indices, (len(batch.pixels), len(anchors.centers))
    visible, is_positive, sizes = faces[:, VISIBLE_BOX], faces[:, IS_POSITIVE, None] > 0, _compute_sizes(faces)[:, None]
    half_sizes = (visible[:, None, 2:] - visible[:, None, :2]) / 2
    offsets = (anchors.centers - visible[:, None, :2] - half_sizes).abs()  # (faces, anchors, 2)
    strides = anchors.strides[:, None]
    is_near = (offsets < (0.75 * half_sizes).clamp(0.55 * strides, 1.1 * strides)).all(2)
    is_inside = (offsets < half_sizes.clamp(min=5)).all(2)

    def matches_size(tolerance: float) -> Tensor:
        return (sizes >= anchors.min_face_sizes / tolerance) & (sizes <= anchors.max_face_sizes * tolerance)

    is_ambiguous = ((is_near | is_inside) & ~is_positive & matches_size(2)) | (is_near & matches_size(1.25))
    is_ignored = faces.new_zeros(shape).index_add_(0, sample_indices, is_ambiguous.float()) > 0
    distances = offsets.sum(2).where(is_near & is_positive & matches_size(1), torch.inf)
    nearest = faces.new_full(shape, torch.inf).scatter_reduce_(
        0, sample_indices[:, None].expand_as(distances), distances, "amin"
    )
    face_indices, anchor_indices = (distances.isfinite() & (distances == nearest[sample_indices])).nonzero().T
    is_ignored[sample_indices[face_indices], anchor_indices] = False
    return sample_indices[face_indices], anchor_indices, faces[face_indices], is_ignored


def compute_part_losses(network: GraphModule, batch: Batch) -> dict[str, Tensor]:
    """The backbone's pretext task at each cell: whether it is on a face, on which part, and the face's size."""
    (outputs,) = network(F.interpolate(batch.inputs, scale_factor=2, mode="bilinear"))
    level = FeatureLevel(batch.pixels.shape[1] // outputs.shape[2], ((1, 1),))
    outputs, anchors = flatten_levels([outputs], [level])
    faces, sample_indices, visible = batch.targets, batch.sample_indices, batch.targets[:, None, VISIBLE_BOX]
    indices, cells = ((anchors.centers >= visible[..., :2]) & (anchors.centers < visible[..., 2:])).all(2).nonzero().T
    is_known = torch.ones_like(outputs[..., 0]).index_put((sample_indices[indices], cells), faces[indices, IS_POSITIVE])
    is_positive = faces[indices, IS_POSITIVE] > 0
    indices, cells = indices[is_positive], cells[is_positive]
    on_faces, boxes = (sample_indices[indices], cells), faces[indices, BOX]
    sizes = boxes[:, 2:] - boxes[:, :2]
    parts = ((anchors.centers[cells] - boxes[:, :2]) / sizes * PART_GRID_SIZE).long().clamp(0, PART_GRID_SIZE - 1)
    is_face = torch.zeros_like(is_known).index_put(on_faces, is_known.new_ones(()))
    part_loss = F.cross_entropy(outputs[on_faces][:, 1:-2], parts[:, 0] + PART_GRID_SIZE * parts[:, 1], reduction="sum")
    return {
        "face": 4 * F.binary_cross_entropy_with_logits(outputs[..., 0], is_face, is_known),
        "part": part_loss / is_known.numel(),
        "size": 2 * (outputs[on_faces][:, -2:] - (sizes / 90).log()).abs().sum() / is_known.numel(),
    }
