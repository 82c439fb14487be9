"""Writes a Graph as standard ONNX operators."""

from dataclasses import fields

import numpy as np
import onnx

from dffdm._engine import operations as ops
from dffdm._engine.graph import Graph
from dffdm._engine.onnx.expressions import Dims, Tensor, Writer
from dffdm._engine.operations import INPUT_LIMIT, Conv, Operation, QuantizedConv, Shape, Upsample
from dffdm.errors import require


def to_onnx(graph: Graph, size: tuple[int, int] | None = None) -> onnx.ModelProto:
    """Export from NCHW `input` to `output0`, ..., with a static or a dynamic size.

    Integer convolutions are dequantized, so that any runtime can load it.
    """
    require(graph.postprocess is None, "a graph with host post-processing cannot be exported")
    shapes = graph.infer_shapes(*size) if size else None

    def get_shape(tensor: int) -> Dims:
        if shapes:
            return [1, graph.channels[tensor], *shapes[tensor][:2]]
        return ["batch", graph.channels[tensor], f"height{tensor}", f"width{tensor}"]

    writer = Writer()
    results = write_graph(graph, writer.input("input", np.float32, get_shape(0)), shapes, quantize=False)
    outputs = zip(results, map(get_shape, graph.outputs), strict=True)
    return writer.model({f"output{index}": output for index, output in enumerate(outputs)})


def write_graph(graph: Graph, x: Tensor, shapes: list[Shape] | None = None, quantize: bool = True) -> list[Tensor]:
    """The graph's outputs for an NCHW input. `shapes` are those of its tensors, if the input size is static."""
    tensors = [x]
    for operation in graph.operations:
        tensors.append(_write_operation(operation, [tensors[i] for i in operation.inputs], shapes, quantize))
    return [tensors[tensor] for tensor in graph.outputs]


def _write_operation(op: Operation, inputs: list[Tensor], shapes: list[Shape] | None, quantize: bool) -> Tensor:
    x = inputs[0]
    match op:
        case Conv():
            return _write_conv(op, x, quantize)
        case ops.MaxPool():
            return x.op("MaxPool", **_get_pool_attributes(op))
        case ops.AveragePool():
            return x.op("AveragePool", **_get_pool_attributes(op), count_include_pad=int(op.count_include_pad))
        case ops.PRelu():
            return x.op("PRelu", op.slope[:, None, None])
        case ops.Clip():
            return x.op("Clip", float(op.low), float(op.high))
        case ops.Swish():
            return x * x.op("Sigmoid")
        case ops.Concat() | ops.Softmax():
            return x.op(type(op).__name__, *inputs[1:], axis=1)
        case Upsample():
            return _write_upsample(op, inputs, shapes)
    attributes = {field.name: field.type(getattr(op, field.name)) for field in fields(op)[1:]}  # type: ignore[operator]
    return x.op(op.onnx_name, *inputs[1:], **attributes)


def _get_pool_attributes(pool: ops.Pool) -> dict[str, object]:
    return {"kernel_shape": pool.size, "strides": pool.stride, "pads": pool.pads, "ceil_mode": int(pool.ceil_mode)}


def _write_conv(conv: Conv, x: Tensor, quantize: bool) -> Tensor:
    if not isinstance(conv, QuantizedConv):
        weight = x.writer.constant(conv.weight)
    elif quantize:
        x = (x / conv.input_scale[:, None, None]).op("Round").op("Clip", float(-INPUT_LIMIT), float(INPUT_LIMIT))
        # Stored as int8; a runtime folds this at load time.
        weight = x.writer.constant(conv.weight).astype(np.float32) * conv.output_scale[:, None, None, None]
    else:
        weight = x.writer.constant(conv.dequantize_weight())
    window = {"kernel_shape": conv.size, "strides": conv.stride, "pads": conv.pads}
    return x.op("Conv", weight, conv.bias, group=conv.groups, **window)


def _write_upsample(upsample: Upsample, inputs: list[Tensor], shapes: list[Shape] | None) -> Tensor:
    modes = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    x = inputs[0].op("Resize", None, [1.0, 1.0, upsample.factor, upsample.factor], **modes)
    if len(inputs) == 1:
        return x
    if shapes is None:
        return x.op("Slice", [0, 0], inputs[1].op("Shape", start=2), [2, 3])
    source, target = (shapes[i][:2] for i in upsample.inputs)
    return (
        x if target == tuple(length * upsample.factor for length in source) else x.op("Slice", [0, 0], target, [2, 3])
    )
