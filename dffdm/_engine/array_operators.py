"""ONNX opset 18 operators in NumPy, for constant folding and host post-processing."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from dffdm._engine.operations.activations import hard_swish, sigmoid
from dffdm._engine.operations.pixelwise import softmax
from dffdm._utils.arrays import Array

# By TensorProto.DataType. Floats of every width become float32.
DTYPES = {1: "f4", 2: "u1", 3: "i1", 6: "i4", 7: "i8", 9: "?", 10: "f4", 11: "f4"}


def _batch_norm(x: Array, scale: Array, shift: Array, mean: Array, variance: Array, epsilon: float) -> Array:
    shape = scale.shape + (1,) * (x.ndim - 1 - scale.ndim)
    return (x - mean.reshape(shape)) * (scale / np.sqrt(variance + epsilon)).reshape(shape) + shift.reshape(shape)


def _clip(x: Array, low: Array | None = None, high: Array | None = None) -> Array:
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


def _flatten(x: Array, axis: int = 1) -> Array:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def _log_softmax(x: Array, axis: int = -1) -> Array:
    x = x - x.max(axis, keepdims=True)
    return x - np.log(np.exp(x).sum(axis, keepdims=True))


def _lp_normalize(x: Array, axis: int = -1, p: int = 2) -> Array:
    norm = np.linalg.norm(x, p, axis, keepdims=True)
    return x / np.where(norm == 0, 1, norm)


def _reduce(
    function: Callable[..., Array],
    x: Array,
    axes: Array | None = None,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Array:
    axis = tuple(axes) if axes is not None and axes.size else () if noop_with_empty_axes else None
    return function(x, axis=axis, keepdims=bool(keepdims)).astype(x.dtype)


def _reshape(x: Array, shape: Array, allowzero: int = 0) -> Array:
    return x.reshape([length if length or allowzero else x.shape[axis] for axis, length in enumerate(shape.tolist())])


def _slice(x: Array, starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None) -> Array:
    index = [slice(None)] * x.ndim
    for i, axis in enumerate(range(len(starts)) if axes is None else axes):
        index[axis] = slice(max(starts[i], -x.shape[axis]), ends[i], None if steps is None else steps[i])
    return x[tuple(index)]


def _squeeze(x: Array, axes: Sequence[int] | None = None) -> Array:
    return x.squeeze(None if axes is None else tuple(axes))


# These do no arithmetic, so they also work on a shape with symbolic dimensions.
DATA_MOVEMENT: dict[str, Callable[..., Any]] = {
    "Cast": lambda x, to: x if x.dtype == object else x.astype(DTYPES[to]),
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Flatten": _flatten,
    "Gather": lambda x, indices, axis=0: x.take(indices, axis),
    "Identity": lambda x: x,
    "Reshape": _reshape,
    "Slice": _slice,
    "Squeeze": _squeeze,
    "Transpose": lambda x, perm=None: x.transpose(perm),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, tuple(axes.ravel())),
}
# Wrapped, because a ufunc would take a surplus input as its `out` argument.
ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "Abs": lambda x: np.abs(x),
    "Add": lambda a, b: a + b,
    "Clip": _clip,
    "Div": lambda a, b: a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b,
    "Exp": lambda x: np.exp(x),
    "HardSwish": hard_swish,
    "Max": lambda a, b: np.maximum(a, b),
    "Min": lambda a, b: np.minimum(a, b),
    "Mul": lambda a, b: a * b,
    "Pow": lambda a, b: np.power(a, b).astype(a.dtype),
    "PRelu": lambda x, slope: np.where(x < 0, x * slope, x),
    "Relu": lambda x: np.maximum(x, 0),
    "Sigmoid": sigmoid,
    "Sqrt": lambda x: np.sqrt(x),
    "Sub": lambda a, b: a - b,
    "Tanh": lambda x: np.tanh(x),
}
OPERATORS: dict[str, Callable[..., Any]] = {
    **DATA_MOVEMENT,
    **ELEMENTWISE,
    "BatchNormalization": _batch_norm,
    "Expand": lambda x, shape: np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape))).copy(),
    "LogSoftmax": _log_softmax,
    "LpNormalization": _lp_normalize,
    "MatMul": lambda a, b: a @ b,
    "ReduceL2": partial(_reduce, lambda x, **options: np.sqrt(np.sum(x * x, **options))),
    "ReduceMean": partial(_reduce, np.mean),
    "ReduceSum": partial(_reduce, np.sum),
    "Shape": lambda x, start=0, end=None: np.array(x.shape[start:end], np.int64),
    "Softmax": softmax,
}
