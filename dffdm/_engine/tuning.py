"""Autotuning: times several backends for a graph, and caches the times on disk."""

import json
import math
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

import numpy as np

from dffdm._engine import cache
from dffdm._engine.backend import Backend
from dffdm._engine.graph import Graph
from dffdm._utils.arrays import FloatArray
from dffdm.errors import DeviceError, ModelError

MAX_RUNS = 10
MAX_SECONDS = 0.1  # per candidate, excluding its first run


class UnsupportedDeviceError(DeviceError):
    """A permanent failure, unlike a lack of memory."""


def make_sample_input(graph: Graph, *sizes: tuple[int, int]) -> FloatArray | None:
    """Noise of the first size that `graph` accepts: one of `sizes`, or else a power of two."""
    for size in (*sizes, *((1 << power, 1 << power) for power in range(5, 10))):
        with suppress(ModelError):
            return np.random.default_rng(0).standard_normal(graph.infer_shapes(*size)[0], np.float32)
    return None


def open_fastest(
    candidates: Mapping[str, Callable[[], Backend]], graph: Graph, size: tuple[int, int], identity: object
) -> Backend:
    """Open the fastest candidate that works. `identity` is the part of the cache key that describes the hardware."""
    if len(candidates) == 1 or (x := make_sample_input(graph, size)) is None:
        return next(iter(candidates.values()))()
    workload = [type(op).__name__ for op in graph.operations], graph.count_multiply_adds(*x.shape[:2])
    key = list(candidates), identity, workload, graph.channels
    cached_times = json.loads(cache.get_entry("times", key) or "{}")

    times, errors = dict(cached_times), {}
    opened: dict[str, Backend] = {}  # only the fastest, to limit device memory
    for name in [name for name in candidates if name not in times]:
        try:
            backend = candidates[name]()
            times[name] = _time_backend(backend, x)
            if times[name] == min(times.values()):
                opened = {name: backend}
        except DeviceError as error:
            errors[name] = error
            if isinstance(error, UnsupportedDeviceError):  # other failures are retried at the next start
                times[name] = math.inf
    if times != cached_times:
        cache.put_entry("times", key, json.dumps(times).encode())

    for name in sorted(times.keys() - errors.keys(), key=times.__getitem__):
        try:
            return opened.get(name) or candidates[name]()
        except DeviceError as error:
            errors[name] = error
    # The failure is permanent only if every candidate's is.
    raise min(errors.values(), key=lambda error: isinstance(error, UnsupportedDeviceError))


def _time_backend(backend: Backend, x: FloatArray) -> float:
    """The minimum over a few runs, from uint8 and with transfers, as a detector calls it."""
    pixels = (x * 40 + 128).clip(0, 255).astype(np.uint8)
    times: list[float] = []
    while len(times) < MAX_RUNS and sum(times[1:]) < MAX_SECONDS:
        start = time.perf_counter()
        if x.shape[2] == 3:
            backend.run_pixels(pixels, (128, 128, 128), 1 / 40)
        else:
            backend.run(x)
        times.append(time.perf_counter() - start)
    return min(times)
