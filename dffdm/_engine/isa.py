"""Chooses the instruction set for the vector kernels."""

import os

from dffdm._native import engine
from dffdm.errors import DeviceError

SUPPORTED: dict[str, int] = dict(engine.instruction_sets())  # name to native number, slowest first


def get_isa_name() -> str:
    """The fastest that this CPU supports, unless the variable DFFDM_ISA names another."""
    name = os.environ.get("DFFDM_ISA") or next(reversed(SUPPORTED))
    if name not in SUPPORTED:
        raise DeviceError(f"DFFDM_ISA is {name!r}, but this CPU runs only {', '.join(SUPPORTED)}")
    return name


def get_isa_index() -> int:
    """The chosen set, as native routines take it."""
    return SUPPORTED[get_isa_name()]
