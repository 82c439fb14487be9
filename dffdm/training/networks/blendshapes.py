"""Samples and losses for the blendshape branch, which reads a feature map of the frozen landmark network."""

from dataclasses import replace
from random import Random
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from tqdm import trange

from dffdm._detection.landmarks.roi import compute_points_roi
from dffdm._detection.landmarks.settings import LandmarkSettings
from dffdm._engine.devices import open_backend
from dffdm._engine.graph import Graph
from dffdm._engine.operations import Conv
from dffdm._geometry.blendshapes import MIRRORED_BLENDSHAPES
from dffdm._image import resampling
from dffdm._utils.arrays import Array
from dffdm.training.augmentation import PhotometricAugmenter
from dffdm.training.networks import landmarks
from dffdm.training.networks.module import GraphModule
from dffdm.training.networks.sample_pool import SamplePool

MAX_FEATURE_STRIDE = 16
MAX_CROPS, MAX_CROPS_PER_FACE = 60_000, 40  # the features of a crop take 9 kB
CHANNEL_DROPOUT = 0.1
MIN_USED_VALUE = 0.02  # a blendshape whose labels all stay below it is disabled
DISABLED_LOGIT = -200  # its sigmoid is exactly 0 in float32


class FeatureBatch(NamedTuple):
    inputs: Tensor
    targets: Tensor


class FeatureSampler:
    """Computes the features of augmented crops once, since they cost far more than a step of the branch."""

    def __init__(self, pool: SamplePool, backbone: Graph, settings: LandmarkSettings, sample_count: int) -> None:
        faces, weights = landmarks.list_labeled_faces(pool, ["blendshapes"])
        rois = [compute_points_roi(points, settings) for *_, points in faces]
        size, feature_index, rng = settings.input_size, find_feature_index(backbone, settings), Random(0)
        backend = open_backend(Graph(3, backbone.operations[:feature_index], (feature_index,)), "cpu", 1, (size, size))
        augment, pixels = PhotometricAugmenter(size, 0.1), np.empty((size, size, 3), np.uint8)
        crop_count = min(sample_count, MAX_CROPS, MAX_CROPS_PER_FACE * len(faces))
        self.features = np.empty((crop_count, *backbone.infer_shapes(size, size)[feature_index]), np.float16)
        self.targets = np.empty((crop_count, len(MIRRORED_BLENDSHAPES)), np.float32)
        for row in trange(crop_count, desc="Computing features", leave=False, disable=None):
            (choice,), is_mirrored = rng.choices(range(len(faces)), cum_weights=weights), rng.random() < 0.5
            image, index, _ = faces[choice]
            landmarks.render_roi(image, landmarks.jitter_roi(rois[choice], "tracked", rng), is_mirrored, pixels, rng)
            if rng.random() < 0.15:
                landmarks.reduce_resolution(pixels, rng)
            if rng.random() < 0.7:
                augment(pixels, rng)
            self.features[row] = backend.run_pixels(pixels, *resampling.compute_standardization(pixels))[0]
            labels = image.annotation.blendshapes[index]
            self.targets[row] = labels[MIRRORED_BLENDSHAPES] if is_mirrored else labels
        self.is_unused = ~(self.targets >= MIN_USED_VALUE).any(0)

    def sample_batch(self, count: int, seed: str) -> FeatureBatch:
        rng = np.random.default_rng(Random(seed).getrandbits(64))
        rows = rng.integers(len(self.targets), size=count)
        is_kept = torch.from_numpy(rng.random((count, 1, 1, self.features.shape[3])) >= CHANNEL_DROPOUT)
        features = torch.from_numpy(self.features[rows]).float().mul_(is_kept / (1 - CHANNEL_DROPOUT))
        return FeatureBatch(features.permute(0, 3, 1, 2), torch.from_numpy(self.targets[rows]))


def compute_losses(network: GraphModule, batch: FeatureBatch) -> dict[str, Tensor]:
    logits, is_known = network(batch.inputs)[0].flatten(1).float(), batch.targets.isfinite()
    return {"blendshapes": F.binary_cross_entropy_with_logits(logits, batch.targets.nan_to_num(), is_known.float())}


def find_feature_index(backbone: Graph, settings: LandmarkSettings) -> int:
    """The index of the branch's input tensor: the last one whose stride is at most `MAX_FEATURE_STRIDE`."""
    shapes = backbone.infer_shapes(settings.input_size, settings.input_size)
    return max(index for index, shape in enumerate(shapes) if shape.height * MAX_FEATURE_STRIDE >= settings.input_size)


def attach_branch(backbone: Graph, branch: Graph, settings: LandmarkSettings) -> Graph:
    offset, feature_index = len(backbone.operations), find_feature_index(backbone, settings)
    operations = []
    for operation in branch.operations:
        inputs = tuple(index + offset if index else feature_index for index in operation.inputs)
        operations.append(replace(operation, inputs=inputs))
    return Graph(3, (*backbone.operations, *operations), (*backbone.outputs, branch.outputs[0] + offset))


def split_graph(graph: Graph) -> tuple[Graph, Graph | None]:
    """The inverse of `attach_branch`. Disabled outputs become trainable again."""
    if len(graph.outputs) == 1:
        return graph, None
    offset, operations = graph.outputs[0], graph.operations[graph.outputs[0] :]
    *body, head = (replace(op, inputs=tuple(max(i - offset, 0) for i in op.inputs)) for op in operations)
    assert isinstance(head, Conv)
    head = replace(head, bias=np.where(head.bias == DISABLED_LOGIT, np.float32(-5), head.bias))
    branch = Graph(graph.channels[operations[0].inputs[0]], (*body, head), (len(operations),))
    return Graph(3, graph.operations[:offset], (offset,)), branch


def disable_outputs(branch: Graph, mask: Array) -> Graph:
    """Make the branch output 0 for the blendshapes in `mask`."""
    *body, head = branch.operations
    assert isinstance(head, Conv)
    weight, bias = head.weight.copy(), head.bias.copy()
    weight[mask], bias[mask] = 0, DISABLED_LOGIT
    return replace(branch, operations=(*body, replace(head, weight=weight, bias=bias)))
