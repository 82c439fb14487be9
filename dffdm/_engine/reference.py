"""A graph in plain NumPy, which the other backends are tested against."""

import numpy as np

from dffdm._engine.backend import Backend
from dffdm._engine.graph import Graph
from dffdm._utils.arrays import FloatArray, ImageArray


class ReferenceBackend(Backend):
    device = "reference"

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def compute_tensors(self, x: FloatArray) -> list[FloatArray]:
        """Every value of the graph, the input first."""
        self.graph.infer_shapes(*x.shape[:2])
        tensors = [x]
        for operation in self.graph.operations:
            tensors.append(operation.apply(*(tensors[i] for i in operation.inputs)).astype(np.float32))
        return tensors

    def run(self, x: FloatArray) -> list[FloatArray]:
        tensors = self.compute_tensors(x)
        return [tensors[i] for i in self.graph.outputs]

    def run_pixels(self, pixels: ImageArray, mean: tuple[float, float, float], gain: float) -> list[FloatArray]:
        return self.run((pixels - np.array(mean, np.float32)) * np.float32(gain))
