"""Other inference engines: `ENGINES[name](graph, size, threads)` gives a function of NCHW input."""

import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import dffdm
from dffdm import modelfile
from dffdm._engine.graph import Graph
from dffdm._engine.onnx.writing import to_onnx
from dffdm._engine.operations import Conv, Lrn, MaxPool, Relu
from dffdm._image import resampling

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
sys.modules["openvino_telemetry"] = None  # without this package, OpenVINO sends no usage reports


def load_alexnet_backbone():
    """AlexNet's conv1-5 with their LRN and pooling, from the shipped model."""
    (graph,) = modelfile.load("alexnet").graphs.values()
    pool5 = max(index for index, operation in enumerate(graph.operations, 1) if isinstance(operation, MaxPool))
    return Graph(3, graph.operations[:pool5], (pool5,))


def to_input_tensor(frame):
    """Standardized NCHW."""
    mean, gain = resampling.compute_standardization(frame)
    return np.ascontiguousarray(((frame - np.array(mean)) * gain).transpose(2, 0, 1)[None], np.float32)


def serialize_onnx(graph, size):
    """`graph` may be the path of an exported file, so that each engine optimizes the original."""
    return graph.read_bytes() if isinstance(graph, Path) else to_onnx(graph, size).SerializeToString()


def load_dffdm(graph, size, threads):
    with tempfile.TemporaryDirectory() as directory:
        (path := Path(directory) / "net.onnx").write_bytes(serialize_onnx(graph, size))
        return dffdm.Network.from_onnx(path, "cpu", threads)


def load_openvino(graph, size, threads, precision):
    core = pytest.importorskip("openvino").Core()
    if precision == "bf16" and "BF16" not in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
        pytest.skip("this CPU has no bfloat16")
    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": precision, "PERFORMANCE_HINT": "LATENCY"}
    model = core.read_model(serialize_onnx(graph, size))
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda x: request.infer([x], share_inputs=True, share_outputs=True).to_tuple()


def load_onnxruntime(graph, size, threads):
    runtime = pytest.importorskip("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads
    session = runtime.InferenceSession(serialize_onnx(graph, size), options, ["CPUExecutionProvider"])
    return lambda x: session.run(None, {"input": x})


def load_opencv(graph, size, threads):
    cv2 = pytest.importorskip("cv2")
    cv2.setNumThreads(threads)
    net = cv2.dnn.readNetFromONNX(np.frombuffer(serialize_onnx(graph, size), np.uint8))
    names = [f"output{index}" for index in range(len(graph.outputs))]

    def run(x):
        net.setInput(x)
        return net.forward(names)

    return run


def format_ncnn_layer(operation, weights):
    """A line of its .param format, for a chain with square windows."""
    match operation:
        case Conv(weight=weight, bias=bias, stride=stride, pads=pads, groups=groups):
            weights += [bytes(4), weight.astype("f4").tobytes(), bias.astype("f4").tobytes()]
            shape = f"0={len(weight)} 1={weight.shape[2]} 3={stride[0]} 4={pads[0]} 5=1 6={weight.size}"
            return ("Convolution", shape) if groups == 1 else ("ConvolutionDepthWise", f"{shape} 7={groups}")
        case Relu():
            return "ReLU", ""
        case Lrn(size=size, alpha=alpha, beta=beta, bias=bias):
            return "LRN", f"0=0 1={size} 2={alpha:e} 3={beta:e} 4={bias:e}"
        case MaxPool(size=size, stride=stride, pads=pads):
            return "Pooling", f"0=0 1={size[0]} 2={stride[0]} 3={pads[0]} 5=1"


def load_ncnn(graph, _size, threads):
    library, weights, last = pytest.importorskip("ncnn"), [], len(graph.operations)
    lines = ["7767517", f"{last + 1} {last + 1}", "Input l0 0 1 v0"]
    for index, operation in enumerate(graph.operations, 1):
        kind, parameters = format_ncnn_layer(operation, weights)
        lines.append(f"{kind} l{index} 1 1 v{index - 1} v{index} {parameters}")
    net = library.Net()
    net.opt.num_threads, net.opt.use_vulkan_compute, net.opt.use_bf16_storage = threads, False, False
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "param").write_text("\n".join(lines) + "\n")
        Path(directory, "bin").write_bytes(b"".join(weights))
        assert net.load_param(f"{directory}/param") == net.load_model(f"{directory}/bin") == 0

    def run(x):
        with net.create_extractor() as extractor:
            extractor.input("v0", library.Mat(x[0]).clone())
            return [np.array(extractor.extract(f"v{last}")[1])[None]]

    return run


ENGINES = {
    "dffdm": load_dffdm,
    "OpenVINO float32": partial(load_openvino, precision="f32"),
    "OpenVINO bfloat16": partial(load_openvino, precision="bf16"),
    "ONNX Runtime": load_onnxruntime,
    "ncnn": load_ncnn,
    "OpenCV": load_opencv,
}
