"""The operations of a graph. Each checks its parameters for the backends, and specifies its result in plain NumPy."""

from dffdm._engine.operations.activations import Activation, Clip, HardSwish, PRelu, Relu, Sigmoid, Swish
from dffdm._engine.operations.base import MAX_CHANNELS, MAX_WINDOW, OPERATIONS, Operation, Shape
from dffdm._engine.operations.convolutions import (
    INPUT_LIMIT,
    PAIRED_LIMIT,
    WEIGHT_LIMIT,
    Conv,
    Dense,
    QuantizedConv,
    compute_paired_sums,
)
from dffdm._engine.operations.pixelwise import Add, Concat, Join, Lrn, Multiply, Softmax
from dffdm._engine.operations.pooling import AveragePool, GlobalAveragePool, MaxPool, Pool, Upsample

__all__ = [
    "INPUT_LIMIT",
    "MAX_CHANNELS",
    "MAX_WINDOW",
    "OPERATIONS",
    "PAIRED_LIMIT",
    "WEIGHT_LIMIT",
    "Activation",
    "Add",
    "AveragePool",
    "Clip",
    "Concat",
    "Conv",
    "Dense",
    "GlobalAveragePool",
    "HardSwish",
    "Join",
    "Lrn",
    "MaxPool",
    "Multiply",
    "Operation",
    "PRelu",
    "Pool",
    "QuantizedConv",
    "Relu",
    "Shape",
    "Sigmoid",
    "Softmax",
    "Swish",
    "Upsample",
    "compute_paired_sums",
]
