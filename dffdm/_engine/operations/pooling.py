"""The operations that change the size of each channel, with no weights."""

from dataclasses import dataclass

import numpy as np

from dffdm._engine.operations.base import Operation, Shape, extract_windows, require_integers
from dffdm._utils.arrays import Array
from dffdm.errors import require


@dataclass(frozen=True, eq=False, kw_only=True)
class Pool(Operation, abstract=True):
    """With `ceil_mode`, the last window may extend past the edge, as long as it starts inside the input."""

    size: tuple[int, int]
    stride: tuple[int, int] = (1, 1)
    pads: tuple[int, int, int, int] = (0, 0, 0, 0)  # top, left, bottom, right
    ceil_mode: bool = False

    def __post_init__(self) -> None:
        require_integers("size", self.size, 2, 1)
        require_integers("stride", self.stride, 2, 1)
        require_integers("pads", self.pads, 4, 0)
        require(all(pad < self.size[i % 2] for i, pad in enumerate(self.pads)), "pads must be under the window size")

    def infer_size(self, *operands: Shape) -> tuple[int, int]:
        def compute_length(i: int) -> int:
            span = operands[0][i] + self.pads[i] + self.pads[i + 2] - self.size[i]
            steps = -(-span // self.stride[i]) if self.ceil_mode else span // self.stride[i]
            return min(steps, (operands[0][i] + self.pads[i] - 1) // self.stride[i]) + 1

        return compute_length(0), compute_length(1)

    @property
    def window(self) -> tuple[int, ...]:
        return *self.size, *self.stride, *self.pads[:2]


class MaxPool(Pool):
    """Padding counts as negative infinity."""

    kernel = "max_pool"

    def apply(self, *operands: Array) -> Array:
        return extract_windows(self, operands[0], -np.inf).max((3, 4))


@dataclass(frozen=True, eq=False, kw_only=True)
class AveragePool(Pool):
    """With `count_include_pad`, the padding counts as zeros. Cells beyond the padding never count."""

    count_include_pad: bool = False
    kernel = "average_pool"

    @property
    def constants(self) -> tuple[float, ...]:
        """How far cells count beyond the top, left, bottom and right edges."""
        return tuple(float(pad if self.count_include_pad else 0) for pad in self.pads)

    def apply(self, *operands: Array) -> Array:
        sums = extract_windows(self, operands[0], 0).sum((3, 4))

        def count_cells(i: int) -> Array:
            starts = np.arange(sums.shape[i]) * self.stride[i] - self.pads[i]
            ends = np.minimum(starts + self.size[i], operands[0].shape[i] + self.constants[i + 2])
            return ends - np.maximum(starts, -self.constants[i])

        return sums / np.outer(count_cells(0), count_cells(1))[..., None]


class GlobalAveragePool(Operation):
    kernel, onnx_name = "global_average_pool", "GlobalAveragePool"

    def infer_size(self, *operands: Shape) -> tuple[int, int]:
        return 1, 1

    def apply(self, *operands: Array) -> Array:
        return operands[0].mean((0, 1), np.float64, keepdims=True)


@dataclass(frozen=True, eq=False, kw_only=True)
class Upsample(Operation):
    """Repeats each cell. A second input gives only a size to crop to, so that odd sizes match the finer level."""

    factor: int = 2
    arity, kernel = (1, 2), "upsample_nearest"

    def __post_init__(self) -> None:
        require_integers("factor", (self.factor,), 1, 1)

    def infer_size(self, *operands: Shape) -> tuple[int, int]:
        height, width = operands[0].height * self.factor, operands[0].width * self.factor
        if len(operands) == 1:
            return height, width
        require(operands[1].height <= height and operands[1].width <= width, "it is smaller than the size to crop to")
        return operands[1].height, operands[1].width

    @property
    def window(self) -> tuple[int, ...]:
        return 1, 1, self.factor, self.factor, 0, 0

    def apply(self, *operands: Array) -> Array:
        height, width = self.infer_size(*(Shape(*x.shape) for x in operands))
        return operands[0].repeat(self.factor, 0).repeat(self.factor, 1)[:height, :width]
