"""The algebra that saves multiplications, shared by the CPU and OpenCL backends.

Winograd's F(tile, size) gets a tile of outputs from a patch `d` of side `tile + size - 1` as
`AT @ ((G @ weight @ G.T) * (BT @ d @ BT.T)) @ AT.T`, by evaluating polynomials at a few points.
"""

from dataclasses import replace

import numpy as np
from numpy.polynomial.polynomial import polyfromroots

from dffdm._engine.operations import Conv
from dffdm._utils.arrays import Array, FloatArray

POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)  # and infinity; the native transforms spell out this order


def compute_matrices(tile: int, size: int) -> tuple[Array, Array, Array]:
    """AT, G and BT, for patches of side up to 8."""
    side = tile + size - 1
    points = np.array(POINTS[: side - 1], float)
    at, g, bt = np.zeros((tile, side)), np.zeros((side, size)), np.zeros((side, side))
    for i, point in enumerate(points):
        others = np.delete(points, i)
        at[:, i] = point ** np.arange(tile)
        g[i] = point ** np.arange(size) / np.prod(point - others)
        bt[i, :-1] = polyfromroots(others)
    at[-1, -1], g[-1, -1], bt[-1] = 1, 1, polyfromroots(points)
    return at, g, bt


def transform_weights(weight: Array, tile: int) -> FloatArray:
    """Square (outputs, inputs, size, size) weights to (side * side, inputs, outputs)."""
    outputs, inputs, size, _ = weight.shape
    g = compute_matrices(tile, size)[1]
    taps = weight.transpose(2, 3, 1, 0).reshape(size * size, -1).astype(np.float32)
    return (np.kron(g, g).astype(np.float32) @ taps).reshape(-1, inputs, outputs)


def space_to_depth(conv: Conv) -> Conv:
    """The unpadded convolution of stride 1 that does the work of a strided, ungrouped one.

    Its input is the padded original cut into stride-sized blocks, each laid out as channels in the order row, column,
    channel. It needs `size - 1` more blocks each way than there are outputs, with zeros past the input's edge.
    """
    (stride_y, stride_x), (outputs, inputs, height, width) = conv.stride, conv.weight.shape
    padded = np.pad(conv.weight, ((0, 0), (0, 0), (0, -height % stride_y), (0, -width % stride_x)))
    blocks = padded.reshape(outputs, inputs, -1, stride_y, padded.shape[3] // stride_x, stride_x)
    blocks = blocks.transpose(0, 3, 5, 1, 2, 4)
    return replace(conv, weight=blocks.reshape(outputs, -1, *blocks.shape[4:]), stride=(1, 1), pads=(0, 0, 0, 0))
