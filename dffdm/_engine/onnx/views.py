"""Represents ONNX tensors as views of the engine's NCHW tensors, and infers their shapes."""

import math
from typing import NamedTuple

import numpy as np

from dffdm._engine.graph import MAX_OPERATIONS, MAX_WEIGHTS, GraphBuilder
from dffdm._engine.onnx.constants import Constants, Dim
from dffdm._engine.operations import Concat, Conv, Dense, GlobalAveragePool, Operation, Shape
from dffdm._engine.postprocess import NCHW
from dffdm._utils.arrays import Array
from dffdm.errors import ModelError, require

BATCH = Dim(0, "n")
PROBE_LENGTHS = range(1024, 31, -1)  # the input heights and widths at which dynamic sizes are compared
type Size = tuple[int, int]


class View(NamedTuple):
    tensor: int
    axes: tuple[str, ...] = NCHW  # as in postprocess.OutputView


class Builder(GraphBuilder):
    """The graph so far. Each name in the file is a view, a constant, or a result of host post-processing."""

    def __init__(self, constants: Constants, batch: int, channels: int, size: Size | None) -> None:
        super().__init__(channels)
        self.constants, self.batch, self.input_size = constants, batch, size  # a batch of 0 is dynamic
        self.channels, self.sizes = [channels], [size]  # of each tensor; a size of None is dynamic
        self.views: dict[str, View] = {}
        self.host_origins: dict[str, str] = {}  # for a host result, the first host node that it depends on
        self.expansions: dict[str, tuple[View, list[int | Dim]]] = {}  # an Expand's 1x1 input and target shape
        self._always_1x1: set[int] = set()
        self._concats: dict[tuple[int, int], int] = {}
        self._probed_sizes: dict[int, list[Size]] = {}
        self._weight_count = 0

    def add(self, operation: Operation) -> int:
        self._weight_count += operation.weight.size if isinstance(operation, Conv) else 0
        require(self._weight_count <= MAX_WEIGHTS, f"the weights exceed the limit of {MAX_WEIGHTS:,} elements")
        require(len(self.operations) < MAX_OPERATIONS, f"a graph may have at most {MAX_OPERATIONS} operations")
        self.channels.append(operation.infer_channels(*(self.channels[i] for i in operation.inputs)))
        shapes = [Shape(*size, self.channels[i]) for i in operation.inputs if (size := self.sizes[i])]
        if is_global := isinstance(operation, Dense | GlobalAveragePool):
            self.sizes.append((1, 1))
        else:
            self.sizes.append(operation.infer_size(*shapes) if len(shapes) == len(operation.inputs) else None)
        tensor = super().add(operation)
        if self.is_1x1(tensor) and (is_global or self._always_1x1.issuperset(operation.inputs)):
            self._always_1x1.add(tensor)
        return tensor

    def apply(self, x: View, op: Operation) -> View:
        """Add an operation whose result has the axes of `x`."""
        return self.make_view(self.add(op), x.axes)

    def concatenate(self, first: View, second: View) -> View:
        """Memoized, since a DenseNet concatenates all earlier layers again for each layer."""
        if (pair := (first.tensor, second.tensor)) not in self._concats:
            self._concats[pair] = self.add(Concat(inputs=pair))
        return self.make_view(self._concats[pair], first.axes)

    def make_view(self, tensor: int, axes: tuple[str, ...]) -> View:
        """A 1x1 tensor drops h and w unless each has its own axis. With the axes (n, c, 1, 1) it is NCHW again."""
        if not self.is_1x1(tensor) or {"h", "w"} <= set(axes):
            return View(tensor, axes)
        axes = tuple(axis.replace("h", "").replace("w", "") for axis in axes)
        if axes != ("n", "c", "", ""):
            return View(tensor, axes)
        if tensor not in self._always_1x1:  # an identity layer that rejects other sizes at run time
            ones = np.ones((self.channels[tensor], 1, 1, 1), np.float32)
            tensor = self.add(Dense(inputs=(tensor,), weight=ones, bias=0 * ones.ravel(), groups=len(ones)))
        return View(tensor)

    def is_1x1(self, tensor: int) -> bool:
        """At the file's static input size, or at any size."""
        return self.sizes[tensor] == (1, 1)

    def can_match(self, a: View, b: View) -> bool:
        """Whether the shapes are equal. Dynamic sizes must be equal for some input, and are checked at run time."""
        if a.axes != b.axes or self.sizes[a.tensor] != self.sizes[b.tensor]:
            return False
        unmatched_axes = {0, 1}
        for length in PROBE_LENGTHS:
            size_a, size_b = self.probe_size(a.tensor, length), self.probe_size(b.tensor, length)
            unmatched_axes -= {axis for axis in (0, 1) if size_a[axis] == size_b[axis] > 0}
            if not unmatched_axes:
                return True
        return False

    def probe_size(self, x: int, length: int = PROBE_LENGTHS[0]) -> Size:
        """The size of tensor `x`; if dynamic, for a square input of this `length`. It may be 0 or negative."""
        sizes = self._probed_sizes.setdefault(length, [self.input_size or (length, length)])
        for tensor in range(len(sizes), x + 1):
            op = self.operations[tensor - 1]
            size = max(sizes[i] for i in op.inputs)  # that of the result, if there are two inputs
            sizes.append(self.sizes[tensor] or (op.infer_size(Shape(*size, 1)) if len(op.inputs) == 1 else size))
        return sizes[x]

    def require_nchw(self, name: str) -> int:
        if origin := self.host_origins.get(name):
            raise ModelError(f"it follows {origin}, which with these shapes or attributes can only end a network")
        require(name in self.views, f"{name!r} is not computed from the graph's input")
        require(self.views[name].axes == NCHW, "its input must be (batch, channels, height, width)")
        return self.views[name].tensor

    def require_static_size(self, tensor: int, feature: str) -> Size:
        if (size := self.sizes[tensor]) is None:
            raise ModelError(f"{feature} depends on the input's size, which is dynamic in this file")
        return size

    def get_shape(self, x: View) -> list[int | Dim]:
        """Spatial dimensions are symbolic even in a static file, since a network accepts any valid size."""
        lengths: dict[str, int | Dim] = {"n": BATCH, "c": self.channels[x.tensor], "": 1}
        return [lengths.get(axis, Dim(x.tensor, axis)) for axis in x.axes]

    def resolve_dim(self, dim: int | Dim) -> int | Dim:
        """Return an integer if the dimension is static in the file."""
        if not isinstance(dim, Dim):
            return dim
        height, width = self.sizes[dim.tensor] or (0, 0)
        lengths = {"n": self.batch, "c": self.channels[dim.tensor], "h": height, "w": width}
        return math.prod(lengths[letter] for letter in dim.axis) or dim

    def get_per_channel(self, x: View, name: str) -> Array | None:
        """Return a constant as one value per channel, if that is how it broadcasts against `x`."""
        if not self.constants.is_numeric(name) or (constant := self.constants[name]).ndim > len(x.axes):
            return None
        channels = self.channels[x.tensor]
        aligned = zip(constant.shape[::-1], x.axes[::-1], strict=False)
        if all(length == 1 or (length, axis) == (channels, "c") for length, axis in aligned):
            return np.broadcast_to(constant.astype(np.float64).ravel(), channels)
        return None
