"""Every backend and instruction set against the NumPy reference."""

from dataclasses import replace

import numpy as np
import pytest
from graphs import CASES, RandomGraphBuilder
from hypothesis import given
from hypothesis import strategies as st

from dffdm._engine import isa
from dffdm._engine.devices import open_backend
from dffdm._engine.graph import Graph
from dffdm._engine.operations import Conv, Lrn, MaxPool, QuantizedConv
from dffdm._engine.reference import ReferenceBackend
from dffdm._native import engine

TARGETS = [*isa.SUPPORTED, "threads", pytest.param("opencl", marks=pytest.mark.opencl)]


def open_target(target, graph):
    with pytest.MonkeyPatch.context() as patch:
        if target in isa.SUPPORTED:
            patch.setenv("DFFDM_ISA", target)
        return open_backend(graph, "opencl" if target == "opencl" else "cpu", 2 if target == "threads" else 1)


def assert_outputs_close(graph, actual_outputs, expected_outputs):
    kinds = [type(operation) for operation in graph.operations]
    assert len(actual_outputs) == len(expected_outputs)
    for actual, expected in zip(actual_outputs, expected_outputs, strict=True):
        assert actual.dtype == np.float32
        assert actual.shape == expected.shape
        error = np.abs(actual - expected) / max(np.abs(expected).max(), 1)
        if QuantizedConv in kinds:
            # A value within float error of a half may round either way, which moves a few results by a step.
            assert np.median(error) < 1e-5
            assert error.max() < 0.02
        else:
            assert error.max() < (1e-3 if Lrn in kinds else 1e-4)


def assert_matches_reference(target, graph, sizes):
    backend, rng = open_target(target, graph), np.random.default_rng(1)
    for size in sizes:
        x = rng.normal(0, 1, (graph.input_channels, *size)).astype(np.float32).transpose(1, 2, 0)
        assert_outputs_close(graph, backend.run(x), ReferenceBackend(graph).run(x))


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("target", TARGETS)
def test_graph_matches_reference(target, case):
    assert_matches_reference(target, *CASES[case])


@pytest.mark.parametrize("case", ["image", "integer image", "pool ceil", "alexnet"])
@pytest.mark.parametrize("target", TARGETS)
def test_uint8_input_matches_reference(target, case):
    """The CPU pads the input as for a frame of `front`. The widths are aligned and unaligned to each vector size."""
    graph, rng = CASES[case][0], np.random.default_rng(0)
    backend, reference = open_target(target, graph), ReferenceBackend(graph)
    for width in (73, 66, 35, 16):
        arguments = rng.integers(0, 256, (61, width, 3), np.uint8)[:, ::-1], (120.3, 100.1, 90.7), 0.0203
        assert_outputs_close(graph, backend.run_pixels(*arguments), reference.run_pixels(*arguments))


@pytest.mark.parametrize("integer", [False, True])
@pytest.mark.parametrize("target", isa.SUPPORTED)
def test_pixel_loader_converts_every_value_of_every_channel(target, integer):
    """Through a convolution that only copies, with a gain at which the darkest and brightest bytes are clipped."""
    copy = {"inputs": (0,), "weight": np.eye(3, dtype="f4")[..., None, None], "bias": np.zeros(3, "f4")}
    conv = Conv(**copy, pads=(1, 1, 1, 1))
    graph = Graph(3, (QuantizedConv.quantize(conv, np.array([1, 2, 3])) if integer else conv,), (1,))
    backend, reference = open_target(target, graph), ReferenceBackend(graph)
    for width in range(1, 20):
        levels = np.arange(256 * width).reshape(256, width, 1) * [1, 3, 5] + [0, 7, 90]
        arguments = levels.astype(np.uint8), (120.3, 100.1, 90.7), 0.0203
        np.testing.assert_allclose(backend.run_pixels(*arguments)[0], reference.run_pixels(*arguments)[0], atol=1e-5)


@pytest.mark.parametrize("target", isa.SUPPORTED)
@pytest.mark.parametrize("level", [16, 17, 32, 33, 63, -16, -17, -32, -63])
@pytest.mark.parametrize(("channels", "size"), [(3, 3), (6, 2), (32, 1)])
def test_largest_int8_products_do_not_overflow(target, level, channels, size):
    conv = RandomGraphBuilder(channels).conv(16, size, integer=True).operations[0]
    graph = Graph(channels, (replace(conv, weight=np.full_like(conv.weight, level)),), (1,))
    x = np.full((4, 4, channels), 1000, np.float32)
    assert open_target(target, graph).run(x)[0] == pytest.approx(ReferenceBackend(graph).run(x)[0], rel=1e-4, abs=1e-4)


@pytest.mark.parametrize("target", isa.SUPPORTED)
@pytest.mark.parametrize("std", [12, 20, 30, 60])
@pytest.mark.parametrize(("channels", "size"), [(3, 6), (16, 3), (80, 1)])
def test_int16_accumulation_does_not_overflow(target, std, channels, size):
    """Each output gets the two patches that maximize its magnitude, and must be expected."""
    conv = RandomGraphBuilder(channels).conv(24, size, size, (0, 0, 0, 0), integer=True).operations[0]
    weight = np.random.default_rng(std).normal(0, std, conv.weight.shape).clip(-63, 63).astype(np.int8)
    conv = replace(conv, weight=weight, output_scale=np.ones(24, "f4"), bias=np.zeros(24, "f4"))
    patches = np.sign(np.concatenate([weight, -weight])).transpose(0, 2, 3, 1)
    x = 1000 * patches.reshape(-1, size, channels).astype("f4")
    np.testing.assert_array_equal(open_target(target, Graph(channels, (conv,), (1,))).run(x)[0], conv.apply(x))


def test_group_words_balances_large_and_small_weights():
    large, small = np.full((2, 32), 55, np.int8), np.full((6, 32), 3, np.int8)
    order, quads, pairs = engine.group_words(np.concatenate([large, small]))
    assert sorted(order) == list(range(8)) and (quads, pairs) == (2, 0)
    assert (order.reshape(2, 4) < 2).sum(1).tolist() == [1, 1]


def integer_pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@st.composite
def random_chains(draw):
    builder = RandomGraphBuilder(draw(st.integers(1, 40)))
    for _ in range(draw(st.integers(1, 3))):
        channels = builder.finish().channels[-1]
        size, stride = draw(integer_pairs(1, 5) | st.just((3, 3))), draw(integer_pairs(1, 3) | st.just((1, 1)))
        pads = size[0] // 2, size[1] - 1, size[0] - 1, size[1] // 2
        match draw(st.sampled_from(["dense", "integer", "depthwise", "grouped", "pool"])):
            case "depthwise":
                builder.depthwise(size, stride, pads)
            case "grouped":
                groups = draw(st.sampled_from([g for g in range(1, channels + 1) if channels % g == 0]))
                builder.conv(groups * draw(st.integers(1, 17)), size, stride, pads, groups)
            case "pool":
                builder.append(MaxPool, size=size, stride=stride, pads=pads, ceil_mode=draw(st.booleans()))
            case kind:
                builder.conv(draw(st.integers(1, 70)), size, stride, pads, integer=kind == "integer")
        if draw(st.booleans()):
            builder.relu()
    return builder.finish()


@pytest.mark.parametrize("target", isa.SUPPORTED)
@given(graph=random_chains(), size=integer_pairs(1, 20))
def test_random_chain_matches_reference(target, graph, size):
    assert_matches_reference(target, graph, [size])
