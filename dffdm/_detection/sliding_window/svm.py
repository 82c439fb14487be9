"""The SVMs that detection and training share, and validation of their tensors."""

from typing import Annotated

import numpy as np

from dffdm._engine import isa
from dffdm._native import windows
from dffdm._utils.aligned_arrays import copy_aligned
from dffdm._utils.arrays import Array, FloatArray
from dffdm._utils.settings import Range
from dffdm.errors import require
from dffdm.modelfile import Model

type FiniteFloat = Annotated[float, Range(-1e9, 1e9)]


class LinearSvm:
    def __init__(self, weights: Array, bias: float) -> None:
        self.weights, self.bias = copy_aligned(weights.ravel()), bias

    def __call__(self, samples: FloatArray) -> FloatArray:
        return samples @ self.weights + self.bias


class RbfSvm:
    def __init__(self, support_vectors: Array, coefficients: Array, gamma: float, bias: float) -> None:
        self.support_vectors, self.coefficients, self.bias = support_vectors, coefficients, bias
        self._kernel_sum = windows.RbfKernelSum(support_vectors, coefficients, gamma)

    def __call__(self, samples: FloatArray) -> FloatArray:
        return self._kernel_sum(samples, isa.get_isa_index()) + self.bias


def get_tensor(model: Model, name: str, *shape: int) -> Array:
    tensor = model.tensors.get(name, np.empty(0, bool))
    require(tensor.shape == shape and tensor.dtype.kind == "f", f"it needs a tensor {name!r} of {shape} floats")
    require(np.isfinite(tensor).all(), f"its tensor {name!r} holds NaN or infinity")
    return tensor
