"""Post-training quantization of a network's convolutions to int8."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from dffdm._engine.graph import Graph
from dffdm._engine.operations import WEIGHT_LIMIT, Conv, QuantizedConv
from dffdm._utils.arrays import Array
from dffdm.training.networks.module import GraphModule, find_heads

MIN_RANGE = 0.1  # of a layer's median, for channels that the calibration samples hardly activate
PEAK_QUANTILE = 0.995
PATCH_COUNT = 2000  # of each batch, that a layer's rounding is fitted to
DAMPING = 0.05  # of the inputs' mean variance, so that rounding does not rest on chance correlations


@torch.no_grad()
def quantize_graph(graph: Graph, batches: Iterable[Tensor]) -> Graph:
    """All but the heads and the grouped convolutions, calibrated on `batches`."""
    convs = {n: op for n, op in enumerate(graph.operations, 1) if isinstance(op, Conv) and op.groups == 1}
    convs = {index: convs[index] for index in convs.keys() - find_heads(graph)}
    peaks: dict[int, list[Tensor]] = defaultdict(list)
    patches: dict[int, list[Tensor]] = defaultdict(list)

    def record_inputs(index: int, x: Tensor) -> None:
        if conv := convs.get(index):
            peaks[index].append(x.abs().amax((2, 3)))
            all_patches = F.unfold(x, conv.size, padding=conv.pads[:2], stride=conv.stride).mT.flatten(0, 1)
            chosen = np.random.default_rng(0).permutation(len(all_patches))[:PATCH_COUNT]
            patches[index].append(all_patches[torch.from_numpy(chosen)])

    module = GraphModule(graph)
    for batch in batches:
        module(batch, record_inputs)
    operations = list(graph.operations)
    for index, conv in convs.items():
        ranges = np.quantile(torch.cat(peaks[index]).numpy(), PEAK_QUANTILE, axis=0)
        quantized = QuantizedConv.quantize(conv, np.maximum(ranges, MIN_RANGE * np.median(ranges)))
        operations[index - 1] = _round_weights(quantized, conv, torch.cat(patches[index]).numpy())
    return replace(graph, operations=tuple(operations))


def _round_weights(quantized: QuantizedConv, conv: Conv, patches: Array) -> QuantizedConv:
    """Rounds the weights one input at a time, and compensates with the remaining ones (GPTQ, Frantar et al.)."""
    steps = quantized.input_scale.repeat(np.prod(conv.size))
    weights = conv.weight.reshape(len(conv.weight), -1).astype(float) * steps / quantized.output_scale[:, None]
    covariance = np.cov(patches / steps, rowvar=False, bias=True)
    covariance += (DAMPING * covariance.diagonal().mean() + 1e-6) * np.eye(len(steps))
    cholesky = np.linalg.cholesky(np.linalg.inv(covariance)).T
    for column, corrections in enumerate(cholesky / cholesky.diagonal()[:, None]):
        rounded = np.rint(weights[:, column]).clip(-WEIGHT_LIMIT, WEIGHT_LIMIT)
        weights[:, column:] -= np.outer(weights[:, column] - rounded, corrections[column:])
    quantized = replace(quantized, weight=np.rint(weights).astype(np.int8).reshape(conv.weight.shape))
    # The remaining error shifts each output's mean, since the inputs' means are not zero.
    mean_error = (quantized.dequantize_weight() - conv.weight).reshape(len(weights), -1) @ patches.mean(0)
    return replace(quantized, bias=conv.bias - mean_error)
