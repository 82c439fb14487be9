"""A network as data: operations in execution order, validated once."""

from collections import Counter
from dataclasses import dataclass, field

from dffdm._engine.operations import MAX_CHANNELS, Conv, Operation, Shape
from dffdm._engine.postprocess import Postprocess
from dffdm.errors import ModelError, require

MAX_OPERATIONS = 4096
# Counted with channels padded to the widest vector, as they are stored.
MAX_WEIGHTS = 2**28
MAX_TENSOR_SIZE = 2**30  # elements in one tensor; the kernels index with 32 bits
MAX_TOTAL_SIZE = 2**32  # and in all of them


@dataclass(frozen=True, eq=False)
class Graph:
    """Tensor 0 is the input and tensor n is the result of `operations[n - 1]`."""

    input_channels: int
    operations: tuple[Operation, ...]
    outputs: tuple[int, ...]
    input_size: tuple[int, int] | None = None  # the height and width that it was exported for, if any
    postprocess: Postprocess | None = None  # `Network` runs it on the host, after the backend
    channels: tuple[int, ...] = field(init=False, repr=False)  # of each tensor

    def __post_init__(self) -> None:
        require(len(self.operations) <= MAX_OPERATIONS, f"a graph may have at most {MAX_OPERATIONS} operations")
        require(
            _are_indices_below((self.input_channels,), MAX_CHANNELS + 1) and self.input_channels,
            f"input_channels must be from 1 to {MAX_CHANNELS}",
        )
        channels = [self.input_channels]
        for index, operation in enumerate(self.operations, 1):
            try:
                require(_are_indices_below(operation.inputs, index), "it reads a tensor that is not computed before it")
                require(len(operation.inputs) in operation.arity, "it has the wrong number of inputs")
                channels.append(operation.infer_channels(*(channels[i] for i in operation.inputs)))
            except ModelError as error:
                raise _add_location(error, index, operation) from None
        require(
            self.outputs and _are_indices_below(self.outputs, len(channels)), "the outputs must be tensors of the graph"
        )
        if self.input_size is not None:
            require(
                _are_indices_below(self.input_size, MAX_TENSOR_SIZE) and len(self.input_size) == 2,
                "input_size must be a height and a width",
            )
        if self.postprocess:
            self.postprocess.validate(len(self.outputs))
        kernels = (op.weight.shape for op in self.operations if isinstance(op, Conv))
        weights = sum(
            _pad_channels(outputs) * _pad_channels(inputs) * height * width
            for outputs, inputs, height, width in kernels
        )
        require(weights <= MAX_WEIGHTS, f"a graph may have at most {MAX_WEIGHTS:,} weights")
        object.__setattr__(self, "channels", tuple(channels))

    def infer_shapes(self, height: int, width: int) -> list[Shape]:
        """The shape of every tensor for an input of this size, or a ModelError if the graph cannot take it."""
        require(height > 0 and width > 0, f"the input of {height}x{width} is empty")
        shapes = [Shape(height, width, self.input_channels)]
        for index, operation in enumerate(self.operations, 1):
            try:
                shape = Shape(*operation.infer_size(*(shapes[i] for i in operation.inputs)), self.channels[index])
                if min(shape) <= 0:
                    raise ModelError(f"an input of {height}x{width} is too small for it")
            except ModelError as error:
                raise _add_location(error, index, operation) from None
            shapes.append(shape)
        sizes = [shape.height * shape.width * _pad_channels(shape.channels) for shape in shapes]
        fits = max(sizes) <= MAX_TENSOR_SIZE and sum(sizes) <= MAX_TOTAL_SIZE
        require(fits, f"an input of {height}x{width} is too large for this network")
        return shapes

    def count_readers(self) -> Counter[int]:
        """How often each tensor is read. A graph output counts as one read."""
        return Counter([*self.outputs, *(index for operation in self.operations for index in operation.inputs)])

    def count_multiply_adds(self, height: int, width: int) -> int:
        """The cost of direct convolution, summed over the layers."""
        results = zip(self.operations, self.infer_shapes(height, width)[1:], strict=True)
        return sum(op.weight.size * shape.height * shape.width for op, shape in results if isinstance(op, Conv))


class GraphBuilder:
    """Collects operations and returns the indices of their results."""

    def __init__(self, input_channels: int = 3) -> None:
        self.input_channels = input_channels
        self.operations: list[Operation] = []

    def add(self, operation: Operation) -> int:
        self.operations.append(operation)
        return len(self.operations)

    def build(self, *outputs: int) -> Graph:
        return Graph(self.input_channels, tuple(self.operations), outputs)


def _pad_channels(channels: int) -> int:
    return channels + -channels % 16


def _are_indices_below(values: object, limit: int) -> bool:
    return isinstance(values, tuple) and all(type(v) is int and 0 <= v < limit for v in values)


def _add_location(error: ModelError, index: int, operation: Operation) -> ModelError:
    return ModelError(f"operation {index} ({type(operation).__name__}): {error}")
