"""The base class of operations, and their shared checks."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dffdm._utils.arrays import Array
from dffdm.errors import ModelError, require

MAX_WINDOW = 64  # for kernels, strides, padding and upsampling
MAX_CHANNELS = 16384
OPERATIONS: dict[str, type[Operation]] = {}  # by their names in a model file


class Shape(NamedTuple):
    height: int
    width: int
    channels: int


def require_integers(name: str, values: object, length: int, minimum: int, maximum: int = MAX_WINDOW) -> None:
    items = values if isinstance(values, tuple) else ()
    if len(items) != length or not all(type(item) is int and minimum <= item <= maximum for item in items):
        raise ModelError(f"{name} must be {length} integer(s) from {minimum} to {maximum}, not {values}")


def require_floats(name: str, values: object, shape: tuple[int, ...]) -> None:
    require(
        isinstance(values, np.ndarray) and values.dtype in (np.float16, np.float32) and values.shape == shape,
        f"{name} must be a float16 or float32 array of shape {shape}",
    )
    require(np.isfinite(np.asarray(values)).all(), f"{name} holds NaN or infinity")


@dataclass(frozen=True, eq=False, kw_only=True)
class Operation:
    """`inputs` are tensor indices: 0 is the graph's input, and n is the result of the n-th operation.

    Only a subclass that adds fields is decorated with `dataclass`, which takes half a millisecond at import.
    """

    inputs: tuple[int, ...]
    arity: ClassVar[tuple[int, ...]] = (1,)
    # The name of the kernel in csrc/simd/engine_kernels.hpp and kernels/, which gets `window` and `constants`.
    kernel: ClassVar[str] = ""
    onnx_name: ClassVar[str] = ""  # of an operator whose attributes are this class's fields, if there is one

    def __init_subclass__(cls, abstract: bool = False) -> None:
        if not abstract:
            OPERATIONS[cls.__name__] = cls

    @property
    def window(self) -> tuple[int, ...]:
        """Height, width, y and x strides, and top and left padding."""
        return 1, 1, 1, 1, 0, 0

    @property
    def constants(self) -> tuple[float, ...]:
        return ()

    def infer_channels(self, *operands: int) -> int:
        """The result's channels, from those of the inputs."""
        return operands[0]

    def infer_size(self, *operands: Shape) -> tuple[int, int]:
        """The result's height and width."""
        return operands[0].height, operands[0].width

    def apply(self, *operands: Array) -> Array:
        """The result, for arrays of the shape (height, width, channels)."""
        raise NotImplementedError


def extract_windows(operation: Operation, x: Array, fill: float) -> Array:
    """(height, width, channels, window height, window width)."""
    height, width = operation.infer_size(Shape(*x.shape))
    rows, columns, stride_y, stride_x, top, left = operation.window
    bottom = max((height - 1) * stride_y + rows - top - x.shape[0], 0)
    right = max((width - 1) * stride_x + columns - left - x.shape[1], 0)
    padded = np.pad(x, ((top, bottom), (left, right), (0, 0)), constant_values=fill)
    return sliding_window_view(padded, (rows, columns), (0, 1))[::stride_y, ::stride_x][:height, :width]
