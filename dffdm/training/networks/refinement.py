"""Samples and losses for a refinement network: augmented crops of mined patches, rendered on the training device."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor, nn
from torch.nn import functional as F

from dffdm._detection.cascade.settings import RefinementStage
from dffdm._engine.graph import Graph
from dffdm._geometry.face_points import MIRRORED_LANDMARKS
from dffdm.network import Network
from dffdm.training.networks import losses
from dffdm.training.networks.crop_augmentation import RandomValues, augment_colors, occlude_crops, standardize_crops
from dffdm.training.networks.mining import PATCH_CONTEXT, Patches
from dffdm.training.networks.module import GraphModule

type Forward = Callable[[Tensor], list[Tensor]]
RESOLUTION_BINS = 14, 18, 24, 32, 48, 72  # pixels
MIN_DIFFICULTY, INITIAL_DIFFICULTY, MAX_DIFFICULTY, DIFFICULTY_MOMENTUM = 0.06, 0.25, 0.45, 0.5
TEACHER_WEIGHT = 0.5  # of the teacher's probability in the target; the label has the rest
TEACHER_CALIBRATION_SAMPLES = 2048
MIN_DISTILLED_ERROR = 0.1  # of the student; on easier samples the teacher is close to the label, so it is not run
LOSS_WEIGHTS = {"score": 4, "box": 2, "landmarks": 1.4}


class CropBatch(NamedTuple):
    """Coordinates are pixels of the crop."""

    inputs: Tensor  # (N, 3, size, size), standardized
    indices: Tensor  # (N,) of the patches
    is_face: Tensor  # (N,)
    is_face_free: Tensor  # (N,)
    boxes: Tensor  # (N, 4), unclipped
    visible_boxes: Tensor  # (N, 4)
    landmarks: Tensor  # (N, 5, 2)
    landmark_weights: Tensor  # (N,)


class CropSampler(nn.Module):
    """Draws as many faces as negatives, and difficult patches more often. It is a module to be checkpointed."""

    difficulties: Tensor

    def __init__(self, patches: Patches, stage: RefinementStage, device: torch.device) -> None:
        super().__init__()
        self.stage, self.device, labels = stage, device, patches.labels
        self.pixels = torch.from_numpy(patches.pixels).to(device)
        self.labels = {name: torch.tensor(labels[name].copy(), device=device) for name in labels.dtype.names or ()}
        self.register_buffer("difficulties", torch.full((len(labels),), INITIAL_DIFFICULTY, device=device))
        # Match the resolutions of the two classes, or sharpness alone would separate them.
        bins = np.digitize(labels["resolution"], RESOLUTION_BINS)
        weights = labels["sampling_weight"] * np.stack([labels["is_face"], 1 - labels["is_face"]])
        face_mass, negative_mass = (np.bincount(bins, class_weights) + 1e-3 for class_weights in weights)
        weights[1] *= (face_mass / negative_mass)[bins] ** 0.8
        self.class_weights = torch.tensor(weights, device=device)

    def sample_batch(self, count: int, seed: str) -> CropBatch:
        generator = torch.Generator(self.device).manual_seed(Random(seed).getrandbits(63))
        weights = self.class_weights * self.difficulties.clamp(MIN_DIFFICULTY, MAX_DIFFICULTY) + 1e-20
        indices = torch.multinomial(weights, math.ceil(count / 2), replacement=True, generator=generator).T.flatten()
        return self._render_batch(indices, RandomValues(len(indices), generator))

    def update_difficulties(self, indices: Tensor, errors: Tensor) -> None:
        self.difficulties[indices] = errors.lerp(self.difficulties[indices], DIFFICULTY_MOMENTUM)

    def _render_batch(self, indices: Tensor, random: RandomValues) -> CropBatch:
        """Until the end, coordinates are in units of the subject's size, relative to its center."""
        labels, size = {name: values[indices] for name, values in self.labels.items()}, self.stage.input_size
        # The jitter simulates a proposal's localization error.
        jitter = torch.where((labels["is_face"].view(-1, 1, 1) > 0) & random.bernoulli(0.2), 0.14, 0.065)
        shift = jitter * torch.cat([random.normal(), random.normal()], 2)
        extent = self.stage.context * (1.4 * jitter * random.normal()).exp()
        roll = torch.where(random.bernoulli(0.2), random.uniform(-1, 1), 0.12 * random.normal())
        flip, cos, sin = 1 - 2.0 * random.bernoulli(0.5), roll.cos(), roll.sin()
        to_patch = torch.cat([cos * flip, sin, -sin * flip, cos], 2).view(-1, 2, 2)  # multiplies row vectors
        axis = (torch.arange(size, device=self.device) + 0.5) / size - 0.5
        x, y = shift[..., :1] + axis * extent, shift[..., 1:] + axis[:, None] * extent
        grid = torch.stack([cos * flip * x - sin * flip * y, sin * x + cos * y], 3) * (2 / PATCH_CONTEXT)
        patches = self.pixels[indices].permute(0, 3, 1, 2).contiguous().float()
        pixels = F.grid_sample(patches, grid, padding_mode="border", align_corners=False)
        occlude_crops(pixels, x, y, random)
        augment_colors(pixels, x * flip, y, random)

        # The image may end beside or within the subject, on one side of each axis.
        left, top, right, bottom = (
            sign * torch.where(random.bernoulli(0.05), random.uniform(0, 0.6), 9) for sign in (-1, -1, 1, 1)
        )
        left, top = left.where(right > 1, left.clamp(max=-0.4)), top.where(bottom > 1, top.clamp(max=-0.4))
        is_inside = ((x > left) & (x < right)) & ((y > top) & (y < bottom))
        inputs = standardize_crops(pixels, is_inside[:, None]).contiguous(memory_format=torch.channels_last)

        half_size = (labels["box_size"][:, None].square() @ to_patch.square()).sqrt() / 2
        corners = torch.cat([-half_size, half_size], 1)
        visible_corners = corners.clamp(torch.cat([left, top], 2), torch.cat([right, bottom], 2))
        landmarks = labels["landmarks"].where(flip > 0, labels["landmarks"][:, MIRRORED_LANDMARKS]) @ to_patch.mT
        corners, visible_corners, landmarks = (
            ((points - shift) / extent + 0.5) * size for points in (corners, visible_corners, landmarks)
        )
        return CropBatch(
            inputs,
            indices,
            labels["is_face"],
            labels["is_face_free"],
            corners.flatten(1),
            visible_corners.flatten(1),
            landmarks,
            labels["landmark_weight"],
        )


def predict_subject(forward: Forward, stage: RefinementStage, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The logit, box and landmarks of the best anchor whose box overlaps the middle of each crop."""
    outputs, anchors = losses.flatten_levels(forward(inputs), stage.levels)
    boxes, landmarks = anchors.decode(outputs)
    proposal = (boxes.new_tensor([-1, -1, 1, 1]) / stage.context + 1) * stage.input_size / 2
    overlaps = losses.compute_iou(boxes, proposal) > stage.match_iou
    best = torch.arange(len(inputs), device=inputs.device), (outputs[..., 0] + 100 * overlaps).argmax(1)
    return outputs[best][:, 0], boxes[best], landmarks[best]


class Teacher:
    """Another model's refinement network, with its logits calibrated to the labels by Platt scaling."""

    def __init__(self, graph: Graph, stage: RefinementStage, sampler: CropSampler) -> None:
        self.stage, self.zoom = stage, stage.context / sampler.stage.context
        self.forward: Forward = GraphModule(graph).to(sampler.device)
        if sampler.device.type == "cpu":  # where the int8 engine is several times faster than PyTorch
            network = Network(graph, "cpu")
            self.forward = lambda inputs: list(map(torch.from_numpy, network(inputs.numpy())))
        batch = sampler.sample_batch(TEACHER_CALIBRATION_SAMPLES, "teacher")
        regression = LogisticRegression().fit(self._compute_logits(batch.inputs).cpu()[:, None], batch.is_face.cpu())
        self.scale, self.bias = regression.coef_.item(), regression.intercept_.item()

    def compute_targets(self, batch: CropBatch, student_scores: Tensor) -> Tensor:
        targets = batch.is_face.clone()
        is_distilled = (batch.is_face_free == 0) & ((student_scores - targets).abs() > MIN_DISTILLED_ERROR)
        if not is_distilled.any():
            return targets
        probabilities = (self.scale * self._compute_logits(batch.inputs[is_distilled]) + self.bias).sigmoid()
        targets[is_distilled] = targets[is_distilled].lerp(probabilities, TEACHER_WEIGHT)
        return targets

    @torch.no_grad()
    def _compute_logits(self, inputs: Tensor) -> Tensor:
        matrix = self.zoom * torch.eye(2, 3, device=inputs.device)[None]
        grid = F.affine_grid(matrix, [1, 3, self.stage.input_size, self.stage.input_size], align_corners=False)
        crops = F.grid_sample(inputs.contiguous(), grid.expand(len(inputs), -1, -1, -1), align_corners=False)
        return predict_subject(self.forward, self.stage, crops)[0]


@dataclass(frozen=True)
class RefinementLoss:
    sampler: CropSampler
    teacher: Teacher | None

    def __call__(self, network: GraphModule, batch: CropBatch) -> dict[str, Tensor]:
        logits, boxes, landmarks = predict_subject(network, self.sampler.stage, batch.inputs)
        targets = batch.is_face
        if network.training:
            scores = logits.detach().sigmoid()
            targets = self.teacher.compute_targets(batch, scores) if self.teacher else targets
            self.sampler.update_difficulties(batch.indices, (scores - targets).abs())
        terms = {
            "score": F.binary_cross_entropy_with_logits(logits, targets),
            "box": losses.compute_box_loss(boxes, batch.boxes, batch.visible_boxes)[0] * batch.is_face,
        }
        if landmarks.numel():
            errors = F.smooth_l1_loss(landmarks, batch.landmarks, reduction="none", beta=0.3)
            weights = errors.new_tensor(losses.LANDMARK_WEIGHTS)[:, None] * batch.landmark_weights[:, None, None]
            terms["landmarks"] = 4 * (errors / 4).log1p() * weights  # the logarithm discounts wrong labels
        means = {name: LOSS_WEIGHTS[name] * term.mean() for name, term in terms.items()}
        if not network.training:
            means["ranking error"] = compute_ranking_error(logits, batch.is_face > 0)
        return means


def compute_ranking_error(logits: Tensor, is_face: Tensor) -> Tensor:
    """One minus the ROC AUC. Unlike the score loss, it does not change when the logits are only rescaled."""
    is_misranked = logits[is_face, None] <= logits[~is_face]
    return is_misranked.sum() / max(is_misranked.numel(), 1)
