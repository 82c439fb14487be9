"""The interface of every backend. All are channels-last and thread-safe."""

from collections.abc import Iterable
from typing import Protocol

from dffdm._engine.graph import Graph
from dffdm._utils.arrays import FloatArray, ImageArray


class Backend(Protocol):
    graph: Graph
    device: str  # "cpu", "reference" or "opencl:N"

    def run(self, x: FloatArray) -> list[FloatArray]:
        """(height, width, channels), with any strides, to the graph's outputs in the same layout."""

    def run_pixels(self, pixels: ImageArray, mean: tuple[float, float, float], gain: float) -> list[FloatArray]:
        """The same for the input `(pixels - mean) * gain`, which is computed on the device."""

    def time_stages(self, x: FloatArray) -> dict[str, float]:
        """Seconds of one run in "convolution" (with what is fused into it), "pooling" and "lrn", less transfers."""
        return {}


def sum_by_stage(kernel_times: Iterable[tuple[str, float]]) -> dict[str, float]:
    stages: dict[str, float] = {}
    for kernel, seconds in kernel_times:
        stage = "pooling" if kernel.endswith("_pool") else "lrn" if kernel == "lrn" else "convolution"
        stages[stage] = stages.get(stage, 0) + seconds
    return stages
