"""A workspace's command queue and buffers, and the transfers to and from them."""

import math
from typing import Any

import numpy as np
import pyopencl as cl

from dffdm._engine.opencl.commands import BufferRef
from dffdm._engine.opencl.drivers import Device
from dffdm._utils.arrays import Array, FloatArray

MAX_FLOATS = 2**31 - 2**20  # the kernels use 32-bit indices, and the grid is rounded up


class Memory:
    """On a device with discrete memory, transfers are staged in pinned arrays, which allow DMA."""

    def __init__(self, device: Device) -> None:
        self.queue, self._device = cl.CommandQueue(device.context), device
        self.buffers: dict[int | str, cl.Buffer] = {}  # they only grow
        self._use_pinned = device.has_discrete_memory
        self._pinned: dict[int | str, Array] = {}

    def reserve(self, references: list[BufferRef]) -> bool:
        """Return whether any buffer was allocated."""
        sizes = dict(sorted(references, key=lambda reference: reference.size))  # the largest for each name
        handle = self._device.handle
        max_size = min(handle.max_mem_alloc_size // 4, MAX_FLOATS)
        if max(sizes.values()) > max_size or sum(sizes.values()) > handle.global_mem_size // 4:
            raise self._device.make_error("has too little memory for an input of this size; use the device cpu")
        missing = [name for name in sizes if name not in self.buffers or self.buffers[name].size < 4 * sizes[name]]
        for name in missing:
            self.buffers.pop(name, None)  # freed first, so that the device need not hold both
            self.buffers[name] = cl.Buffer(self._device.context, cl.mem_flags.READ_WRITE, 4 * sizes[name])
        return bool(missing)

    def release(self) -> None:
        """Free the buffers now, since a traceback may keep this object alive."""
        while self.buffers:
            self.buffers.popitem()[1].release()
        self._pinned.clear()

    def upload(self, name: int | str, arrays: list[Array], pitch: int) -> list[cl.Event]:
        """Enqueue copies of contiguous arrays of one shape, to offsets `pitch` floats apart."""
        if self._use_pinned:
            staging = self._get_pinned(name, (len(arrays), *arrays[0].shape), arrays[0].dtype)
            arrays = list(np.stack(arrays, out=staging))
        return [
            cl.enqueue_copy(self.queue, self.buffers[name], array, dst_offset=4 * pitch * index, is_blocking=False)
            for index, array in enumerate(arrays)
        ]

    def download(self, source: BufferRef, batch_size: int, pitch: int, uploads: list[cl.Event]) -> FloatArray:
        """Wait for the queue, and return one row for each image."""
        shape, dtype = (batch_size, source.size), np.dtype(np.float32)
        rows = self._get_pinned(source.name, shape, dtype) if self._use_pinned else np.empty(shape, dtype)
        downloads = [
            cl.enqueue_copy(self.queue, row, self.buffers[source.name], src_offset=4 * pitch * index, is_blocking=False)
            for index, row in enumerate(rows)
        ]
        cl.wait_for_events(uploads + downloads)
        return rows.copy() if self._use_pinned else rows

    def _get_pinned(self, name: int | str, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        """In OpenCL, pinned memory is a host-allocated buffer that stays mapped."""
        size = math.prod(shape) * dtype.itemsize
        if len(self._pinned.get(name, ())) < size:
            buffer = cl.Buffer(self._device.context, cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR, size)
            access = cl.map_flags.READ | cl.map_flags.WRITE
            mapped: Any = cl.enqueue_map_buffer(self.queue, buffer, access, 0, (size,), np.dtype(np.uint8))  # type: ignore[arg-type]
            self._pinned[name] = mapped[0]
        return self._pinned[name][:size].view(dtype).reshape(shape)
