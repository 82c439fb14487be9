import pickle

import numpy as np
import pytest
from graphs import RandomGraphBuilder, make_small_alexnet

import dffdm
from dffdm._engine import winograd
from dffdm._engine.graph import Graph
from dffdm._engine.operations import Add, Relu, Upsample


def test_graph_rejects_forward_reference():
    with pytest.raises(dffdm.ModelError, match=r"operation 1 \(Relu\).*not computed before"):
        Graph(3, (Relu(inputs=(1,)),), (1,))


@pytest.mark.parametrize(
    ("graph", "cause"),
    [
        (RandomGraphBuilder(3).conv(4, 9, pads=(0, 0, 0, 0)).finish(), "too small"),
        (RandomGraphBuilder(3).conv(3, 1, 2).append(Add, 0).finish(), "differ in size"),
        (RandomGraphBuilder(3).append(Upsample, factor=64).append(Upsample, factor=64).finish(), "too large"),
    ],
)
def test_network_rejects_invalid_size(graph, cause):
    with pytest.raises(dffdm.ModelError, match=cause):
        dffdm.Network(graph)(np.zeros((1, 3, 8, 8), np.float32))


@pytest.mark.parametrize("x", [np.zeros((3, 8, 8)), np.zeros((1, 8, 8, 3)), np.zeros((1, 3, 8, 8), np.uint8)])
def test_network_rejects_invalid_shape_or_dtype(x):
    with pytest.raises(ValueError, match=r"floats of shape \(batch, 3, height, width\)"):
        dffdm.Network(make_small_alexnet())(x)


def test_batch_equals_single_calls_after_pickling():
    network, x = dffdm.Network(make_small_alexnet()), np.random.default_rng(0).normal(size=(3, 3, 40, 50))
    (batch,) = pickle.loads(pickle.dumps(network))(x)
    assert batch.shape == (3, 48, 5, 7)
    assert np.array_equal(batch, np.concatenate([network(item[None])[0] for item in x]))


@pytest.mark.parametrize(("tile", "size"), [(2, 3), (4, 3), (6, 3), (4, 5)])
def test_winograd_matrices_compute_correlation(tile, size):
    rng, (at, g, bt) = np.random.default_rng(0), winograd.compute_matrices(tile, size)
    patch, weight = rng.normal(size=tile + size - 1), rng.normal(size=size)
    assert at @ ((g @ weight) * (bt @ patch)) == pytest.approx(np.correlate(patch, weight))
