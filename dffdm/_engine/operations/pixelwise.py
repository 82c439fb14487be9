"""The operations that work within each pixel: across its channels, or on two tensors."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dffdm._engine.operations.base import MAX_CHANNELS, Operation, Shape, require_integers
from dffdm._utils.arrays import Array
from dffdm.errors import require


def softmax(x: Array, axis: int = -1) -> Array:
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


@dataclass(frozen=True, eq=False, kw_only=True)
class Lrn(Operation):
    """Local response normalization across channels, as in ONNX and Caffe: alpha is divided by the size."""

    size: int = 5
    alpha: float = 1e-4
    beta: float = 0.75
    bias: float = 1.0
    kernel, onnx_name = "lrn", "LRN"

    def __post_init__(self) -> None:
        require_integers("size", (self.size,), 1, 1)
        numbers = self.alpha, self.beta, self.bias
        require(all(isinstance(v, int | float) and math.isfinite(v) for v in numbers), "its constants must be numbers")
        require(self.alpha >= 0 and self.bias > 0, "alpha must not be negative, and bias must be positive")

    @property
    def window(self) -> tuple[int, ...]:
        return 1, self.size, 1, 1, 0, 0

    @property
    def constants(self) -> tuple[float, ...]:
        return float(self.alpha), float(self.beta), float(self.bias)

    def apply(self, *operands: Array) -> Array:
        squares = np.pad(operands[0] ** 2, ((0, 0), (0, 0), ((self.size - 1) // 2, self.size // 2)))
        sums = sliding_window_view(squares, self.size, 2).sum(3)
        return operands[0] * (self.bias + self.alpha / self.size * sums) ** -self.beta


class Softmax(Operation):
    """Across channels."""

    kernel = "softmax"

    def apply(self, *operands: Array) -> Array:
        return softmax(operands[0])


class Join(Operation, abstract=True):
    """A binary operation on tensors of equal height and width."""

    arity = (2,)

    def infer_size(self, *operands: Shape) -> tuple[int, int]:
        require(
            operands[0][:2] == operands[1][:2], f"its inputs differ in size: {operands[0][:2]} and {operands[1][:2]}"
        )
        return super().infer_size(*operands)


class Add(Join):
    onnx_name = "Add"

    def infer_channels(self, *operands: int) -> int:
        require(operands[0] == operands[1], f"its inputs have {operands[0]} and {operands[1]} channels")
        return operands[0]

    def apply(self, *operands: Array) -> Array:
        return operands[0] + operands[1]


class Multiply(Join):
    """Either input may broadcast one pixel, and the second may broadcast one channel."""

    kernel, onnx_name = "multiply", "Mul"

    def infer_channels(self, *operands: int) -> int:
        require(operands[1] in (1, operands[0]), f"its inputs have {operands[0]} and {operands[1]} channels")
        return operands[0]

    def infer_size(self, *operands: Shape) -> tuple[int, int]:
        sizes = operands[0][:2], operands[1][:2]
        return max(sizes) if (1, 1) in sizes else super().infer_size(*operands)

    def apply(self, *operands: Array) -> Array:
        return operands[0] * operands[1]


class Concat(Join):
    """The first input's channels, and then the second's."""

    kernel = "concat"

    def infer_channels(self, *operands: int) -> int:
        require(sum(operands) <= MAX_CHANNELS, f"it has more than {MAX_CHANNELS} channels")
        return sum(operands)

    def apply(self, *operands: Array) -> Array:
        return np.concatenate(operands, 2)
