"""Lowers a graph to a command list. Weights are packed and uploaded once; only scalars vary with the input size."""

import math
from collections import Counter
from dataclasses import fields, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dffdm._engine.fusion import Step, assign_slots, fuse_operations, make_copy
from dffdm._engine.graph import Graph
from dffdm._engine.opencl import convolutions
from dffdm._engine.opencl.commands import (
    BufferRef,
    Command,
    CommandList,
    Emitter,
    HostLrn,
    InputLayout,
    Launch,
    Operands,
    align,
    make_plain_destination,
)
from dffdm._engine.opencl.drivers import Device
from dffdm._engine.opencl.programs import Kernel
from dffdm._engine.opencl.tiles import Tile
from dffdm._engine.operations import Conv, GlobalAveragePool, Join, Lrn, Operation, QuantizedConv, Relu, Shape

ADD_BIAS, ADD_RESIDUAL, RELU, ROUND = 1, 2, 4, 8  # as in common.cl


class Epilogue(NamedTuple):
    """What FINISH in common.cl applies to a result before storing it."""

    macros: tuple[tuple[str, str], ...]
    flags: int
    bias: Any
    constants: tuple[Any, Any]  # the activation's parameters, and the quantization step


class Lowering:
    def __init__(self, graph: Graph, device: Device, tile: Tile, lrn_on_host: bool) -> None:
        self._graph, self._device, self._tile, self._lrn_on_host = graph, device, tile, lrn_on_host
        steps, self._outputs, self._originals = _schedule_steps(graph)
        self._slots = assign_slots([step.reads for step in steps], [step.output for step in steps], ())
        self._steps = [(step, self._make_emitter(step.operation), self._make_epilogue(step)) for step in steps]
        self._needs_gather = any(0 in step.reads[convolutions.gathers_input(step.operation) :] for step in steps)

    def build_commands(self, layout: InputLayout) -> CommandList:
        graph_shapes = self._graph.infer_shapes(*layout.shape[:2])
        shapes = [graph_shapes[tensor] for tensor in self._originals]
        buffers = {tensor: BufferRef(slot, math.prod(shapes[tensor])) for tensor, slot in self._slots.items()}
        offsets, total_size = {}, 0
        for tensor in self._outputs:
            offsets[tensor] = total_size
            total_size += align(buffers[tensor].size)
        results = BufferRef("results", total_size)
        buffers |= dict.fromkeys(offsets, results)

        commands: list[Any] = [layout.make_gather(layout.shape, buffers[0])] if self._needs_gather else []
        for step, emit, (macros, flags, bias, constants) in self._steps:
            residual = self._device.zeros if step.residual is None else buffers[step.residual]
            destination = buffers[step.output], offsets.get(step.output, 0), flags, bias, residual, *constants
            first, last = step.operation.inputs[0], step.operation.inputs[-1]
            second_input = (buffers[last], *shapes[last]) if isinstance(step.operation, Join) else ()
            operands = Operands(layout, buffers[first], shapes[first], shapes[step.output], destination, second_input)
            commands += emit(operands)
            kernel = commands[-1].kernel
            commands[-1] = commands[-1]._replace(kernel=kernel._replace(macros=kernel.macros + macros))
        return CommandList(commands, results, [(offset, shapes[tensor]) for tensor, offset in offsets.items()])

    def _make_epilogue(self, step: Step) -> Epilogue:
        activation, upload = step.activation, self._device.upload_constant
        macros, flags = [], 0 if step.residual is None else ADD_RESIDUAL
        bias = parameters = quantization_step = self._device.zeros
        if isinstance(step.operation, Conv):
            flags |= ADD_BIAS
            bias = upload(step.operation.bias)
        if isinstance(activation, Relu):
            flags |= RELU
        elif activation:
            macros.append(("ACTIVATION", type(activation).__name__))
            if values := [getattr(activation, field.name) for field in fields(activation) if field.name != "inputs"]:
                parameters = upload(np.hstack(values))
        if step.rounding_step is not None:
            flags |= ROUND
            quantization_step = upload(step.rounding_step)
        return Epilogue(tuple(macros), flags, bias, (parameters, quantization_step))

    def _make_emitter(self, op: Operation) -> Emitter:
        match op:
            case Conv(depthwise=True):
                weights = self._device.upload_constant(op.weight.transpose(2, 3, 0, 1))
                return partial(self._emit_per_vector, "depthwise", op.window, (weights,))
            case Conv():
                return convolutions.make_emitter(op, self._device, self._tile)
            case GlobalAveragePool():
                return self._emit_global_average
            case Lrn() if self._lrn_on_host:
                return partial(self._emit_host_lrn, op)
        return partial(self._emit_per_vector, op.kernel, op.window, op.constants)

    def _emit_per_vector(
        self, name: str, window: tuple[int, ...], constants: tuple[Any, ...], operands: Operands
    ) -> list[Command]:
        """For the kernels in which one work item computes one vector."""
        _, source, input_shape, output_shape, destination, second_input = operands
        lanes = self._tile.select_lanes(math.gcd(input_shape.channels, output_shape.channels))
        lrn_macros = (("WINDOW_WIDTH", window[1]),) if name == "lrn" else ()  # its window is in registers
        arguments = source, *input_shape, *window, output_shape.width, *second_input, *constants, *destination
        kernel = Kernel(name, name, (("LANES", lanes), *lrn_macros))
        return [Launch(kernel, math.prod(output_shape) // lanes, arguments)]

    def _emit_global_average(self, operands: Operands) -> list[Command]:
        """Rows are averaged first, for more parallelism and less rounding error."""
        height, width, channels = operands.input_shape
        scratch, rows = BufferRef("products", height * channels), Shape(height, 1, channels)
        row_pass = operands._replace(output_shape=rows, destination=make_plain_destination(scratch, self._device.zeros))
        column_pass = operands._replace(source=scratch, input_shape=rows)
        return [
            *self._emit_per_vector("average_pool", (1, width, 1, 1, 0, 0), (0.0,) * 4, row_pass),
            *self._emit_per_vector("average_pool", (height, 1, 1, 1, 0, 0), (0.0,) * 4, column_pass),
        ]

    def _emit_host_lrn(self, lrn: Lrn, operands: Operands) -> list[Command]:
        scratch = BufferRef("products", operands.source.size)
        epilogue = self._make_emitter(make_copy(0))(operands._replace(source=scratch))
        return [HostLrn(lrn, operands.input_shape, (operands.source, scratch)), *epilogue]


def _schedule_steps(graph: Graph) -> tuple[list[Step], list[int], list[int]]:
    """Return the steps, the output tensors, and for each tensor the graph's tensor of the same shape.

    An integer convolution's input is quantized by its producer. No step reads an output, so all share one buffer.
    """
    fused_steps, originals = fuse_operations(graph), list(range(len(graph.channels)))
    consumer_counts = Counter([*graph.outputs, *(tensor for step in fused_steps for tensor in step.reads)])
    producers: dict[int, Step] = {}  # in execution order

    def get_exclusive_producer(tensor: int) -> Step:
        """The tensor's producer if it has one consumer, or else a new step that copies it."""
        if tensor in producers and consumer_counts[tensor] == 1:
            return producers[tensor]
        copy = len(originals)
        originals.append(tensor)
        return producers.setdefault(copy, Step(make_copy(tensor), copy))

    for step in fused_steps:
        if isinstance(step.operation, QuantizedConv):
            producer = get_exclusive_producer(step.operation.inputs[0])
            producer.rounding_step = step.operation.input_scale
            step.operation = replace(step.operation, inputs=(producer.output,))
        producers[step.output] = step
    outputs = [get_exclusive_producer(tensor).output for tensor in graph.outputs]
    return list(producers.values()), outputs, originals
