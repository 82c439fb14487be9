"""Runs command lists, one at a time, with its own memory and kernel objects."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from dffdm._engine import isa
from dffdm._engine.opencl.commands import NORMALIZATION, BufferRef, Command, CommandList, HostLrn
from dffdm._engine.opencl.drivers import Device
from dffdm._engine.opencl.memory import Memory
from dffdm._engine.opencl.programs import Kernel
from dffdm._native.lrn import normalise
from dffdm._utils.arrays import Array, FloatArray

MAX_CACHED_SIZES = 32  # enough for every level of an image pyramid
SCALAR_TYPES = {int: np.int32, float: np.float32}


class BoundLaunch(NamedTuple):
    """A launch with its own kernel object, whose arguments are set."""

    kernel: Kernel
    instance: cl.Kernel
    global_size: int  # for one image
    group_size: int


class Binding(NamedTuple):
    max_batch_size: int
    commands: list[BoundLaunch | HostLrn]


class Workspace:
    def __init__(self, device: Device, group_size: int) -> None:
        self._device, self._group_size = device, min(group_size, device.handle.max_work_item_sizes[0])
        self._memory: Memory | None = None
        self._bindings: dict[CommandList, Binding] = {}  # least recently used first
        self._kernel_pool: dict[Kernel, list[BoundLaunch]] = defaultdict(list)  # kernel objects are slow to create

    def run(self, command_list: CommandList, batch: list[tuple[Array, FloatArray]]) -> list[list[FloatArray]]:
        """Return the outputs for each input and its normalization. Each launch covers the whole batch."""
        memory = self._memory = self._memory or Memory(self._device)
        inputs, normalizations = zip(*batch, strict=True)
        try:
            commands = self._bind(memory, command_list, len(batch)).commands
            uploads = memory.upload(NORMALIZATION.name, [np.array(normalizations)], 0)
            uploads += memory.upload("input", list(inputs), command_list.pitch)
            for command in commands:
                if isinstance(command, HostLrn):
                    _run_host_lrn(memory, command)
                else:
                    _enqueue_launch(memory.queue, command, len(batch))
            rows = memory.download(command_list.results, len(batch), command_list.pitch, uploads)
        except BaseException:
            # A GPU allocates on first use, so oversized buffers would fail every later call too.
            self._memory = None
            self._bindings.clear()
            self._kernel_pool.clear()
            memory.release()
            raise
        outputs = command_list.outputs
        return [[row[start : start + math.prod(shape)].reshape(shape) for start, shape in outputs] for row in rows]

    def time_launches(self) -> Iterator[tuple[str, float]]:
        """Repeat the last run, and yield each kernel's name and its seconds on the device's clock."""
        assert self._memory
        queue = cl.CommandQueue(self._device.context, properties=cl.command_queue_properties.PROFILING_ENABLE)
        for command in next(reversed(self._bindings.values())).commands:
            if isinstance(command, HostLrn):
                start = time.perf_counter()
                _run_host_lrn(self._memory, command)
                yield "lrn", time.perf_counter() - start
            else:
                event = _enqueue_launch(queue, command, 1)
                event.wait()
                yield command.kernel.name, (event.profile.end - event.profile.start) / 1e9

    def _bind(self, memory: Memory, command_list: CommandList, batch_size: int) -> Binding:
        """Set every kernel argument, so that later inputs of this size cost only the launches."""
        binding, pitch = self._bindings.get(command_list), command_list.pitch
        if not binding or binding.max_batch_size < batch_size:
            batch_buffers = [BufferRef(name, size + (batch_size - 1) * pitch) for name, size in command_list.buffers]
            reallocated = memory.reserve(batch_buffers)
            self._evict_bindings(0 if reallocated else MAX_CACHED_SIZES - 1)
            if binding := self._bindings.get(command_list):
                commands = binding.commands
            else:
                commands = [self._bind_command(memory, command, pitch) for command in command_list.commands]
            binding = Binding(batch_size, commands)
        self._bindings.pop(command_list, None)
        return self._bindings.setdefault(command_list, binding)

    def _evict_bindings(self, max_count: int) -> None:
        while len(self._bindings) > max_count:
            oldest = next(iter(self._bindings))
            for command in self._bindings.pop(oldest).commands:
                if isinstance(command, BoundLaunch):
                    self._kernel_pool[command.kernel].append(command)

    def _bind_command(self, memory: Memory, command: Command, pitch: int) -> BoundLaunch | HostLrn:
        if isinstance(command, HostLrn):
            return command
        kernel, work_items, arguments = command
        resolved = (memory.buffers[arg.name] if isinstance(arg, BufferRef) else arg for arg in arguments)
        arguments = work_items, pitch, *resolved
        if pool := self._kernel_pool[kernel]:
            _, instance, _, group_size = pool.pop()
        else:
            instance = self._device.create_kernel(kernel, [SCALAR_TYPES.get(type(arg)) for arg in arguments])
            limit = instance.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self._device.handle)
            group_size = min(self._group_size, limit)
        instance.set_args(*arguments)
        return BoundLaunch(kernel, instance, work_items + -work_items % group_size, group_size)


def _run_host_lrn(memory: Memory, command: HostLrn) -> None:
    lrn, shape, (source, target) = command
    x = np.empty((shape.height * shape.width, shape.channels), np.float32)
    cl.enqueue_copy(memory.queue, x, memory.buffers[source.name])
    normalise(x, x, lrn.size, lrn.alpha, lrn.beta, lrn.bias, isa.get_isa_index())
    cl.enqueue_copy(memory.queue, memory.buffers[target.name], x)


def _enqueue_launch(queue: cl.CommandQueue, launch: BoundLaunch, batch_size: int) -> cl.Event:
    return cl.enqueue_nd_range_kernel(queue, launch.instance, (launch.global_size, batch_size), (launch.group_size, 1))
