"""Opens a backend by the name of its device."""

import os
import re
from functools import partial

from dffdm._engine.backend import Backend
from dffdm._engine.fusion import fuse_operations
from dffdm._engine.graph import Graph
from dffdm._engine.reference import ReferenceBackend
from dffdm._native.engine import Plan, ThreadPool
from dffdm.errors import DeviceError, ModelError

# A GPU's latencies, as the work that one CPU core does in that time.
MULTIPLY_ADDS_PER_LAUNCH = 1_000_000  # about 20 microseconds
MULTIPLY_ADDS_PER_ROUND_TRIP = 15_000_000


def create_thread_pool(threads: int) -> ThreadPool:
    return ThreadPool(min(threads, os.cpu_count() or 1))


def open_backend(
    graph: Graph, device: str = "auto", threads: int | ThreadPool = 1, typical_size: tuple[int, int] | None = None
) -> Backend:
    """`typical_size` is the height and width at which "auto" compares the devices."""
    kind, index = parse_device_name(device)
    typical_size = typical_size or graph.input_size or (224, 224)
    pool = threads if isinstance(threads, ThreadPool) else create_thread_pool(threads)
    if kind == "reference":
        return ReferenceBackend(graph)
    if kind == "opencl":
        return _open_opencl(graph, index, pool, typical_size)
    if kind == "cpu" or _is_too_small_for_gpu(graph, typical_size):
        return _open_cpu(graph, pool)
    return _open_fastest(graph, pool, typical_size)


def get_native_network(backend: Backend, height: int, width: int) -> Plan | Backend:
    """The network that native code runs at this size. The CPU's plan needs no callback to Python."""
    from dffdm._engine.cpu.backend import CpuBackend

    return backend.get_plan(height, width) if isinstance(backend, CpuBackend) else backend


def parse_device_name(device: str) -> tuple[str, int | None]:
    """The kind of device, and an OpenCL device's number if it is given."""
    name = device.strip().lower() if isinstance(device, str) else ""
    if not re.fullmatch(r"auto|cpu|reference|opencl(:\d{1,4})?", name):
        advice = "use auto, cpu, opencl or opencl:N, as `dffdm devices` lists"
        raise DeviceError(f"there is no device {device!r}; {advice}")
    kind, _, index = name.partition(":")
    return kind, int(index) if index else None


def _is_too_small_for_gpu(graph: Graph, size: tuple[int, int]) -> bool:
    """Decided without the drivers, since loading them takes longer than the rest of a first detection."""
    try:
        work = graph.count_multiply_adds(*size)
    except ModelError:
        return True  # there is no size to compare the devices at
    return work < MULTIPLY_ADDS_PER_ROUND_TRIP + MULTIPLY_ADDS_PER_LAUNCH * len(fuse_operations(graph))


def _open_cpu(graph: Graph, pool: ThreadPool) -> Backend:
    from dffdm._engine.cpu.backend import CpuBackend

    return CpuBackend(graph, pool)


def _open_opencl(graph: Graph, index: int | None, pool: ThreadPool, size: tuple[int, int]) -> Backend:
    """With no index, the first device that works."""
    from dffdm._engine.opencl import drivers

    cpu = partial(_open_cpu, graph, pool)
    if drivers.was_loaded_before_fork():
        return cpu()  # not an error: raised while a worker process unpickles a detector, it would hang its parent
    devices, errors = drivers.select_devices(index), []
    from dffdm._engine.opencl.backend import open_tuned_backend

    for device in devices:
        try:
            return open_tuned_backend(graph, device, size, cpu)
        except DeviceError as error:
            errors.append(error)
    raise errors[0]


def _open_fastest(graph: Graph, pool: ThreadPool, size: tuple[int, int]) -> Backend:
    from dffdm._engine.opencl import drivers

    cpu = partial(_open_cpu, graph, pool)
    if not (gpus := drivers.list_gpus()):
        return cpu()
    from dffdm._engine import isa, tuning
    from dffdm._engine.opencl.backend import OpenCLBackend

    candidates = {"cpu": cpu} | {gpu.name: partial(_open_opencl, graph, gpu.index, pool, size) for gpu in gpus}
    backend = tuning.open_fastest(
        candidates, graph, size, ([gpu.identity for gpu in gpus], isa.get_isa_name(), pool.threads)
    )
    if isinstance(backend, OpenCLBackend):
        backend.cpu_fallback = True
    return backend
