"""The register tiles that are autotuned on a device."""

from typing import NamedTuple

from dffdm._engine.opencl.drivers import Device


class Tile(NamedTuple):
    rows: int  # pixels per work item of a convolution
    columns: int  # vectors of output channels per work item
    lanes: int  # floats per vector
    group_size: int  # work items per work group, if the device allows as many
    simt: bool = True  # work items run in lockstep and their reads coalesce, as on a GPU

    def select_lanes(self, channels: int) -> int:
        """The widest vector that divides `channels`. There are few widths, since each is another program to build."""
        return next(lanes for lanes in (self.lanes, 4, 1) if channels % lanes == 0)


# From few registers and many work items, for small networks and Mali, to the reverse, for desktop GPUs.
GPU_TILES = (Tile(4, 1, 4, 64), Tile(1, 1, 4, 64), Tile(4, 2, 4, 64), Tile(4, 2, 4, 256), Tile(8, 2, 4, 128))


def list_tiles(device: Device) -> tuple[Tile, ...]:
    if not device.is_cpu:
        return GPU_TILES
    lanes = device.handle.native_vector_width_float
    if lanes >= 16:  # AVX-512 has 32 registers; other instruction sets may have 16
        return (Tile(8, 2, 16, 1, simt=False),)
    return (Tile(6, 2, 8 if lanes >= 8 else 4, 1, simt=False),)
