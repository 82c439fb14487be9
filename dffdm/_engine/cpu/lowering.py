"""Lowers a graph to the tensors and instructions of a native program (csrc/engine/program.hpp)."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from dffdm._engine.cpu import packing
from dffdm._engine.fusion import Step, assign_slots, fuse_operations, make_copy
from dffdm._engine.graph import Graph
from dffdm._engine.operations import INPUT_LIMIT, Activation, Clip, Conv, Dense, Join, PRelu, QuantizedConv, Relu
from dffdm._utils.arrays import Array

# Winograd's transforms pay only over enough channels, and its larger weights only while they fit a cache.
WINOGRAD_MIN_CHANNELS: dict[tuple[int, ...], int] = {(3, 3): 16, (4, 4): 12, (5, 5): 16}  # 4x4: a 7x7 RGB stem
# For each window, its tiles, and the maximum product of input and output channels for each.
WINOGRAD_TILES: dict[tuple[int, ...], dict[int, int]] = {
    (3, 3): {6: 96 * 96, 4: 384 * 384, 2: 1024 * 1024},
    (4, 4): {5: 96 * 96},
    (5, 5): {4: 384 * 384},
}


@dataclass
class Value:
    channels: int
    stored_channels: int  # with padding
    shape_source: int  # the graph's tensor that has its height and width...
    extra: tuple[int, int] = (0, 0)  # ...minus `extra`
    quantised: bool = False
    margin_rows: int = 0
    margin_columns: int = 0
    slot: int = 0

    @property
    def pixel_bytes(self) -> int:
        return self.stored_channels * (1 if self.quantised else 4)


@dataclass
class Instruction:
    kernel: str  # its name in csrc/simd/engine_kernels.hpp
    source: int
    output: int
    residual: int = -1  # or the second input of a kernel that has two
    window: tuple[int, ...] = (1, 1, 1, 1, 0, 0)
    channels: int = 0
    weights: Array | None = None
    scale: Array | None = None
    bias: Array | None = None
    panels: Array | None = None
    curve: str = "Floor"  # its name in csrc/engine/kernels.hpp
    floor: float = -math.inf
    ceiling: float = math.inf
    slopes: Array | None = None
    to_bytes: bool = False
    word_order: Array | None = None
    groups: int = 1
    tile: int = 0
    cost: int = 0
    constants: Array | None = None


def _split_activation(step: Step) -> list[Step]:
    """The int8 kernels fuse only ReLU, so a copy applies any other activation. It reuses the tensor's index."""
    if not isinstance(step.operation, QuantizedConv) or isinstance(step.activation, Relu | None):
        return [step]
    return [replace(step, activation=None), Step(make_copy(step.output), step.output, activation=step.activation)]


class Lowering:
    def __init__(self, graph: Graph, layout: packing.Layout) -> None:
        self.graph, self.layout = graph, layout
        self.values: list[Value] = []
        self.instructions: list[Instruction] = []
        steps = [part for step in fuse_operations(graph) for part in _split_activation(step)]
        self._readers: dict[int, list[Step]] = defaultdict(list)
        for step in steps:
            for value in step.reads:
                self._readers[value].append(step)

        # An image is padded to four channels, not to a full vector, if only non-depthwise convolutions read it.
        narrow = graph.input_channels <= 4 and all(self._takes_narrow_input(step) for step in self._readers[0])
        self._native = {0: self._add_value(graph.input_channels, 0, 4 if narrow else None)}
        for step in steps:
            self._lower(step)
        self.outputs = [self._native[value] for value in graph.outputs]
        reads = [(i.source,) if i.residual < 0 else (i.source, i.residual) for i in self.instructions]
        for value, slot in assign_slots(reads, [i.output for i in self.instructions], tuple(self.outputs)).items():
            self.values[value].slot = slot

    def _takes_narrow_input(self, step: Step) -> bool:
        return isinstance(step.operation, Conv) and not step.operation.depthwise and step.residual != 0

    def _add_value(self, channels: int, shape_source: int, stored: int | None = None) -> int:
        self.values.append(Value(channels, stored or self.layout.pad_channel_count(channels), shape_source))
        return len(self.values) - 1

    def _lower(self, step: Step) -> None:
        operation, reads = step.operation, [self._native[value] for value in step.reads]
        output = self._native[step.output] = self._add_value(self.graph.channels[step.output], step.output)
        instruction = Instruction(operation.kernel, reads[0], output, window=operation.window)
        if isinstance(operation, Join) or step.residual is not None:
            instruction.residual = reads[-1]
        instruction.channels = self.graph.channels[operation.inputs[0]]
        self._set_activation(instruction, step.activation)
        instruction.cost = 4 * self.values[output].stored_channels // self.layout.lanes
        if isinstance(operation, Conv):
            self._lower_conv(step, operation, instruction)
        else:
            others = [self.graph.channels[value] for value in operation.inputs[1:]]
            instruction.constants = np.array([*operation.constants, *others], np.float32)
            instruction.cost *= math.prod(operation.window[:2])
        self.instructions.append(instruction)

    def _set_activation(self, instruction: Instruction, activation: Activation | None) -> None:
        match activation:
            case Relu():
                instruction.floor = 0
            case Clip():
                instruction.curve, instruction.floor, instruction.ceiling = "Clip", activation.low, activation.high
            case PRelu():
                instruction.curve, instruction.slopes = "PRelu", self.layout.pack_channel_vector(activation.slope)
            case Activation():
                instruction.curve = type(activation).__name__

    def _lower_conv(self, step: Step, conv: Conv, instruction: Instruction) -> None:
        if self._lower_winograd(step, conv, instruction):
            return
        layout = self.layout
        scale, bias = np.ones(len(conv.weight)), conv.bias.astype(float)
        if isinstance(conv, QuantizedConv):
            instruction.source = self._quantize_input(instruction.source, conv)
            scale = conv.output_scale.astype(float)
            bias -= layout.byte_zero * conv.weight.sum((1, 2, 3)) * scale
        if instruction.curve == "Floor" and (reader := self._find_sole_quantized_reader(step)):
            scale, bias = scale / reader.input_scale, bias / reader.input_scale + layout.byte_zero
            instruction.floor = layout.byte_zero - (0 if step.activation else INPUT_LIMIT)
            instruction.to_bytes = self.values[instruction.output].quantised = True
        instruction.scale, instruction.bias = layout.pack_channel_vector(scale), layout.pack_channel_vector(bias)

        source = self.values[instruction.source]
        source.margin_columns = max(source.margin_columns, *conv.pads[1::2])
        if not conv.depthwise:
            source.margin_rows = max(source.margin_rows, *conv.pads[::2])
        if conv.depthwise:
            instruction.kernel = "depthwise"
            weight = (conv.weight * scale[:, None, None, None]).astype(np.float32)
            instruction.weights = packing.pack_depthwise(weight, layout)
        elif source.quantised:
            instruction.kernel = "convolve_bytes"
            packed = packing.pack_bytes(conv.weight, source.stored_channels, layout)
            instruction.weights, instruction.panels, instruction.word_order = packed
        else:
            instruction.kernel, weight = "convolve", conv.weight.astype(np.float32)
            instruction.weights, instruction.panels = (
                packing.pack_dense(weight, source.stored_channels, layout)
                if conv.groups == 1
                else packing.pack_grouped(weight, conv.groups, layout)
            )
        instruction.cost += instruction.weights.size // layout.lanes

    def _find_sole_quantized_reader(self, step: Step) -> QuantizedConv | None:
        """The convolution for which this step can store int8 directly, instead of floats."""
        readers = self._readers[step.output]
        if len(readers) != 1 or step.residual is not None or step.output in self.graph.outputs:
            return None
        reader = readers[0].operation
        return reader if isinstance(reader, QuantizedConv) and reader.inputs == (step.output,) else None

    def _quantize_input(self, source: int, conv: QuantizedConv) -> int:
        value = self.values[source]
        if value.quantised:
            return source
        is_rgb_input = value.channels == 3 and value.pixel_bytes == 16 and source == 0
        copy = self._add_value(value.channels, value.shape_source, 3 if is_rgb_input else value.stored_channels)
        self.values[copy].quantised = True
        factors = packing.pad_axis(1 / conv.input_scale.astype(np.float32), value.stored_channels, 0)
        scale = packing.concatenate_aligned(np.resize(factors, self.layout.pad_channel_count(len(factors))))
        floor, cost = self.layout.byte_zero - INPUT_LIMIT, 4 * len(scale) // self.layout.lanes
        self.instructions.append(Instruction("quantise", source, copy, scale=scale, floor=floor, cost=cost))
        return copy

    def _lower_winograd(self, step: Step, conv: Conv, instruction: Instruction) -> bool:
        if isinstance(conv, QuantizedConv | Dense):
            return False
        strided = conv.stride != (1, 1)
        size = tuple(-(-side // stride) for side, stride in zip(conv.size, conv.stride, strict=True))
        depth, group_outputs = conv.weight.shape[1] * math.prod(conv.stride), len(conv.weight) // conv.groups
        fills_vectors = not strided and depth % self.layout.lanes == group_outputs % self.layout.lanes == 0
        tile_limits = WINOGRAD_TILES.get(size, {})
        tile = next((tile for tile, limit in tile_limits.items() if depth * group_outputs <= limit), 0)
        if (
            not tile
            or min(depth, group_outputs) < WINOGRAD_MIN_CHANNELS[size]
            or (conv.groups > 1 and not fills_vectors)
        ):
            return False
        from dffdm._engine import winograd

        if strided:
            blocks = self._add_value(depth, step.output)
            self.values[blocks].extra = size[0] - 1, size[1] - 1
            rearrange = Instruction("space_to_depth", instruction.source, blocks, window=conv.window, cost=depth)
            rearrange.channels = conv.weight.shape[1]
            self.instructions.append(rearrange)
            conv, instruction.source = winograd.space_to_depth(conv), blocks
        instruction.kernel, instruction.window, instruction.groups = "winograd", conv.window, conv.groups
        instruction.tile = tile
        transformed = winograd.transform_weights(conv.weight, instruction.tile)
        instruction.weights, instruction.panels = packing.pack_winograd(transformed, conv.groups, self.layout)
        instruction.bias = self.layout.pack_channel_vector(conv.bias)
        return True
