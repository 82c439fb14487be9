"""The constants of an ONNX graph: weights, and folded shape arithmetic."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from dffdm._engine.array_operators import DATA_MOVEMENT, DTYPES, ELEMENTWISE, OPERATORS
from dffdm._utils.arrays import Array
from dffdm.errors import require

MAX_ELEMENTS = 1 << 28  # in all of a file's constants


@dataclass(frozen=True)
class Dim:
    """A symbolic dimension: the length of one axis of an engine tensor, known only at run time."""

    tensor: int
    axis: str  # as in postprocess.OutputView


class Constants:
    """Arrays by name. Initializers are loaded lazily, so unused weights cost nothing."""

    def __init__(self, initializers: Sequence[onnx.TensorProto], directory: Path) -> None:
        self._initializers = {tensor.name: tensor for tensor in initializers}
        self._arrays: dict[str, Array] = {}
        self._directory = directory.resolve()
        self._element_count = 0

    def __contains__(self, name: str) -> bool:
        return name in self._arrays or name in self._initializers

    def __getitem__(self, name: str) -> Array:
        require(name in self, f"its input {name!r} must be a constant")
        if name not in self._arrays:
            self[name] = self._initializers[name]
        return self._arrays[name]

    def __setitem__(self, name: str, value: Any) -> None:
        array = self._load_tensor(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)
        if array.dtype == object and not any(isinstance(element, Dim) for element in array.flat):
            array = array.astype(np.int64)
        self._arrays[name] = array.astype(np.float32, copy=False) if array.dtype.kind == "f" else array

    def is_numeric(self, name: str) -> bool:
        """Whether `name` is a constant without symbolic dimensions."""
        return name in self and self[name].dtype != object

    def get_optional(self, names: Sequence[str], index: int) -> Array | None:
        name = names[index] if index < len(names) else ""
        return self[name] if name and self[name].size else None

    def fold(self, operator: str, names: Sequence[str], attributes: dict[str, Any]) -> Array | None:
        """Evaluate one of OPERATORS, or return None if its inputs are not constant."""
        present = [name for name in names if name]
        may_be_symbolic = present if operator == "Concat" else present[:1] if operator in DATA_MOVEMENT else []
        if not all(name in self if name in may_be_symbolic else self.is_numeric(name) for name in present):
            return None
        arrays = [self[name] for name in present]
        if operator == "Cast" and arrays[0].dtype == object and DTYPES[attributes["to"]] not in ("i4", "i8"):
            return None
        self._reserve(_bound_allocation(operator, arrays))
        with np.errstate(all="ignore"):
            return np.asarray(OPERATORS[operator](*(self[name] if name else None for name in names), **attributes))

    def _reserve(self, shape: Sequence[int]) -> None:
        """Count an array before allocating it, since a small file can request any size."""
        require(all(length >= 0 for length in shape), f"a tensor has the shape {list(shape)}")
        self._element_count += math.prod(shape)
        require(self._element_count <= MAX_ELEMENTS, f"the weights exceed the limit of {MAX_ELEMENTS:,} elements")

    def _load_tensor(self, tensor: onnx.TensorProto) -> Array:
        self._reserve(tensor.dims)
        if tensor.data_location != onnx.TensorProto.EXTERNAL:
            return onnx.numpy_helper.to_array(tensor)
        entries = {entry.key: entry.value for entry in tensor.external_data}
        path = (self._directory / entries["location"]).resolve()
        require(path.is_relative_to(self._directory), f"its weights are outside the model's directory, in {path}")
        require(path.is_file(), f"its external weights file {path} is missing")
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
        data = np.fromfile(path, dtype, math.prod(tensor.dims), offset=int(entries.get("offset", 0)))
        return data.reshape(tuple(tensor.dims))


def _bound_allocation(operator: str, inputs: list[Array]) -> Sequence[int]:
    """A shape with at least as many elements as the operator allocates."""
    if operator in ("Identity", "Squeeze", "Transpose", "Unsqueeze"):
        return [0]
    if operator in ELEMENTWISE:
        return np.broadcast_shapes(*(array.shape for array in inputs))
    if operator == "Expand":
        return [inputs[0].size, *inputs[1].tolist()]
    sizes = [array.size for array in inputs]
    return sizes if operator in ("Gather", "MatMul") else [sum(sizes)]
