"""The operations with weights. A scale and shift for each channel is a depthwise 1x1 convolution."""

from dataclasses import dataclass

import numpy as np

from dffdm._engine.operations.base import (
    MAX_CHANNELS,
    Operation,
    Shape,
    extract_windows,
    require_floats,
    require_integers,
)
from dffdm._utils.arrays import Array, FloatArray
from dffdm.errors import require

# Seven bits, so that the sum of two products fits the 16-bit lanes of x86's byte multiply.
WEIGHT_LIMIT = 63
INPUT_LIMIT = 127
PAIRED_LIMIT = 128  # four products fit such a lane too, if their weights of one sign sum to no more than this


@dataclass(frozen=True, eq=False, kw_only=True)
class Conv(Operation):
    """Cross-correlation over zero padding. Depthwise when `groups` equals the channels."""

    weight: Array  # (outputs, inputs / groups, height, width)
    bias: Array
    stride: tuple[int, int] = (1, 1)
    pads: tuple[int, int, int, int] = (0, 0, 0, 0)  # top, left, bottom, right
    groups: int = 1

    def __post_init__(self) -> None:
        require(isinstance(self.weight, np.ndarray) and self.weight.ndim == 4, "weight must have four dimensions")
        require_integers("the kernel size", self.size, 2, 1)
        require_integers("stride", self.stride, 2, 1)
        require_integers("pads", self.pads, 4, 0)
        require_integers("groups", (self.groups,), 1, 1, MAX_CHANNELS)
        require_integers("channels", (len(self.weight), self.weight.shape[1] * self.groups), 2, 1, MAX_CHANNELS)
        require(len(self.weight) % self.groups == 0, "groups must divide the output channels")
        require_floats("bias", self.bias, self.weight.shape[:1])
        self._check_weight()

    def _check_weight(self) -> None:
        require_floats("weight", self.weight, self.weight.shape)

    @property
    def size(self) -> tuple[int, ...]:
        return self.weight.shape[2:]

    @property
    def window(self) -> tuple[int, ...]:
        return *self.size, *self.stride, *self.pads[:2]

    @property
    def depthwise(self) -> bool:
        return self.groups == len(self.weight) > 1 and self.weight.shape[1] == 1

    def infer_channels(self, *operands: int) -> int:
        expected = self.weight.shape[1] * self.groups
        require(operands[0] == expected, f"its weights take {expected} channels, but its input has {operands[0]}")
        return len(self.weight)

    def infer_size(self, *operands: Shape) -> tuple[int, int]:
        height, width = (
            (operands[0][i] + self.pads[i] + self.pads[i + 2] - self.size[i]) // self.stride[i] + 1 for i in (0, 1)
        )
        return height, width

    def apply(self, *operands: Array) -> Array:
        return self._correlate(*operands) + self.bias

    def _correlate(self, x: Array) -> Array:
        windows = extract_windows(self, x, 0)
        height, width = windows.shape[:2]
        patches = windows.reshape(height * width, self.groups, -1).transpose(1, 0, 2)
        weight = self.weight.astype(np.float32).reshape(self.groups, -1, patches.shape[2])
        return (patches @ weight.transpose(0, 2, 1)).transpose(1, 0, 2).reshape(height, width, -1)


class Dense(Conv):
    """A fully connected layer: a convolution whose window must be its entire input."""

    def infer_size(self, *operands: Shape) -> tuple[int, int]:
        require(
            operands[0][:2] == self.size, f"its weights take {self.size} cells, but its input has {operands[0][:2]}"
        )
        return super().infer_size(*operands)


@dataclass(frozen=True, eq=False, kw_only=True)
class QuantizedConv(Conv):
    """An ungrouped int8 convolution. The rounding is part of the model, so every backend does it."""

    input_scale: FloatArray  # one for each input channel
    output_scale: FloatArray  # one for each output channel

    def _check_weight(self) -> None:
        require(self.groups == 1, "an integer convolution has one group")
        require(
            self.weight.dtype == np.int8 and self.weight.min() >= -WEIGHT_LIMIT and self.weight.max() <= WEIGHT_LIMIT,
            f"weight must be int8 within +-{WEIGHT_LIMIT}",
        )
        require(self.weight[0].size * 255 * WEIGHT_LIMIT < 2**31, "its sums would not fit 32 bits")
        require_floats("input_scale", self.input_scale, self.weight.shape[1:2])
        require_floats("output_scale", self.output_scale, self.weight.shape[:1])
        require((self.input_scale > 1e-20).all(), "input_scale must be positive")

    def apply(self, *operands: Array) -> Array:
        quantized = np.rint(operands[0] / self.input_scale).clip(-INPUT_LIMIT, INPUT_LIMIT)
        return self._correlate(quantized) * self.output_scale + self.bias

    @classmethod
    def quantize(cls, conv: Conv, input_range: Array) -> QuantizedConv:
        """Quantize `conv` for inputs within +-`input_range`, which has one value for each channel."""
        step = np.maximum(input_range, 1e-6).astype(np.float32) / INPUT_LIMIT
        weight = conv.weight.astype(np.float32) * step[:, None, None]
        scale = np.maximum(np.abs(weight).max((1, 2, 3)), 1e-20) / WEIGHT_LIMIT
        # Weights whose paired sums are within the limit run faster. Rounding adds up to two.
        scale = np.maximum(scale, compute_paired_sums(weight) / (PAIRED_LIMIT - 2))
        quantized = np.rint(weight / scale[:, None, None, None]).astype(np.int8)
        geometry = {"inputs": conv.inputs, "stride": conv.stride, "pads": conv.pads, "groups": conv.groups}
        return cls(weight=quantized, bias=conv.bias, input_scale=step, output_scale=scale, **geometry)  # type: ignore[arg-type]

    def dequantize_weight(self) -> FloatArray:
        """The dequantized weights: those of the equivalent float convolution, apart from the input's rounding."""
        weight = self.weight * self.output_scale[:, None, None, None] / self.input_scale[:, None, None]
        return weight.astype(np.float32)


def compute_paired_sums(weight: Array) -> Array:
    """For each output, the largest one-signed sum of four weights that neighboring words put in one 16-bit lane."""
    outputs, inputs, height, _ = weight.shape
    pixels = np.pad(weight.transpose(0, 2, 3, 1), [(0, 0)] * 3 + [(0, -inputs % (4 if inputs <= 4 else 8))])
    rows = pixels.reshape(outputs, height, -1).astype(np.result_type(weight, np.int16))
    words = np.pad(rows, [(0, 0)] * 2 + [(0, -rows.shape[2] % 8)]).reshape(outputs, -1, 2, 2, 2)
    lane = [words[:, :, word, :, byte] for word in (0, 1) for byte in (0, 1)]
    return (sum(map(np.abs, lane)) + np.abs(sum(lane))).max((1, 2)) / 2
