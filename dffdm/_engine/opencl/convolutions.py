"""Packs the weights of dense and grouped convolutions, and emits their launches: direct or Winograd."""

import math
from typing import Any

import numpy as np

from dffdm._engine import winograd
from dffdm._engine.opencl.commands import (
    ALIGNMENT,
    BufferRef,
    Command,
    Emitter,
    Launch,
    Operands,
    align,
    make_plain_destination,
)
from dffdm._engine.opencl.drivers import Device
from dffdm._engine.opencl.programs import Kernel
from dffdm._engine.opencl.tiles import Tile
from dffdm._engine.operations import Conv, Dense, Operation, QuantizedConv, Shape
from dffdm._utils.arrays import Array

WINOGRAD_TILE = 4
WINOGRAD_MIN_CHANNELS = 32  # below this, the transforms cost more than the products save


def make_emitter(conv: Conv, device: Device, tile: Tile) -> Emitter:
    if isinstance(conv, Dense):  # one output pixel, which more rows would only repeat
        return _make_direct(conv, device, tile._replace(rows=1))
    if gathers_input(conv):
        return _make_space_to_depth(conv, device, tile)
    if conv.stride == (1, 1) and _suits_winograd(conv):
        return _make_winograd(conv, device, tile)
    return _make_direct(conv, device, tile)


def gathers_input(op: Operation) -> bool:
    """Whether it is a strided first convolution, like AlexNet's, that suits Winograd after space-to-depth."""
    if not isinstance(op, Conv) or op.inputs != (0,):
        return False
    return op.groups == 1 and op.stride[0] == op.stride[1] > 1 and _suits_winograd(op)


def _suits_winograd(conv: Conv) -> bool:
    block = conv.stride[0]
    height, width = (math.ceil(size / block) for size in conv.size)
    channels = min(conv.weight.shape[1] * block**2, len(conv.weight) // conv.groups)
    return type(conv) is Conv and height == width in (3, 5) and channels >= WINOGRAD_MIN_CHANNELS


class _Gemm:
    """conv.cl, with weights of shape (groups, window area * inputs, outputs). Without `conv` it is pointwise."""

    def __init__(self, weights: Array, device: Device, tile: Tile, conv: Conv | None = None) -> None:
        groups, depth, outputs = weights.shape
        lanes, inputs = tile.select_lanes(outputs), conv.weight.shape[1] if conv else depth
        block = tile.columns * lanes
        block_count = math.ceil(outputs / block)
        packed = np.pad(weights, ((0, 0), (0, 0), (0, -outputs % block))) if outputs % block else weights
        if tile.simt:  # adjacent work items read adjacent weights
            strides = packed[0].size, block, block_count * block
        else:  # each work item reads its weights sequentially
            packed = packed.reshape(groups, depth, block_count, block).swapaxes(1, 2)
            strides = packed[0].size, depth * block, block
        macros = {"LANES": lanes, "ROWS": tile.rows, "COLUMNS": tile.columns, "POINTWISE": int(conv is None)}
        macros["DEPTH"] = 4 if tile.simt and inputs % 4 == 0 else 1
        self._kernel = Kernel("conv", "conv", tuple(macros.items()))
        self._items_per_strip, self._rows = groups * block_count, tile.rows
        window = conv.window if conv else (1, 1, 1, 1, 0, 0)
        self._weights = device.zeros, device.upload_constant(packed), *strides, inputs, outputs, *window

    def make_launch(self, source: tuple[Any, ...], pixel_count: int, target: tuple[Any, ...]) -> Launch:
        work_items = self._items_per_strip * math.ceil(pixel_count / self._rows)
        return Launch(self._kernel, work_items, (*source, *self._weights, pixel_count, *target))


def _make_direct(conv: Conv, device: Device, tile: Tile) -> Emitter:
    # An integer convolution's input is already quantized, so only its output scale remains.
    weight = conv.weight * conv.output_scale[:, None, None, None] if isinstance(conv, QuantizedConv) else conv.weight
    outputs, inputs = len(weight) // conv.groups, weight.shape[1]
    weight = weight.reshape(conv.groups, outputs, inputs, -1).transpose(0, 3, 2, 1)
    pointwise = conv.size == conv.stride == (1, 1) and not any(conv.pads)
    gemm = _Gemm(weight.reshape(conv.groups, -1, outputs), device, tile, None if pointwise else conv)

    def emit(operands: Operands) -> list[Command]:
        height, width, channels = operands.output_shape
        source = operands.source, *operands.input_shape, inputs
        return [gemm.make_launch(source, height * width, (width, channels, outputs, *operands.destination))]

    return emit


def _make_winograd(conv: Conv, device: Device, tile: Tile) -> Emitter:
    groups, padding = conv.groups, conv.pads[:2]
    outputs, inputs = len(conv.weight) // groups, conv.weight.shape[1]
    output_matrix, _, input_matrix = winograd.compute_matrices(WINOGRAD_TILE, conv.size[0])
    planes = len(input_matrix) ** 2 * groups
    weights = winograd.transform_weights(conv.weight, WINOGRAD_TILE).reshape(-1, inputs, groups, outputs)
    gemm = _Gemm(weights.swapaxes(1, 2).reshape(planes, inputs, outputs), device, tile)
    # A patch of wide vectors would not fit a GPU's registers, and its scalar reads coalesce anyway.
    lanes = 1 if tile.simt else tile.select_lanes(math.gcd(inputs, outputs))
    sizes = ("LANES", lanes), ("TILE", WINOGRAD_TILE), ("POINTS", len(input_matrix))
    macros = *sizes, ("BT", _format_floats(input_matrix)), ("AT", _format_floats(output_matrix))

    def emit(operands: Operands) -> list[Command]:
        _, source, input_shape, output_shape, destination, _ = operands
        tiles_y, tiles_x = (math.ceil(size / WINOGRAD_TILE) for size in output_shape[:2])
        count = tiles_y * tiles_x
        # Planes are an odd number of cache lines apart, so that a patch does not map to a single cache set.
        input_pitch, output_pitch = (align(count * channels) | ALIGNMENT for channels in (inputs, outputs))
        patches, products = BufferRef("patches", planes * input_pitch), BufferRef("products", planes * output_pitch)
        gemm_target = count, outputs, output_pitch, *make_plain_destination(products, device.zeros)
        return [
            Launch(
                Kernel("winograd", "winograd_input", macros),
                count * input_shape.channels // lanes,
                (source, *input_shape, *padding, tiles_x, groups, input_pitch, patches),
            ),
            gemm.make_launch((patches, 1, count, inputs, input_pitch), count, gemm_target),
            Launch(
                Kernel("winograd", "winograd_output", macros),
                count * output_shape.channels // lanes,
                (products, *output_shape, tiles_x, groups, output_pitch, *destination),
            ),
        ]

    return emit


def _make_space_to_depth(conv: Conv, device: Device, tile: Tile) -> Emitter:
    """Winograd on the uploaded input, with each stride-sized block of pixels moved into the channels."""
    folded = winograd.space_to_depth(conv)
    margin, channels = folded.size[0] - 1, folded.weight.shape[1]
    emit_winograd = _make_winograd(folded, device, tile)

    def emit(operands: Operands) -> list[Command]:
        height, width, _ = operands.output_shape
        shape = Shape(height + margin, width + margin, channels)
        scratch = BufferRef("products", math.prod(shape))  # unused until the input transform is done
        gather = operands.layout.make_gather(shape, scratch, conv.stride[0], *conv.pads[:2])
        return [gather, *emit_winograd(operands._replace(source=scratch, input_shape=shape))]

    return emit


def _format_floats(matrix: Array) -> str:
    return ",".join(f"{float(number)!r}f" for number in matrix.flat)
