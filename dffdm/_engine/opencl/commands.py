"""One run of a graph as data: kernel launches, whose buffer references each workspace resolves."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from dffdm._engine.opencl.programs import Kernel
from dffdm._engine.operations import Lrn, Shape

ALIGNMENT = 16  # floats in the widest vector


class BufferRef(NamedTuple):
    name: int | str
    size: int  # in floats, for one image


class Launch(NamedTuple):
    kernel: Kernel
    work_items: int
    arguments: tuple[Any, ...]  # those after GRID in common.cl


class HostLrn(NamedTuple):
    """An LRN that runs on the host, between a download and an upload."""

    lrn: Lrn
    shape: Shape
    arguments: tuple[BufferRef, BufferRef]  # source and target


type Command = Launch | HostLrn
NORMALIZATION = BufferRef("normalization", 4)  # mean and gain; packed across a batch, unlike other buffers
GATHER = Kernel("gather", "gather", ())


class InputLayout(NamedTuple):
    shape: Shape
    is_uint8: bool
    strides: tuple[int, ...]  # of rows, columns and channels, in elements

    def make_gather(self, shape: Shape, target: BufferRef, block: int = 1, top: int = 0, left: int = 0) -> Launch:
        """The launch that converts the input to a dense float tensor, with space-to-depth by `block`."""
        source = BufferRef("input", math.ceil(math.prod(self.shape) / (4 if self.is_uint8 else 1)))
        layout = int(self.is_uint8), *self.shape, *self.strides
        arguments = NORMALIZATION, source, *layout, block, top, left, shape.width, target
        return Launch(GATHER, shape.height * shape.width, arguments)


class CommandList:
    def __init__(self, commands: list[Command], results: BufferRef, outputs: list[tuple[int, Shape]]) -> None:
        self.commands, self.results = commands, results
        self.outputs = outputs  # each one's offset in `results`, and its shape
        self.buffers = [arg for command in commands for arg in command.arguments if isinstance(arg, BufferRef)]
        self.pitch = align(max(buffer.size for buffer in self.buffers))  # floats between the images of a batch


class Operands(NamedTuple):
    """A step's buffers and shapes at one input size."""

    layout: InputLayout
    source: BufferRef
    input_shape: Shape
    output_shape: Shape
    destination: tuple[Any, ...]  # the arguments of DESTINATION in common.cl
    second_input: tuple[Any, ...]  # those of SECOND_INPUT, or none


type Emitter = Callable[[Operands], list[Command]]  # the last command is a launch that writes the destination


def make_plain_destination(buffer: BufferRef, zeros: object) -> tuple[Any, ...]:
    """A destination with no epilogue."""
    return buffer, 0, 0, zeros, zeros, zeros, zeros


def align(size: int) -> int:
    return size + -size % ALIGNMENT
