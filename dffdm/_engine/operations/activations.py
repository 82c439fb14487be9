"""Elementwise functions. They have no kernel: each is fused into the epilogue of the preceding step."""

from dataclasses import dataclass

import numpy as np

from dffdm._engine.operations.base import Operation, require_floats
from dffdm._utils.arrays import Array
from dffdm.errors import require

FLOAT32_MAX = float(np.finfo(np.float32).max)


def sigmoid(x: Array) -> Array:
    return np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x)))


def hard_swish(x: Array) -> Array:
    return x * np.clip(x / 6 + 0.5, 0, 1)


class Activation(Operation, abstract=True):
    pass


class Relu(Activation):
    onnx_name = "Relu"

    def apply(self, *operands: Array) -> Array:
        return np.maximum(operands[0], 0)


@dataclass(frozen=True, eq=False, kw_only=True)
class PRelu(Activation):
    """Multiplies negative values by their channel's slope. A leaky ReLU has equal slopes."""

    slope: Array

    def infer_channels(self, *operands: int) -> int:
        require_floats("slope", self.slope, operands)
        return operands[0]

    def apply(self, *operands: Array) -> Array:
        return np.where(operands[0] < 0, operands[0] * self.slope, operands[0])


@dataclass(frozen=True, eq=False, kw_only=True)
class Clip(Activation):
    low: float = -FLOAT32_MAX
    high: float = FLOAT32_MAX

    def __post_init__(self) -> None:
        is_numeric = all(isinstance(v, int | float) for v in (self.low, self.high))
        require(
            is_numeric and -FLOAT32_MAX <= self.low <= self.high <= FLOAT32_MAX,
            "low and high must be finite, with low <= high",
        )

    def apply(self, *operands: Array) -> Array:
        return operands[0].clip(self.low, self.high)


class HardSwish(Activation):
    onnx_name = "HardSwish"

    def apply(self, *operands: Array) -> Array:
        return hard_swish(operands[0])


class Sigmoid(Activation):
    onnx_name = "Sigmoid"

    def apply(self, *operands: Array) -> Array:
        return sigmoid(operands[0])


class Swish(Activation):
    """Also called SiLU."""

    def apply(self, *operands: Array) -> Array:
        return operands[0] * sigmoid(operands[0])
