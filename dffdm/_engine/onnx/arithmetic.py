"""Converts the operators of any rank. A converter returns None for a form that must run on the host."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from dffdm._engine import operations as ops
from dffdm._engine.array_operators import DTYPES
from dffdm._engine.onnx.constants import Dim
from dffdm._engine.onnx.nodes import Node
from dffdm._engine.onnx.views import BATCH, Builder, View
from dffdm._engine.operations.activations import FLOAT32_MAX
from dffdm._engine.postprocess import NCHW
from dffdm._engine.simplify import make_affine
from dffdm._utils.arrays import Array
from dffdm.errors import require


def _add_affine(builder: Builder, x: View, scale: Array | float, shift: Array | float) -> View:
    ones = np.ones(builder.channels[x.tensor])
    return builder.apply(x, make_affine(x.tensor, ones * scale, ones * shift))


def _convert_same_name(builder: Builder, node: Node, x: View) -> View:
    return builder.apply(x, getattr(ops, node.operator)(inputs=(x.tensor,)))


def _convert_tanh(builder: Builder, _: Node, x: View) -> View:
    x = _add_affine(builder, x, 2, 0)
    return _add_affine(builder, builder.apply(x, ops.Sigmoid(inputs=(x.tensor,))), 2, -1)


def _convert_clip(builder: Builder, node: Node, x: View) -> View:
    minimum, maximum = (builder.constants.get_optional(node.inputs, index) for index in (1, 2))
    high = FLOAT32_MAX if maximum is None else min(float(maximum.item()), FLOAT32_MAX)
    low = -FLOAT32_MAX if minimum is None else max(float(minimum.item()), -FLOAT32_MAX)
    return builder.apply(x, ops.Clip(inputs=(x.tensor,), low=min(low, high), high=high))


def _convert_prelu(builder: Builder, node: Node, x: View) -> View | None:
    slope, constant = builder.get_per_channel(x, node.inputs[1]), builder.constants[node.inputs[1]]
    # MXNet exported per-channel slopes as a 1-D tensor, which ONNX would broadcast along the width.
    size = builder.sizes[x.tensor]
    if x.axes == NCHW and constant.shape == (builder.channels[x.tensor],) and size and size[1] != len(constant):
        slope = constant
    return None if slope is None else builder.apply(x, ops.PRelu(inputs=(x.tensor,), slope=slope.astype("f4")))


def _convert_batch_norm(builder: Builder, node: Node, x: View) -> View | None:
    gamma, beta, mean, variance = (builder.constants[name].astype(np.float64) for name in node.inputs[1:])
    variance += node.attributes["epsilon"]
    require((variance > 0).all(), "its variance must be positive")
    if x.axes[1] != "c" or gamma.ndim != 1:
        return None
    channels = builder.channels[x.tensor]
    require(len(gamma) == channels, f"it has {len(gamma)} channels, but its input has {channels}")
    scale = gamma / np.sqrt(variance)
    return _add_affine(builder, x, scale, beta - mean * scale)


def _convert_softmax(builder: Builder, node: Node, x: View) -> View | None:
    return _convert_same_name(builder, node, x) if x.axes[node.attributes.get("axis", -1)] == "c" else None


def _get_axes(builder: Builder, node: Node, rank: int) -> set[int]:
    """The node's second input, as non-negative indices."""
    axes = builder.constants.get_optional(node.inputs, 1)
    return set() if axes is None else {range(rank)[axis] for axis in axes.ravel()}


def _drop_axes(x: View, indices: set[int]) -> tuple[str, ...]:
    return tuple(axis for index, axis in enumerate(x.axes) if index not in indices)


def _convert_mean(builder: Builder, node: Node, x: View) -> View | None:
    reduced = _get_axes(builder, node, len(x.axes))
    if sorted("".join(x.axes[index] for index in reduced)) != ["h", "w"]:
        return None
    axes = x.axes if node.attributes.get("keepdims", 1) else _drop_axes(x, reduced)
    return builder.make_view(builder.add(ops.GlobalAveragePool(inputs=(x.tensor,))), axes)


def _convert_matmul(builder: Builder, node: Node, x: View) -> View | None:
    """Over the channels it is a 1x1 convolution, and over a flattened tensor it is a dense layer."""
    matrix, last_axis, channels = builder.constants[node.inputs[1]], x.axes[-1], builder.channels[x.tensor]
    if matrix.ndim != 2 or matrix.shape[1] > ops.MAX_CHANNELS:
        return None
    bias = np.zeros(matrix.shape[1], np.float32)
    if last_axis == "c":
        op_type = ops.Dense if builder.is_1x1(x.tensor) else ops.Conv
        return builder.apply(x, op_type(inputs=(x.tensor,), weight=matrix.T[..., None, None], bias=bias))
    size = builder.sizes[x.tensor] or ((1, 1) if len(matrix) == channels else None)
    if sorted(last_axis) != ["c", "h", "w"] or not size or max(size) > ops.MAX_WINDOW:
        return None
    lengths = {"c": channels, "h": size[0], "w": size[1]}
    weight = matrix.reshape(*(lengths[letter] for letter in last_axis), len(bias))
    weight = weight.transpose(3, *map(last_axis.index, "chw"))
    return builder.apply(x, ops.Dense(inputs=(x.tensor,), weight=weight, bias=bias))


def _convert_transpose(builder: Builder, node: Node, x: View) -> View:
    order = node.attributes.get("perm", range(len(x.axes))[::-1])
    require(sorted(order) == list(range(len(x.axes))), "its perm does not fit its input")
    return builder.make_view(x.tensor, tuple(x.axes[index] for index in order))


def _convert_flatten(builder: Builder, node: Node, x: View) -> View:
    axis = node.attributes.get("axis", 1)
    return builder.make_view(x.tensor, ("".join(x.axes[:axis]), "".join(x.axes[axis:])))


def _convert_squeeze(builder: Builder, node: Node, x: View) -> View | None:
    squeezed = _get_axes(builder, node, len(x.axes))
    unit_axes = ("", "h", "w") if builder.is_1x1(x.tensor) else ("",)
    if squeezed and all(x.axes[index] in unit_axes for index in squeezed):
        return builder.make_view(x.tensor, _drop_axes(x, squeezed))
    return None


def _convert_unsqueeze(builder: Builder, node: Node, x: View) -> View:
    rank = len(x.axes) + builder.constants[node.inputs[1]].size
    inserted, axes = _get_axes(builder, node, rank), iter(x.axes)
    return builder.make_view(x.tensor, tuple("" if index in inserted else next(axes) for index in range(rank)))


def _convert_reshape(builder: Builder, node: Node, x: View) -> View | None:
    """Supports flattening each batch item, and any layout of a 1x1 tensor."""
    target, shape = builder.constants[node.inputs[1]].tolist(), builder.get_shape(x)
    if x.axes[:1] != ("n",) or len(target) < 2 or (node.attributes.get("allowzero") and 0 in target):
        return None
    first, *rest = (builder.resolve_dim(dim or shape[index]) for index, dim in enumerate(target))
    flat_axis = "".join(x.axes[1:])
    batch, flat = builder.resolve_dim(BATCH), builder.resolve_dim(Dim(x.tensor, flat_axis))
    non_unit = [dim for dim in rest if dim != 1] or [1]
    if (first, non_unit) not in ((batch, [-1]), (batch, [flat]), (-1, [flat])):
        return None
    if len(rest) > 1 and not builder.is_1x1(x.tensor):
        return None
    axes = [""] * len(rest)
    axes[rest.index(non_unit[0])] = flat_axis
    return builder.make_view(x.tensor, ("n", *axes))


def _record_expand(builder: Builder, node: Node, x: View) -> None:
    """Expand runs on the host, but a Mul can broadcast its 1x1 input instead."""
    if builder.is_1x1(x.tensor):
        builder.expansions[node.output] = x, list(map(builder.resolve_dim, builder.constants[node.inputs[1]].tolist()))


def _bypass_expand(builder: Builder, name: str, other: View | None) -> View | None:
    source, shape = builder.expansions.get(name, (None, None))
    return source if other and shape == list(map(builder.resolve_dim, builder.get_shape(other))) else None


def _convert_with_constant(builder: Builder, node: Node) -> View | None:
    swapped = node.inputs[0] not in builder.views
    x = builder.views.get(node.inputs[swapped])
    if x is None or (constant := builder.get_per_channel(x, node.inputs[not swapped])) is None:
        return None
    match node.operator:
        case "Add":
            return _add_affine(builder, x, 1, constant)
        case "Sub":
            return _add_affine(builder, x, -1, constant) if swapped else _add_affine(builder, x, 1, -constant)
        case "Mul":
            return _add_affine(builder, x, constant, 0)
    return None if swapped or not constant.all() else _add_affine(builder, x, 1 / constant, 0)


def _convert_binary(builder: Builder, node: Node) -> View | None:
    a, b = map(builder.views.get, node.inputs)
    if node.operator == "Mul":
        a, b = a or _bypass_expand(builder, node.inputs[0], b), b or _bypass_expand(builder, node.inputs[1], a)
    if a is None or b is None:
        return _convert_with_constant(builder, node)
    if a.axes != b.axes or node.operator == "Div":
        return None
    a_channels, b_channels = builder.channels[a.tensor], builder.channels[b.tensor]
    same_channels = a_channels == b_channels
    if node.operator == "Mul" and "c" in a.axes:  # Multiply broadcasts a 1x1 input, and a second of one channel
        a, b = (a, b) if a_channels >= b_channels else (b, a)
        fits = (same_channels or 1 in (a_channels, b_channels)) and (
            _broadcasts_as_1x1(builder, a.tensor, b.tensor) or builder.can_match(a, b)
        )
    else:
        fits = same_channels and builder.can_match(a, b)
    if not fits:
        return None
    b = _add_affine(builder, b, -1, 0) if node.operator == "Sub" else b
    op_type = ops.Multiply if node.operator == "Mul" else ops.Add
    return builder.apply(a, op_type(inputs=(a.tensor, b.tensor)))


def _broadcasts_as_1x1(builder: Builder, a: int, b: int) -> bool:
    """A dynamic tensor that is the smaller on both axes can only be broadcast when it is 1x1."""
    small, large = sorted(map(builder.probe_size, (a, b)))
    return small == (1, 1) or (not builder.input_size and small[0] < large[0] and small[1] < large[1])


def _convert_concat(builder: Builder, node: Node) -> View | None:
    parts = [builder.views[name] for name in node.inputs if name in builder.views]
    if len(parts) < len(node.inputs) or parts[0].axes[node.attributes["axis"]] != "c":
        return None
    channels = sum(builder.channels[x.tensor] for x in parts)
    if channels > ops.MAX_CHANNELS or not all(builder.can_match(parts[0], x) for x in parts):
        return None
    return reduce(builder.concatenate, parts)


# The first input is a view, and the others are constants.
_UNARY: dict[str, Callable[[Builder, Node, View], View | None]] = {
    **dict.fromkeys(["HardSwish", "Relu", "Sigmoid"], _convert_same_name),
    "BatchNormalization": _convert_batch_norm,
    "Cast": lambda _, node, x: x if DTYPES[node.attributes["to"]] == "f4" else None,
    "Clip": _convert_clip,
    "Expand": _record_expand,
    "Flatten": _convert_flatten,
    "Identity": lambda _, __, x: x,
    "MatMul": _convert_matmul,
    "PRelu": _convert_prelu,
    "ReduceMean": _convert_mean,
    "Reshape": _convert_reshape,
    "Softmax": _convert_softmax,
    "Squeeze": _convert_squeeze,
    "Tanh": _convert_tanh,
    "Transpose": _convert_transpose,
    "Unsqueeze": _convert_unsqueeze,
}
_N_ARY = {**dict.fromkeys(["Add", "Sub", "Mul", "Div"], _convert_binary), "Concat": _convert_concat}
CONVERTIBLE = {*_UNARY, *_N_ARY}


def convert_node(builder: Builder, node: Node) -> View | None:
    if node.operator in _N_ARY:
        return _N_ARY[node.operator](builder, node)
    first, *others = node.inputs
    takes_shape = node.operator in ("Expand", "Reshape")
    is_constant = builder.constants.__contains__ if takes_shape else builder.constants.is_numeric
    if node.operator in _UNARY and first in builder.views and all(map(is_constant, filter(None, others))):
        return _UNARY[node.operator](builder, node, builder.views[first])
    return None
