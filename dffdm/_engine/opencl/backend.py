"""Runs a graph on an OpenCL device."""

import atexit
import ctypes
import os
import re
import weakref
from collections.abc import Callable
from functools import cache, lru_cache, partial

import numpy as np

from dffdm._engine import tuning
from dffdm._engine.backend import Backend, sum_by_stage
from dffdm._engine.graph import Graph
from dffdm._engine.opencl.batching import Batcher
from dffdm._engine.opencl.commands import CommandList, InputLayout
from dffdm._engine.opencl.drivers import Device
from dffdm._engine.opencl.lowering import Lowering
from dffdm._engine.opencl.tiles import Tile, list_tiles
from dffdm._engine.opencl.workspace import MAX_CACHED_SIZES, Workspace
from dffdm._engine.operations import QuantizedConv, Shape
from dffdm._engine.reference import ReferenceBackend
from dffdm._utils.arrays import Array, FloatArray, ImageArray
from dffdm.errors import DeviceError

WORKSPACE_COUNT = 2  # one transfers while the other computes
EXIT_TIMEOUT = 5  # seconds; a hung driver must not block exit
VALIDATION_SIZE = 35, 45  # not aligned to the tiles
NO_NORMALIZATION = np.zeros(4, np.float32)


def open_tuned_backend(graph: Graph, device: Device, size: tuple[int, int], open_cpu: Callable[[], Backend]) -> Backend:
    """Open the backend with the tile that is fastest for `graph` at `size`."""
    lrn_mode = os.environ.get("DFFDM_OPENCL_LRN") or "kernel"
    if lrn_mode not in ("kernel", "host"):
        raise DeviceError(f"DFFDM_OPENCL_LRN must be kernel or host, not {lrn_mode!r}")
    if version := re.match(r"OpenCL 1\.[01]\b", device.handle.version):
        raise device.make_error(f"has only {version[0]}, and 1.2 is needed; with Mesa, use Rusticl", permanent=True)
    candidates = {
        repr(tile): partial(OpenCLBackend, graph, device, tile, open_cpu, lrn_mode == "host", size)
        for tile in list_tiles(device)
    }
    return tuning.open_fastest(candidates, graph, size, device.identity)


class OpenCLBackend:
    """Validates the device against the reference when opened. A forked child uses `open_cpu()` instead."""

    cpu_fallback = False  # whether the CPU also takes calls that fail on the device, such as by lack of memory

    def __init__(
        self,
        graph: Graph,
        device: Device,
        tile: Tile,
        open_cpu: Callable[[], Backend],
        lrn_on_host: bool = False,
        size: tuple[int, int] = VALIDATION_SIZE,
    ) -> None:
        self.graph, self.tile, self.device = graph, tile, device.name
        self._device, self._get_cpu = device, cache(open_cpu)
        with device.translate_errors():
            self._get_commands = lru_cache(MAX_CACHED_SIZES)(Lowering(graph, device, tile, lrn_on_host).build_commands)
            self._batcher = Batcher([Workspace(device, tile.group_size) for _ in range(WORKSPACE_COUNT)])
        _open_backends.add(self)
        approximate = lrn_on_host or any(isinstance(op, QuantizedConv) for op in graph.operations)
        self._validate(size, tolerance=0.1 if approximate else 0.01)

    def run(self, x: FloatArray) -> list[FloatArray]:
        return self._run_on_device(np.asarray(x, np.float32), NO_NORMALIZATION) or self._get_cpu().run(x)

    def run_pixels(self, pixels: ImageArray, mean: tuple[float, float, float], gain: float) -> list[FloatArray]:
        if pixels.dtype != np.uint8 or pixels.shape[2:] != (3,):
            raise ValueError(f"expected uint8 of shape (height, width, 3), not {pixels.dtype} of shape {pixels.shape}")
        outputs = self._run_on_device(pixels, np.array((*mean, gain), np.float32))
        return outputs or self._get_cpu().run_pixels(pixels, mean, gain)

    def time_stages(self, x: FloatArray) -> dict[str, float]:
        command_list, data = self._prepare_input(np.asarray(x, np.float32))
        with self._device.translate_errors(), self._batcher.acquire_workspace() as workspace:
            workspace.run(command_list, [(data, NO_NORMALIZATION)])
            return sum_by_stage(workspace.time_launches())

    def _run_on_device(self, x: Array, normalization: FloatArray) -> list[FloatArray] | None:
        """Return None if the call must fall back to the CPU."""
        if self.device == "cpu":
            return None
        try:
            with self._device.translate_errors():
                return self._batcher.run(*self._prepare_input(x), normalization)
        except DeviceError:
            if self.cpu_fallback:
                return None
            raise

    def _prepare_input(self, x: Array) -> tuple[CommandList, Array]:
        if x.shape[2:] != (self.graph.input_channels,):
            raise ValueError(f"expected the shape (height, width, {self.graph.input_channels}), not {x.shape}")
        height, width, channels = x.shape
        if (planar := x.transpose(2, 0, 1)).flags.c_contiguous:  # the gather kernel transposes it at no cost
            data, strides = planar, (width, 1, height * width)
        else:
            data, strides = np.ascontiguousarray(x), (width * channels, channels, 1)
        return self._get_commands(InputLayout(Shape(*x.shape), x.dtype == np.uint8, strides)), data

    def _validate(self, size: tuple[int, int], tolerance: float) -> None:
        """Some drivers miscompile silently. This first run also builds the kernels."""
        # A feature pyramid may need a power of two, and a dense layer accepts only one size.
        if (x := tuning.make_sample_input(self.graph, VALIDATION_SIZE, (64, 64), size)) is None:
            return
        with np.errstate(all="ignore"):
            for actual, expected in zip(self.run(x), ReferenceBackend(self.graph).run(x), strict=True):
                norm = np.linalg.norm(expected)
                if np.isfinite(norm) and not np.linalg.norm(actual - expected) <= tolerance * norm + 1e-3:
                    message = "gives wrong results; update its driver, or use the device cpu"
                    raise self._device.make_error(message, permanent=True)


_open_backends: weakref.WeakSet[OpenCLBackend] = weakref.WeakSet()


@atexit.register
def _close_backends() -> None:
    """Python aborts if it terminates a daemon thread that is inside pyopencl."""
    for backend in list(_open_backends):
        if backend.device != "cpu":
            backend.device = "cpu"
            backend._batcher.close(EXIT_TIMEOUT)


def _leak_backends() -> None:
    """A forked child must never use or free inherited driver objects, not even at exit."""
    for backend in _open_backends:
        backend.device = "cpu"
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(backend))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leak_backends)
