"""Runs any convolutional network of the supported operations on a device."""

import os
from typing import Self

import numpy as np

from dffdm._engine.devices import open_backend
from dffdm._engine.graph import Graph
from dffdm._utils.arrays import Array, FloatArray


class Network:
    """Takes float32 NCHW of any size that its layers accept, and returns a list of arrays with ONNX's shapes."""

    def __init__(self, graph: Graph, device: str = "cpu", threads: int = 1) -> None:
        self.graph, self.threads = graph, threads
        self._requested_device = device
        self._backend = open_backend(graph, device, threads)

    @classmethod
    def from_onnx(cls, path: str | os.PathLike[str], device: str = "cpu", threads: int = 1) -> Self:
        from dffdm._engine.onnx.reading import read_onnx

        return cls(read_onnx(path), device, threads)

    @property
    def device(self) -> str:
        """The device in use, which is never "auto"."""
        return self._backend.device

    def __call__(self, x: Array) -> list[FloatArray]:
        x = np.asarray(x)
        if x.ndim != 4 or x.shape[1] != self.graph.input_channels or not x.size or x.dtype.kind != "f":
            expected = f"(batch, {self.graph.input_channels}, height, width)"
            raise ValueError(f"expected floats of shape {expected}, but got {x.dtype} of shape {x.shape}")
        results = [self._backend.run(item) for item in x.astype(np.float32, copy=False).transpose(0, 2, 3, 1)]
        batches = (np.stack(items) if len(items) > 1 else items[0][None] for items in zip(*results, strict=True))
        outputs = [batch.transpose(0, 3, 1, 2) for batch in batches]
        return self.graph.postprocess(outputs) if self.graph.postprocess else outputs

    def __reduce__(self) -> tuple[type[Self], tuple[Graph, str, int]]:
        return type(self), (self.graph, self._requested_device, self.threads)
