"""Imports pyopencl and initializes the drivers.

pyopencl and PoCL fail when their own caches are unusable. Each reads a variable while it loads, so that variable is
set only for that time.
"""

import atexit
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from dffdm.errors import DeviceError

INSTALL_HINT = (
    "install your GPU's OpenCL driver (on Debian: nvidia-opencl-icd, intel-opencl-icd or mesa-opencl-icd), or PoCL, "
    "which runs OpenCL on the CPU (apt install pocl-opencl-icd, or pip install 'pyopencl[pocl]')"
)
POCL_CACHE_BYTES = 4 << 20  # about what one network adds


@cache
def import_pyopencl() -> Any:
    try:
        with _set_default_variable("PYOPENCL_NO_CACHE", "1"):  # programs.py caches the binaries
            import pyopencl
    except ImportError as error:
        raise DeviceError(f"pyopencl cannot be loaded ({error}); install it with pip, then {INSTALL_HINT}") from error
    return pyopencl


@contextmanager
def initialize_drivers() -> Iterator[Any]:
    """Yield pyopencl for the first platform and device queries."""
    with _set_default_variable("POCL_CACHE_DIR", _create_pocl_fallback_cache()):
        yield import_pyopencl()


@cache
def _create_pocl_fallback_cache() -> str | None:
    """Return a temporary directory if PoCL's default cache directory is not writable."""
    with suppress(OSError, RuntimeError):
        if "POCL_CACHE_DIR" not in os.environ:
            _check_writable(Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "pocl", "kcache"))
        return None
    with suppress(OSError):
        directory, owner_pid = tempfile.mkdtemp(prefix="dffdm-"), os.getpid()
        atexit.register(lambda: shutil.rmtree(directory, ignore_errors=True) if os.getpid() == owner_pid else None)
        return directory
    return None


def _check_writable(directory: Path) -> None:
    existing = (path for path in (directory, *directory.parents) if path.is_absolute() and path.exists())
    with tempfile.TemporaryFile(dir=next(existing, directory)) as file:
        file.write(bytes(POCL_CACHE_BYTES))


@contextmanager
def _set_default_variable(name: str, value: str | None) -> Iterator[None]:
    """Set an environment variable inside the block, unless the user has set it."""
    if value is None or name in os.environ:
        yield
        return
    os.environ[name] = value
    try:
        yield
    finally:
        del os.environ[name]
