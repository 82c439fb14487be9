import contextlib
import pickle
from pathlib import Path

import numpy as np
import onnx
import pytest
from graphs import CASES
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from systems import link

from dffdm import modelfile
from dffdm._engine.onnx.preprocessing import has_input_normalization
from dffdm._engine.onnx.reading import read_onnx, read_onnx_backbone
from dffdm._engine.onnx.writing import to_onnx
from dffdm._engine.operations import Conv
from dffdm.errors import ModelError
from dffdm.network import Network

ZOO_ALEXNET = Path(onnx.__file__).parent / "backend/test/data/light/light_bvlc_alexnet.onnx"
RANDOM = np.random.default_rng(0)
WEIGHTS = {
    "w": RANDOM.normal(size=(4, 4, 3, 3)).astype("f4"),
    "grouped": RANDOM.normal(size=(6, 2, 2, 3)).astype("f4"),
    "b": RANDOM.normal(size=4).astype("f4"),
    "positive": RANDOM.uniform(0.5, 2, 4).astype("f4"),
    "column": RANDOM.normal(size=(4, 1, 1)).astype("f4"),
    "twice": np.float32([1, 1, 2, 2]),
    "thrice": np.float32([1, 1, 3, 3]),
    "doubled": np.int64([1, 4, 26, 20]),
    "zero": np.int64([0]),
    "two": np.int64([2]),
    "four": np.int64([4]),
    "widened": np.int64([1, 8, 26, 20]),
    "pads": np.int64([0, 0, 0, 1, 0, 0, 2, 1]),
    "rest": np.int64([-1]),
    "first": np.int64(0),
    "rows": np.int64([-1, 4]),
    "gate": np.int64([0, 4, 1, 1]),
    "sides": np.int64([2, 3]),
    "columnwise": RANDOM.normal(size=10).astype("f4"),
    "square": RANDOM.normal(size=(4, 4)).astype("f4"),
    "dense": RANDOM.normal(0, 0.1, (520, 4)).astype("f4"),
    "flat": RANDOM.uniform(0.5, 2, 520).astype("f4"),
    "block": RANDOM.normal(size=(1, 4, 1, 1)).astype("f4"),
    "single": RANDOM.normal(size=(1, 4, 1, 1)).astype("f4"),
    **{name: np.float32(number) for name, number in {"minimum": 0, "half": 0.5, "three": 3, "six": 6}.items()},
}
STATIC, DYNAMIC = (1, 4, 13, 10), ("n", "c", "h", "w")
ANY_SIZE, ANY_BATCH = {"shape": ("n", 4, "h", "w")}, {"shape": ("n", *STATIC[1:])}
FLOOR = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}


def make_node(operator, inputs, output="y", **attributes):
    return helper.make_node(operator, inputs.split(",") if inputs else [], output.split(","), "last_node", **attributes)


def save_model(path, nodes, shape=DYNAMIC, opset=13, outputs="y", **options):
    for index, earlier in enumerate(nodes[:-1]):
        earlier.name = f"node{index}"
    used = [numpy_helper.from_array(w, name) for name, w in WEIGHTS.items() if any(name in n.input for n in nodes)]
    inputs = [helper.make_tensor_value_info("x", 1, shape)]
    if opset < 11:  # old exporters list the weights as inputs too
        inputs[:0] = [helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in used]
    results = [helper.make_tensor_value_info(name, 1, None) for name in outputs.split(",")]
    graph = helper.make_graph(nodes, "test", inputs, results, used)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8), path, **options)
    return path


def open_onnx_runtime(path):
    onnxruntime = pytest.importorskip("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(path, options)
    return lambda x: session.run(None, {session.get_inputs()[0].name: x})


def assert_same(actual_outputs, expected_outputs, rtol=1e-4):
    for actual, expected in zip(actual_outputs, expected_outputs, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=rtol, atol=1e-4, strict=True)


def make_batch(count):
    return np.random.default_rng(1).normal(size=(count, *STATIC[1:])).astype("f4")


def make_chain(*steps):
    """Nodes from "x" to "y". Each step is a node's arguments, with "_" for the result of the step before."""
    names = ["x", *(f"v{i}" for i in range(1, len(steps))), "y"]
    parts = ((step, "_", {}) if isinstance(step, str) else (*step, {})[:3] for step in steps)
    return [make_node(op, ins.replace("_", names[i]), names[i + 1], **more) for i, (op, ins, more) in enumerate(parts)]


CONV = make_node("Conv", "x,w,b", "c", pads=[1, 1, 1, 1])
NORM = "positive,b,b,positive"
RUNNABLE = {
    "groups, stride, uneven pads, no bias": (
        [make_node("Conv", "x,grouped", group=2, strides=[2, 1], pads=[0, 2, 1, 0])],
        {},
    ),
    "same lower": ([make_node("Conv", "x,grouped", group=2, auto_pad="SAME_LOWER")], {}),
    "same upper with a stride": ([make_node("Conv", "x,w", strides=[2, 2], auto_pad="SAME_UPPER")], {"shape": STATIC}),
    "valid": ([make_node("Conv", "x,w,", auto_pad="VALID")], {}),
    "ceil": (
        [CONV, make_node("MaxPool", "c", kernel_shape=[2, 3], strides=[2, 2], pads=[1, 0, 1, 0], ceil_mode=1)],
        {},
    ),
    "lrn": ([make_node("LRN", "x", size=3, alpha=0.5)], {"shape": STATIC}),
    "folded norm": (
        [CONV, make_node("Add", "column,c", "d"), make_node("BatchNormalization", f"d,{NORM}", epsilon=0.1)],
        {},
    ),
    "norm of a shared value": ([CONV, make_node("BatchNormalization", f"c,{NORM}", "n"), make_node("Add", "c,n")], {}),
    "norm of an output": (
        [CONV, make_node("Identity", "c", "d"), make_node("BatchNormalization", f"d,{NORM}")],
        {"outputs": "y,c"},
    ),
    "norm of the input": ([make_node("BatchNormalization", f"x,{NORM}")], {"shape": STATIC}),
    "old upsample": ([CONV, make_node("Upsample", "c,twice")], {"opset": 9}),
    "older upsample": ([CONV, make_node("Upsample", "c", scales=[1.0, 1.0, 2.0, 2.0])], {"opset": 7}),
    "resize by scales": ([CONV, make_node("Resize", "c,,thrice")], {}),
    "resize to a size": ([make_node("Resize", "x,,,doubled", **FLOOR)], {"shape": STATIC}),
    "resize to a finer level": (
        [
            make_node("Conv", "x,w", "c", pads=[1, 1, 1, 1], strides=[2, 2]),
            make_node("Shape", "c", "coarse"),
            make_node("Shape", "x", "fine"),
            make_node("Slice", "coarse,zero,two", "head"),
            make_node("Slice", "fine,two,four", "tail"),
            make_node("Concat", "head,tail", "sizes", axis=0),
            make_node("Resize", "c,,,sizes", "up", **FLOOR),
            make_node("Add", "up,x"),
        ],
        {},
    ),
    "constant weights and dropout": (
        [
            make_node("Constant", "", "k", value=numpy_helper.from_array(WEIGHTS["w"])),
            make_node("Identity", "k", "same"),
            make_node("Conv", "x,same", "c"),
            make_node("Dropout", "c", "d,mask"),
            make_node("Erf", "d", "unused"),
            make_node("Relu", "d"),
        ],
        {"shape": STATIC},
    ),
    "nodes out of order": (make_chain(("Conv", "_,w"), "Relu")[::-1], {}),
    "external data": ([CONV, make_node("Relu", "c")], {"save_as_external_data": True, "size_threshold": 0}),
}


PADDED, MEAN = ("Conv", "_,w,b", {"pads": [1, 1, 1, 1]}), "GlobalAveragePool"
BATCH_AND_REST = ("Shape", "x"), ("Gather", "_,first"), ("Unsqueeze", "_,zero"), ("Concat", "_,rest", {"axis": 0})
SWAPPED = "Transpose", "_", {"perm": [0, 3, 2, 1]}
SIX = ("Add", "v1,three"), ("Clip", "_,minimum,six")
# name: (nodes, options, the expected operations)
PATTERNS = {
    "hard swish, divided last": (make_chain(PADDED, *SIX, ("Mul", "v1,_"), ("Div", "_,six")), {}, "Conv HardSwish"),
    "hard swish, divided first": (make_chain(PADDED, *SIX, ("Div", "_,six"), ("Mul", "_,v1")), {}, "Conv HardSwish"),
    "hard swish by hard sigmoid": (
        make_chain(PADDED, ("HardSigmoid", "_", {"alpha": 1 / 6}), ("Mul", "v1,_")),
        {},
        "Conv HardSwish",
    ),
    "nearly hard swish": (make_chain(PADDED, "HardSigmoid", ("Mul", "v1,_")), {}, "Conv Conv Clip Multiply"),
    "swish": (make_chain(PADDED, "Sigmoid", ("Mul", "_,v1")), {}, "Conv Swish"),
    "tanh": (make_chain(PADDED, "Tanh", ("Conv", "_,w")), {}, "Conv Sigmoid Conv"),
    "old clip": (make_chain(PADDED, ("Clip", "_", {"max": 0.5})), {"opset": 9}, "Conv Clip"),
    "slopes": (
        make_chain(PADDED, ("PRelu", "_,column"), ("PRelu", "_,block"), ("PRelu", "_,half"), "LeakyRelu"),
        {},
        "Conv PRelu PRelu PRelu PRelu",
    ),
    "slopes along the width": (make_chain(PADDED, ("PRelu", "_,columnwise")), ANY_BATCH, "Conv"),
    "scaled input": (make_chain(("Sub", "_,half"), ("Mul", "_,three"), PADDED), {}, "Conv Conv"),
    "norm before a convolution": (
        make_chain(("BatchNormalization", f"_,{NORM}"), ("Conv", "_,grouped", {"group": 2})),
        ANY_SIZE,
        "Conv",
    ),
    "pad": (make_chain(("Sub", "column,_"), ("Pad", "_,pads"), ("Conv", "_,w")), {}, "Conv Conv"),
    "pad before padding": (make_chain(("Pad", "_,pads"), PADDED), {}, "Conv"),
    "difference": (make_chain(PADDED, ("Sub", "x,_")), {}, "Conv Add"),
    "squeeze and excite": (
        make_chain(
            ("ReduceMean", "_", {"axes": [-1, -2], "keepdims": 0}),
            ("Gemm", "_,square,b", {"transB": 1}),
            "HardSigmoid",
            ("Reshape", "_,gate"),
            ("Mul", "_,x"),
            PADDED,
        ),
        {},
        "GlobalAveragePool Dense Clip Multiply Conv",
    ),
    "expanded gate": (
        make_chain(MEAN, ("Shape", "x"), ("Expand", "v1,_"), ("Mul", "x,_"), PADDED),
        {},
        "GlobalAveragePool Multiply Conv",
    ),
    "spatial gate": (make_chain(("Conv", "_,single"), ("Mul", "_,x"), PADDED), {}, "Conv Multiply Conv"),
    "gate before its value, both of dynamic size": (
        make_chain(("AveragePool", "_", {"kernel_shape": STATIC[2:]}), ("Mul", "_,x"), PADDED),
        {},
        "AveragePool Multiply Conv",
    ),
    "old softmax between convolutions": (
        make_chain(SWAPPED, ("Softmax", "_", {"axis": 3}), SWAPPED, PADDED),
        {"opset": 11},
        "Softmax Conv",
    ),
    "dense block": (
        make_chain(PADDED, "Relu", ("Concat", "x,v1", {"axis": 1}), ("Concat", "x,v1,v2", {"axis": 1})),
        {"outputs": "y,v3"},
        "Conv Relu Concat Concat",
    ),
    "concat": (make_chain(PADDED, ("Concat", "x,_,x", {"axis": -3})), {}, "Conv Concat Concat"),
    "view of the batch": (
        make_chain(MEAN, *BATCH_AND_REST, ("Reshape", "v1,_"), ("MatMul", "_,square"), ("Add", "_,b"), "Softmax"),
        ANY_SIZE,
        "GlobalAveragePool Dense Softmax",
    ),
    "rows": (make_chain(MEAN, ("Reshape", "_,rows"), ("Gemm", "_,square")), ANY_SIZE, "GlobalAveragePool Dense"),
    "squeezed": (make_chain(MEAN, ("Squeeze", "_,sides"), ("MatMul", "_,square")), ANY_SIZE, "GlobalAveragePool Dense"),
    "embedding": (
        make_chain(
            ("BatchNormalization", f"_,{NORM}"),
            "Flatten",
            ("Gemm", "_,dense,b", {"alpha": 0.5, "beta": 2.0}),
            ("BatchNormalization", f"_,{NORM}"),
            ("ReduceL2", "_", {"axes": [1]}),
            ("Div", "v4,_"),
        ),
        ANY_BATCH,
        "Dense",
    ),
    "norm after flatten": (
        make_chain("Flatten", ("BatchNormalization", "_,flat,flat,flat,flat"), ("Gemm", "_,dense")),
        ANY_BATCH,
        "",
    ),
    "dense, channels last": (
        make_chain(("Transpose", "_", {"perm": [0, 2, 3, 1]}), "Flatten", ("MatMul", "_,dense")),
        ANY_BATCH,
        "Dense",
    ),
    "dense at a dynamic size": (make_chain("Flatten", ("MatMul", "_,dense")), ANY_SIZE, ""),
    "detector's head": (
        make_chain(PADDED, ("Transpose", "_", {"perm": [0, 2, 3, 1]}), *BATCH_AND_REST, ("Reshape", "v2,_"), "Sigmoid"),
        {},
        "Conv Sigmoid",
    ),
    "head that mixes the batch": (
        make_chain(
            PADDED, ("Transpose", "_", {"perm": [2, 3, 0, 1]}), ("Reshape", "_,rows"), ("Softmax", "_", {"axis": 0})
        ),
        {},
        "Conv",
    ),
    **{
        f"softmax on axis {axis} in opset {opset}": (
            make_chain(PADDED, ("Softmax", "_", {"axis": axis})),
            {"opset": opset},
            "Conv Softmax" if (axis, opset) == (1, 13) else "Conv",
        )
        for axis in (0, 1, 2, -1)
        for opset in (11, 13)
    },
}


@pytest.mark.parametrize("case", [*RUNNABLE, *PATTERNS])
def test_import_matches_onnx_runtime_and_survives_serialization(case, tmp_path):
    nodes, options = (RUNNABLE | PATTERNS)[case][:2]
    path, x = save_model(tmp_path / "m.onnx", nodes, **options), make_batch(1 if options.get("shape") == STATIC else 3)
    expected, network = open_onnx_runtime(path)(x), Network.from_onnx(path)
    assert_same(network(x), expected, 1e-3 if case == "lrn" else 1e-4)
    assert_same(pickle.loads(pickle.dumps(network))(x), network(x))

    modelfile.save(modelfile.Model("any", {}, {"net": network.graph}), tmp_path / "m.safetensors")
    graph = modelfile.load(tmp_path / "m.safetensors").graphs["net"]
    assert graph.input_size == network.graph.input_size
    assert_same(Network(graph, "reference")(x), expected)
    if graph.postprocess:
        with pytest.raises(ModelError, match="host post-processing"):
            to_onnx(graph)
    else:
        assert_same(open_onnx_runtime(to_onnx(graph).SerializeToString())(x), expected)


@pytest.mark.parametrize("case", PATTERNS)
def test_import_fuses_to_expected_operations(case, tmp_path):
    nodes, options, expected = PATTERNS[case]
    graph = read_onnx(save_model(tmp_path / "m.onnx", nodes, **options))
    assert [type(operation).__name__ for operation in graph.operations] == expected.split()


@pytest.mark.parametrize("case", [name for name in CASES if "integer" not in name and "bytes" not in name])
def test_every_operation_round_trips(case, tmp_path):
    graph, size = CASES[case][0], CASES[case][1][-1]
    onnx.save(to_onnx(graph, size), tmp_path / "m.onnx")
    x = np.random.default_rng(0).normal(size=(1, graph.input_channels, *size)).astype("f4")
    expected = Network(graph, "reference")(x)
    if "lrn" not in case:  # it takes only odd sizes
        assert_same(open_onnx_runtime(tmp_path / "m.onnx")(x), expected)
    if "feature pyramid" not in case:  # which is written with a crop
        assert_same(Network.from_onnx(tmp_path / "m.onnx", "reference")(x), expected)


@pytest.mark.parametrize("mode", ["SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize("operator", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize("size", [1, 3])
def test_same_pooling_with_any_stride(operator, mode, size, tmp_path):
    # This takes ONNX Runtime past its fast kernels, which refuse the negative padding of a window under its stride.
    plain = {"storage_order": 1} if operator == "MaxPool" else {}
    for stride in range(1, 8):
        pool = make_node(operator, "x", kernel_shape=[size, size], strides=[stride, stride], auto_pad=mode, **plain)
        path = save_model(tmp_path / "m.onnx", [pool], STATIC, opset=19)
        assert_same(Network.from_onnx(path)(make_batch(1)), open_onnx_runtime(path)(make_batch(1)))


@pytest.mark.parametrize("mode", ["SAME_UPPER", "SAME_LOWER"])
def test_same_convolution_with_any_stride(mode, tmp_path):
    for stride in range(1, 8):
        path = save_model(
            tmp_path / "m.onnx", [make_node("Conv", "x,w", strides=[stride, stride], auto_pad=mode)], STATIC
        )
        assert_same(
            Network.from_onnx(path)(make_batch(1)), ReferenceEvaluator(str(path)).run(None, {"x": make_batch(1)})
        )


def test_1d_prelu_slope_is_per_channel_if_it_cannot_broadcast(tmp_path):
    network = Network.from_onnx(save_model(tmp_path / "m.onnx", make_chain(("PRelu", "_,b")), STATIC, opset=8))
    x = make_batch(1)
    assert_same(network(x), [np.where(x < 0, x * WEIGHTS["b"][:, None, None], x)])


def test_batch_1_file_accepts_any_batch(tmp_path):
    nodes = [make_node("Flatten", "x", axis=0), make_node("Reshape", "x,rows", "z")]
    path, x = save_model(tmp_path / "m.onnx", nodes, STATIC, outputs="y,z"), make_batch(3)
    assert_same(Network.from_onnx(path)(x), [x.reshape(3, 520), x.reshape(3, 130, 4)])


def test_static_batch_postprocessing_rejects_other_batch(tmp_path):
    network = Network.from_onnx(save_model(tmp_path / "m.onnx", make_chain(("Reshape", "_,rows")), (2, *STATIC[1:])))
    assert network(make_batch(2))[0].shape == (260, 4)
    with pytest.raises(ModelError, match="batches of 2, not 3"):
        network(make_batch(3))


@pytest.mark.parametrize("case", ["embedding", "norm after flatten", "dense at a dynamic size"])
def test_dense_layer_rejects_other_size(case, tmp_path):
    nodes, options, _ = PATTERNS[case]
    network = Network.from_onnx(save_model(tmp_path / "m.onnx", nodes, **options))
    with pytest.raises(ModelError, match=r"cells|size"):
        network(np.ones((1, 4, 14, 10)))


POOL_TO_1X1 = "AveragePool", "_", {"kernel_shape": STATIC[2:]}  # to one pixel, but only at the file's size


@pytest.mark.parametrize("order", [[0, 1, 3, 2], [0, 2, 3, 1]])
def test_transposed_1x1_tensor_follows_input_size(order, tmp_path):
    nodes = make_chain(POOL_TO_1X1, ("Transpose", "_", {"perm": order}), "Sigmoid")
    x = np.random.default_rng(0).normal(size=(1, 4, 15, 13)).astype("f4")
    expected = open_onnx_runtime(save_model(tmp_path / "open.onnx", nodes))(x)
    assert_same(Network.from_onnx(save_model(tmp_path / "m.onnx", nodes, STATIC))(x), expected)


def test_flattened_1x1_tensor_rejects_larger_input(tmp_path):
    path = save_model(tmp_path / "m.onnx", make_chain(POOL_TO_1X1, "Softmax", PADDED), STATIC, opset=11)
    network = Network.from_onnx(path)
    assert_same(network(make_batch(1)), open_onnx_runtime(path)(make_batch(1)))
    with pytest.raises(ModelError, match="cells"):
        network(np.ones((1, 4, 15, 13)))


COLUMN_POOL = "MaxPool", "x", {"kernel_shape": [13, 1]}  # the whole height of make_batch()
ROW_POOL = "AveragePool", "x", {"kernel_shape": [1, 10]}
STRIDED_POOL = "MaxPool", "x", {"kernel_shape": [13, 1], "strides": [13, 1], "ceil_mode": 1}
BROADCASTS = {
    "x * columns": [COLUMN_POOL, ("Mul", "x,_")],
    "columns * x": [COLUMN_POOL, ("Mul", "_,x")],
    "x * strided columns": [STRIDED_POOL, ("Mul", "x,_")],
    "x + rows": [ROW_POOL, ("Add", "x,_")],
    "columns * rows": [COLUMN_POOL, ROW_POOL, ("Mul", "v1,v2")],
    "x - 1x1": [POOL_TO_1X1, ("Sub", "x,_")],
}


@pytest.mark.parametrize("shape", [STATIC, ANY_SIZE["shape"]], ids=["static", "dynamic"])
@pytest.mark.parametrize("case", BROADCASTS)
def test_spatial_broadcast_runs_at_end_and_is_rejected_before_convolution(case, shape, tmp_path):
    path, x = save_model(tmp_path / "m.onnx", make_chain(*BROADCASTS[case]), shape), make_batch(1)
    assert_same(Network.from_onnx(path)(x), open_onnx_runtime(path)(x))
    with pytest.raises(ModelError, match=r"it follows node .*(Mul|Add|Sub).*can only end a network"):
        read_onnx(save_model(path, make_chain(*BROADCASTS[case], PADDED), shape))


def test_dynamic_sizes_that_match_for_some_inputs_stay_in_engine(tmp_path):
    """The heights are equal for odd inputs, and the widths for even ones."""
    first = "MaxPool", "x", {"kernel_shape": [3, 1], "strides": [2, 2]}
    second = "AveragePool", "x", {"kernel_shape": [2, 2], "strides": [2, 2]}
    path = save_model(tmp_path / "m.onnx", make_chain(first, second, ("Add", "v1,v2"), PADDED))
    assert_same(Network.from_onnx(path)(make_batch(2)), open_onnx_runtime(path)(make_batch(2)))


def test_error_lists_all_unsupported_operators(tmp_path):
    nodes = make_chain(
        "Erf",
        ("Relu", "_", {"domain": "com.example"}),
        ("Conv", "_,w", {"dilations": [2, 2]}),
        "Erf",
        ("Resize", "_,,twice", {"mode": "linear"}),
    )
    nodes.append(make_node("MaxPool", "y", "pooled,z", kernel_shape=[2, 2]))
    with pytest.raises(ModelError) as caught:
        read_onnx(save_model(tmp_path / "m.onnx", nodes, outputs="z"))
    assert str(caught.value).endswith(
        "m.onnx: not supported: Erf (node 'node0' and 1 more), com.example.Relu (node 'node1'), Conv with dilation "
        "(node 'node2'), Resize in linear mode (node 'node4'), MaxPool with a second output (node 'last_node')"
    )


def test_error_lists_host_only_operators_before_convolution(tmp_path):
    nodes = make_chain("Abs", "Erf", ("Slice", "_,zero,four,two"), PADDED, "Exp")
    with pytest.raises(ModelError) as caught:
        read_onnx(save_model(tmp_path / "m.onnx", nodes))
    assert str(caught.value).endswith(
        "not supported: Abs before a convolution or pooling (node 'node0'), Erf (node 'node1'), "
        "Slice before a convolution or pooling (node 'node2')"
    )


def test_error_names_host_node_before_convolution(tmp_path):
    with pytest.raises(ModelError, match=r"'last_node' \(Conv\): it follows node 'node0' \(Add\)"):
        read_onnx(save_model(tmp_path / "m.onnx", make_chain(("Add", "_,columnwise"), "Relu", PADDED)))


@pytest.mark.parametrize(
    ("last_node", "reason"),
    [
        (make_node("Conv", "c,w", strides=[2, 2], auto_pad="SAME_UPPER"), "input's size"),
        (make_node("Conv", "c,w", strides=[0, 1]), "stride"),
        (make_node("Conv", "c,grouped"), "2 channels"),
        (make_node("Conv", "c,c"), "constant"),
        (make_node("Resize", "c,,,widened"), "channels"),
        (make_node("Pad", "c,pads,half"), "zeros"),
        (make_node("Softmax", "c", temperature=2.0), "temperature"),
        (make_node("Resize", "c,,twice", coordinate_transformation_mode="align_corners"), "align_corners"),
        (make_node("Resize", "c,,positive"), "integer factor"),
        (make_node("Relu", "nowhere"), "nowhere"),
    ],
)
def test_error_names_node_and_reason(last_node, reason, tmp_path):
    with pytest.raises(ModelError, match=rf"m\.onnx: node 'last_node' \({last_node.op_type}\).*{reason}"):
        read_onnx(save_model(tmp_path / "m.onnx", [CONV, last_node], STATIC[:2] + DYNAMIC[2:], outputs="y,c"))


def test_input_normalization_is_detected_in_unsorted_file(tmp_path):
    assert has_input_normalization(
        save_model(tmp_path / "m.onnx", make_chain(("Cast", "_", {"to": 1}), ("Sub", "_,half"), PADDED)[::-1])
    )


def test_read_onnx_backbone_extracts_convolutions():
    backbone = read_onnx_backbone(ZOO_ALEXNET)
    assert [len(op.weight) for op in backbone.operations if isinstance(op, Conv)] == [96, 256, 384, 384, 256]


def test_read_onnx_backbone_rejects_other_activations(tmp_path):
    with pytest.raises(ModelError, match="PRelu"):
        read_onnx_backbone(save_model(tmp_path / "m.onnx", make_chain(PADDED, "LeakyRelu", PADDED)), 2)


@pytest.mark.parametrize("content", [None, b"", b"not a model"])
def test_invalid_file_raises_model_error(content, tmp_path):
    if content is not None:
        (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(ModelError, match=r"m\.onnx"):
        read_onnx(tmp_path / "m.onnx")


@pytest.mark.parametrize("location", ["../weights", "link"])
def test_external_weights_outside_model_directory_are_rejected(location, tmp_path):
    (tmp_path / "weights").write_bytes(bytes(1000))
    (tmp_path / "model").mkdir()
    if location == "link":
        link(tmp_path / "model/link", tmp_path / "weights")
    path = save_model(tmp_path / "model/m.onnx", [make_node("Conv", "x,w")])
    model = onnx.load(path)
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location)
    path.write_bytes(model.SerializeToString())
    with pytest.raises(ModelError, match="outside the model's directory"):
        read_onnx(path)


def test_huge_weights_are_rejected_before_allocation(tmp_path):
    shape = make_node("Constant", "", "shape", value_ints=[16384, 16384, 64, 64])
    path = save_model(
        tmp_path / "m.onnx", [shape, make_node("ConstantOfShape", "shape", "k"), make_node("Conv", "x,k")], STATIC
    )
    with pytest.raises(ModelError, match="limit"):
        read_onnx(path)


@given(st.randoms(use_true_random=False))
def test_corrupt_file_raises_model_error_or_runs(tmp_path_factory, random):
    path = save_model(tmp_path_factory.getbasetemp() / "damaged.onnx", RUNNABLE["resize to a finer level"][0], STATIC)
    content = bytearray(path.read_bytes())
    content[random.randrange(400)] = random.randrange(256)
    path.write_bytes(content)
    with contextlib.suppress(ModelError):
        (result,) = Network.from_onnx(path, "reference")(np.ones(STATIC))
        assert result.ndim == 4
