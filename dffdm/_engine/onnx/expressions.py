"""Builds an ONNX model from NumPy-style expressions."""

import itertools
from collections.abc import Callable
from functools import partial, partialmethod
from typing import Any

import numpy as np
import onnx

OPSET = 18
IR_VERSION = 8  # the oldest for that opset, since runtimes reject unknown versions
END = 2**62  # a slice end past any axis
type Dims = list[int | str]  # a shape, with names for dynamic dimensions


class Tensor:
    """A symbolic tensor. Other operands become float32 constants."""

    __array_ufunc__ = None  # so that `array * tensor` calls __rmul__

    def __init__(self, writer: Writer, name: str) -> None:
        self.writer, self.name = writer, name

    def op(self, operator: str, *others: Any, **attributes: Any) -> Tensor:
        """Add a node with this tensor as its first input."""
        return self.writer(operator, self, *others, **attributes)

    def _binary(self, operator: str, other: Any, swapped: bool = False) -> Tensor:
        other = other if isinstance(other, Tensor) else np.asarray(other, np.float32)
        return self.writer(operator, other, self) if swapped else self.op(operator, other)

    __add__ = __radd__ = partialmethod(_binary, "Add")
    __mul__ = __rmul__ = partialmethod(_binary, "Mul")
    __sub__, __rsub__ = partialmethod(_binary, "Sub"), partialmethod(_binary, "Sub", swapped=True)
    __truediv__, __rtruediv__ = partialmethod(_binary, "Div"), partialmethod(_binary, "Div", swapped=True)
    __lt__, __le__ = partialmethod(_binary, "Less"), partialmethod(_binary, "LessOrEqual")
    __gt__, __ge__ = partialmethod(_binary, "Greater"), partialmethod(_binary, "GreaterOrEqual")
    __and__, __or__ = partialmethod(_binary, "And"), partialmethod(_binary, "Or")
    __pow__, __matmul__ = partialmethod(_binary, "Pow"), partialmethod(_binary, "MatMul")
    maximum, minimum = partialmethod(_binary, "Max"), partialmethod(_binary, "Min")

    def __invert__(self) -> Tensor:
        return self.op("Not")

    def __getitem__(self, key: Any) -> Tensor:
        """One index for each leading axis: a slice, None, a number, or a tensor of indices (on the last one given)."""
        result, axis = self, 0
        for index in key if isinstance(key, tuple) else (key,):
            if index is None:
                result = result.op("Unsqueeze", [axis])
            elif not isinstance(index, slice):
                result, axis = result.op("Gather", index, axis=axis), axis - 1
            elif index != slice(None):
                result = result.op("Slice", [index.start or 0], [index.stop or END], [axis], [index.step or 1])
            axis += 1
        return result

    def astype(self, dtype: type) -> Tensor:
        return self.op("Cast", to=_to_onnx_type(dtype))

    def reshape(self, *shape: int) -> Tensor:
        """A dimension of 0 is unchanged."""
        return self.op("Reshape", shape)

    def transpose(self, *axes: int) -> Tensor:
        return self.op("Transpose", perm=axes)

    def reduce(self, reduction: str, *axes: int, keepdims: bool = False) -> Tensor:
        """`reduction` is Sum, Mean, Max, Min or L2."""
        return self.op(f"Reduce{reduction}", axes, keepdims=int(keepdims))

    def any(self) -> Tensor:
        """Reduce a 1-D boolean tensor."""
        return self.astype(np.float32).reduce("Max", 0) > 0

    def dim(self, axis: int) -> Tensor:
        """The length of an axis, as a float."""
        return self.op("Shape")[axis].astype(np.float32)

    def range(self) -> Tensor:
        """The floats 0, 1, ... below this number."""
        return self.writer("Range", 0.0, self, 1.0)


type LoopFunction = Callable[[Tensor, Tensor], Tensor]  # of the iteration number and the state


class Writer:
    """Collects nodes. `writer("Relu", x)` adds one; other inputs than tensors become constants, and None is absent."""

    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[object, onnx.TensorProto] = {}
        self._inputs: list[onnx.ValueInfoProto] = []
        self._counter = itertools.count()

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> Tensor:
        tensors = [x if x is None or isinstance(x, Tensor) else self.constant(x) for x in inputs]
        names = ["" if tensor is None else tensor.name for tensor in tensors]
        result = self._new_tensor(operator)
        self._nodes.append(onnx.helper.make_node(operator, names, [result.name], result.name, **attributes))
        return result

    def constant(self, value: Any) -> Tensor:
        """Floats become float32. Equal constants are stored once."""
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        key = array.dtype, array.shape, array.tobytes()
        if key not in self._constants:
            self._constants[key] = onnx.numpy_helper.from_array(array, self._new_tensor("constant").name)
        return Tensor(self, self._constants[key].name)

    def input(self, name: str, dtype: type, shape: Dims) -> Tensor:
        self._inputs.append(_declare(name, dtype, shape))
        return Tensor(self, name)

    def loop(self, count: Tensor, state: Tensor, step: LoopFunction, condition: LoopFunction | None = None) -> Tensor:
        """A Loop of `state = step(iteration, state)`, up to `count` times and while `condition` holds."""
        first = condition(self.constant(0.0), state) if condition else True
        index, running, before = (self._new_tensor(name) for name in ("index", "running", "state"))
        outer, self._nodes = self._nodes, []
        iteration = index.astype(np.float32)
        after = step(iteration, before)
        proceed = condition(iteration + 1, after) if condition else running.op("Identity")
        inputs = _declare(index.name, np.int64, []), _declare(running.name, bool, []), _declare(before.name)
        outputs = _declare(proceed.name, bool, []), _declare(after.name)
        body, self._nodes = onnx.helper.make_graph(self._nodes, "step", inputs, outputs), outer
        return self("Loop", count.astype(np.int64), first, state, body=body)

    def model(self, outputs: dict[str, tuple[Tensor, Dims]]) -> onnx.ModelProto:
        """`outputs` maps each public name to a float tensor and its shape."""
        aliases = [onnx.helper.make_node("Identity", [result.name], [name]) for name, (result, _) in outputs.items()]
        declared = [_declare(name, np.float32, shape) for name, (_, shape) in outputs.items()]
        graph = onnx.helper.make_graph(
            self._nodes + aliases, "dffdm", self._inputs, declared, [*self._constants.values()]
        )
        opsets = [onnx.helper.make_opsetid("", OPSET)]
        return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="dffdm")

    def _new_tensor(self, prefix: str) -> Tensor:
        return Tensor(self, f"{prefix}_{next(self._counter)}")


def concatenate(axis: int, *parts: Tensor) -> Tensor:
    return parts[0].op("Concat", *parts[1:], axis=axis)


def stack(*parts: Tensor) -> Tensor:
    """Along a new last axis."""
    return concatenate(-1, *(part.op("Unsqueeze", [-1]) for part in parts))


# NumPy's names. The first argument must be a Tensor.
minimum, maximum = Tensor.minimum, Tensor.maximum
rint, where = partial(Tensor.op, operator="Round"), lambda condition, a, b: condition.op("Where", a, b)


def _to_onnx_type(dtype: type) -> int:
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _declare(name: str, dtype: type = np.float32, shape: Dims | None = None) -> onnx.ValueInfoProto:
    return onnx.helper.make_tensor_value_info(name, _to_onnx_type(dtype), shape)
