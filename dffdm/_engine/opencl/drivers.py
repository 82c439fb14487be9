"""Enumerates the OpenCL devices. No driver is loaded until a function here is called."""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from dffdm._engine.opencl import programs
from dffdm._engine.opencl.loading import INSTALL_HINT, import_pyopencl, initialize_drivers
from dffdm._engine.operations import MAX_CHANNELS
from dffdm._engine.tuning import UnsupportedDeviceError
from dffdm._utils.arrays import Array
from dffdm.errors import DeviceError

if TYPE_CHECKING:
    import pyopencl

POCL = "Portable Computing Language"
POCL_TOO_OLD = "is too old for this CPU; use apt install pocl-opencl-icd, or conda install -c conda-forge pocl"
# A layer such as Zink or OpenCLOn12 may list these as GPUs.
SOFTWARE_RENDERERS = re.compile("llvmpipe|softpipe|SwiftShader|Basic Render Driver")

_lock = threading.RLock()
_loader_pid: int | None = None  # of the process that loaded the drivers


class Device:
    """One device, with the context and programs that all graphs on it share."""

    def __init__(self, index: int, handle: pyopencl.Device) -> None:
        self.index, self.name, self.handle = index, f"opencl:{index}", handle
        self.is_cpu = _is_cpu(handle)
        self.description = f"{handle.name.strip()} ({handle.platform.name.strip()} {handle.driver_version.strip()})"
        self.identity = self.description, handle.max_compute_units, handle.platform.version, programs.hash_sources()
        self._context: pyopencl.Context | None = None
        self._zeros: pyopencl.Buffer | None = None
        self._programs: dict[tuple[str, object], pyopencl.Program] = {}  # bounded: the macros take few values

    @property
    def has_discrete_memory(self) -> bool:
        with suppress(import_pyopencl().Error):  # the query is optional since OpenCL 2
            return not self.handle.host_unified_memory
        return not self.is_cpu

    @property
    def context(self) -> pyopencl.Context:
        with _lock:
            self._context = self._context or import_pyopencl().Context([self.handle])
            return self._context

    @property
    def zeros(self) -> pyopencl.Buffer:
        """A convolution's padding, and the placeholder for unused buffer arguments."""
        with _lock:
            self._zeros = self._zeros or self.upload_constant(np.zeros(MAX_CHANNELS))
            return self._zeros

    def upload_constant(self, array: Array) -> pyopencl.Buffer:
        cl = import_pyopencl()
        flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
        return cl.Buffer(self.context, flags, hostbuf=np.ascontiguousarray(array, np.float32))

    def create_kernel(self, kernel: programs.Kernel, scalar_types: list[type | None]) -> pyopencl.Kernel:
        """Create a kernel object with its own arguments. Its program is built once."""
        import sqlite3

        key = kernel.file, kernel.macros
        with _lock:
            if key not in self._programs:
                self._programs[key] = programs.build_program(kernel, self.context, self.identity)
        try:
            instance = import_pyopencl().Kernel(self._programs[key], kernel.name)
            instance.set_scalar_arg_dtypes(scalar_types)
        except (OSError, sqlite3.Error) as error:  # the host program imported pyopencl first, with its cache enabled
            raise self.make_error(f"cannot use pyopencl's cache ({error}); set PYOPENCL_NO_CACHE=1") from error
        return instance

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Raise the driver's errors as DeviceError."""
        cl = import_pyopencl()
        try:
            yield
        except cl.Error as error:
            if "unknown target CPU" in str(error):
                raise self.make_error(POCL_TOO_OLD, permanent=True) from error
            permanent = error.code in (cl.status_code.BUILD_PROGRAM_FAILURE, cl.status_code.INVALID_BUILD_OPTIONS)
            message = " ".join(str(error).split())[:400]
            raise self.make_error(f"failed: {message}", permanent) from error

    def make_error(self, message: str, permanent: bool = False) -> DeviceError:
        error_type = UnsupportedDeviceError if permanent else DeviceError
        return error_type(f"{self.name}, {self.description}, {message}")


def was_loaded_before_fork() -> bool:
    """Whether the drivers were loaded before a fork. Their threads are gone then, and any call may hang."""
    return _loader_pid not in (None, os.getpid())


def list_gpus() -> list[Device]:
    """PoCL is not queried, because a query starts its threads."""
    if not was_loaded_before_fork():
        with _lock, suppress(DeviceError):
            return [device for device in _list_vendor_devices() if not device.is_cpu]
    return []


def select_devices(index: int | None = None) -> list[Device]:
    """Return the device with this index, or all devices: GPUs first and PoCL's last. Never an empty list."""
    with _lock:
        devices = [*_list_vendor_devices(), *_list_pocl_devices()]
    if not devices:
        raise DeviceError(f"no OpenCL device was found; {INSTALL_HINT}")
    if index is None:
        return devices
    if index >= len(devices):
        listing = "; ".join(f"{device.name} is {device.description}" for device in devices)
        raise DeviceError(f"there is no device opencl:{index}; {listing}")
    return [devices[index]]


@cache
def _list_vendor_devices() -> list[Device]:
    return _query_devices(0, pocl=False)


@cache
def _list_pocl_devices() -> list[Device]:
    return _query_devices(len(_list_vendor_devices()), pocl=True)


def _query_devices(first_index: int, pocl: bool) -> list[Device]:
    global _loader_pid
    platforms, handles = [], []
    with initialize_drivers() as cl:
        with suppress(cl.Error):  # raised when there is no driver
            platforms = [platform for platform in cl.get_platforms() if (platform.name == POCL) == pocl]
        for platform in platforms:
            _loader_pid = os.getpid()
            with suppress(cl.Error):  # a driver without its hardware
                handles += [each for each in platform.get_devices() if each.available and each.compiler_available]
    return [Device(index, handle) for index, handle in enumerate(sorted(handles, key=_is_cpu), first_index)]


def _is_cpu(handle: pyopencl.Device) -> bool:
    """Emulators count as CPUs. Intel's FPGA emulator reports ACCELERATOR, and Oclgrind reports every type."""
    types = import_pyopencl().device_type
    return handle.type & (types.CPU | types.GPU) != types.GPU or bool(SOFTWARE_RENDERERS.search(handle.name))
