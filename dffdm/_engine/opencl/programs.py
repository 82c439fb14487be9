"""Compiles kernels, and caches the binaries for drivers that have no cache.

pyopencl's binary cache is not used: it raises KeyError when corrupt, and waits a minute on a stale lock.
"""

import functools
import hashlib
import warnings
from contextlib import suppress
from importlib import resources
from typing import TYPE_CHECKING, NamedTuple

from dffdm._engine import cache
from dffdm._engine.opencl.loading import import_pyopencl

if TYPE_CHECKING:
    import pyopencl

BUILD_OPTIONS = "-cl-std=CL1.2 -cl-mad-enable -w"


class Kernel(NamedTuple):
    file: str
    name: str
    macros: tuple[tuple[str, int | str], ...]


def build_program(kernel: Kernel, context: pyopencl.Context, identity: object) -> pyopencl.Program:
    """`identity` is the cache key of the context's device, its driver and the kernel sources."""
    cl, key = import_pyopencl(), (identity, kernel.file, kernel.macros)
    from pyopencl.characterize import has_src_build_cache

    use_cache = not has_src_build_cache(context.devices[0])
    with warnings.catch_warnings(action="ignore"):  # some compilers log on success, which pyopencl warns about
        if use_cache and (binary := cache.get_entry("binaries", key)):
            with suppress(cl.Error):  # a driver may reject its own binary
                return cl.Program(context, context.devices, [binary]).build(BUILD_OPTIONS)
        lines = [f"#define {name} {value}" for name, value in kernel.macros]
        lines += [_read_sources()[f"{name}.cl"] for name in ("common", "activations", kernel.file)]
        program = cl.Program(context, "\n".join(lines)).build(BUILD_OPTIONS, cache_dir=False)
    if use_cache:
        with suppress(cl.Error):
            cache.put_entry("binaries", key, program.binaries[0])
    return program


def hash_sources() -> str:
    return hashlib.sha256(repr((BUILD_OPTIONS, sorted(_read_sources().items()))).encode()).hexdigest()


@functools.cache
def _read_sources() -> dict[str, str]:
    files = resources.files("dffdm.kernels").iterdir()
    return {file.name: file.read_text("utf-8") for file in files if file.name.endswith(".cl")}
