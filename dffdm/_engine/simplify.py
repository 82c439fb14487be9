"""Graph optimization passes: fold per-channel affine operations, and fuse decomposed activations."""

from collections import Counter
from dataclasses import replace

import numpy as np

from dffdm._engine.graph import Graph
from dffdm._engine.operations import MAX_WINDOW, Clip, Conv, Dense, HardSwish, Multiply, Operation, Sigmoid, Swish
from dffdm._utils.arrays import Array

type Operations = dict[int, Operation]  # by output tensor. A pass replaces entries and may leave dead ones


def make_affine(tensor: int, scale: Array, shift: Array) -> Conv:
    """A per-channel scale and shift, as a depthwise 1x1 convolution."""
    weight = scale.astype(np.float32).reshape(-1, 1, 1, 1)
    return Conv(inputs=(tensor,), weight=weight, bias=shift.astype(np.float32), groups=len(weight))


def simplify_graph(graph: Graph) -> Graph:
    graph = _prune_graph(graph, dict(enumerate(graph.operations, 1)))
    for rewrite in _fold_into_producer, _fuse_swish, _fold_into_producer, _fold_into_consumer:
        operations, consumer_counts = dict(enumerate(graph.operations, 1)), graph.count_readers()
        for tensor in operations:
            rewrite(operations, tensor, consumer_counts)
        graph = _prune_graph(graph, operations)
    return graph


def _prune_graph(graph: Graph, operations: Operations) -> Graph:
    """Remove dead and identity operations, and renumber the rest."""
    live = set(graph.outputs)
    for tensor in reversed(operations):
        if tensor in live:
            live.update(operations[tensor].inputs)
    indices, kept = {0: 0}, []
    for tensor in sorted(live - {0}):
        op = replace(operations[tensor], inputs=tuple(indices[i] for i in operations[tensor].inputs))
        if _matches_affine(op, 1, 0):
            indices[tensor] = op.inputs[0]
        else:
            kept.append(op)
            indices[tensor] = len(kept)
    return replace(graph, operations=tuple(kept), outputs=tuple(indices[i] for i in graph.outputs))


def _as_affine(op: Operation | None, allow_padding: bool = False) -> Conv | None:
    if type(op) is not Conv or op.weight.shape != (op.groups, 1, 1, 1):
        return None
    return op if op.stride == (1, 1) and (allow_padding or not any(op.pads)) else None


def _matches_affine(op: Operation | None, scale: float, shift: float) -> bool:
    """With a tolerance for rounded constants such as 1/6."""
    affine = _as_affine(op)
    return (
        affine is not None and np.allclose(affine.weight, scale, 1e-6, 0) and np.allclose(affine.bias, shift, 1e-6, 0)
    )


def _fold_into_producer(operations: Operations, tensor: int, consumer_counts: Counter[int]) -> None:
    affine, source = _as_affine(operations[tensor]), operations[tensor].inputs[0]
    conv = operations.get(source)
    if affine and isinstance(conv, Conv) and type(conv) in (Conv, Dense) and consumer_counts[source] == 1:
        weight = conv.weight if (affine.weight == 1).all() else conv.weight * affine.weight
        operations[tensor] = replace(conv, weight=weight, bias=conv.bias * affine.weight.ravel() + affine.bias)


def _fold_into_consumer(operations: Operations, tensor: int, consumer_counts: Counter[int]) -> None:
    conv, source = operations[tensor], operations[tensor].inputs[0]
    affine = _as_affine(operations.get(source), allow_padding=True)
    if not (affine and isinstance(conv, Conv) and type(conv) in (Conv, Dense) and consumer_counts[source] == 1):
        return
    top, left, bottom, right = pads = [a + b for a, b in zip(conv.pads, affine.pads, strict=True)]
    # The convolution's own padding must not be shifted, and a dense layer has no padding.
    if (any(conv.pads) and affine.bias.any()) or max(pads) > (0 if isinstance(conv, Dense) else MAX_WINDOW):
        return
    group_size = len(conv.weight) // conv.groups
    scale, shift = (array.reshape(conv.groups, -1).repeat(group_size, 0) for array in (affine.weight, affine.bias))
    weight = conv.weight * scale[..., None, None]
    bias = (conv.bias + (conv.weight.sum((2, 3), np.float64) * shift).sum(1)).astype(np.float32)
    operations[tensor] = replace(conv, inputs=affine.inputs, weight=weight, bias=bias, pads=(top, left, bottom, right))


def _fuse_swish(operations: Operations, tensor: int, consumer_counts: Counter[int]) -> None:
    """Match x * sigmoid(x), and x * clip(x + 3, 0, 6) / 6 with the division at any position."""
    product = operations[tensor]
    if not isinstance(product, Multiply):
        return
    for x, gate in product.inputs, product.inputs[::-1]:
        gate_op = operations.get(gate)
        if isinstance(gate_op, Sigmoid) and gate_op.inputs == (x,):
            operations[tensor] = Swish(inputs=(x,))
            return
        after = _as_affine(gate_op)
        clip = operations.get(after.inputs[0]) if after else gate_op
        if not (isinstance(clip, Clip) and clip.low == 0 and consumer_counts[gate] == 1) or (
            after and after.bias.any()
        ):
            continue
        before = _as_affine(operations.get(clip.inputs[0]))
        if before and before.inputs == (x,) and clip.high > 0 and _matches_affine(before, clip.high / 6, clip.high / 2):
            scale = clip.high * (after.weight.ravel() if after else np.ones(before.groups))
            operations[gate], operations[tensor] = HardSwish(inputs=(x,)), make_affine(gate, scale, 0 * scale)
            return
