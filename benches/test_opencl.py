"""The AlexNet backbone at 360x640 on the first OpenCL device, beside CLBlast, OpenVINO and cuDNN.

dffdm is timed end to end, transfers included. CLBlast is timed on the matrix products alone.
On PoCL, POCL_CPU_MAX_CU_COUNT (POCL_MAX_PTHREAD_COUNT before version 4) sets the cores, and OpenVINO gets as many.
"""

import ctypes
import ctypes.util
from functools import partial

import numpy as np
import pytest

from dffdm._engine.onnx.reading import read_onnx
from dffdm._engine.opencl import drivers
from dffdm._engine.operations import Conv, Lrn, MaxPool, Relu
from dffdm.errors import DeviceError
from dffdm.network import Network

X = np.random.default_rng(0).standard_normal((1, 3, 640, 360), np.float32)
ROW_MAJOR, NOT_TRANSPOSED = 101, 111  # from clblast_c.h


@pytest.fixture(scope="module")
def device(backbone_onnx):
    try:
        name = Network.from_onnx(backbone_onnx, "opencl").device
    except DeviceError as error:
        pytest.skip(str(error))
    return next(device for device in drivers.select_devices() if device.name == name)


@pytest.fixture
def measure(measure, benchmark, device):
    units = device.handle.max_compute_units
    benchmark.extra_info["device"] = device.description
    return partial(measure, f"AlexNet backbone on OpenCL, {f'{units}-core CPU' if device.is_cpu else 'GPU'}")


@pytest.mark.parametrize("lrn", ["kernel", "host"])
def test_dffdm(measure, backbone_onnx, device, lrn, monkeypatch):
    monkeypatch.setenv("DFFDM_OPENCL_LRN", lrn)
    (actual,) = measure(
        "dffdm" + ", LRN on the host" * (lrn == "host"), Network.from_onnx(backbone_onnx, device.name), X
    )
    (expected,) = Network.from_onnx(backbone_onnx, "reference")(X)
    assert np.linalg.norm(actual - expected) < 0.02 * np.linalg.norm(expected)


def test_clblast_products(measure, backbone_onnx, device):
    import pyopencl as cl

    sgemm = ctypes.CDLL(ctypes.util.find_library("clblast") or pytest.skip("needs CLBlast")).CLBlastSgemm
    size, matrix = ctypes.c_size_t, [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t]
    sgemm.argtypes = [*[ctypes.c_int] * 3, *[size] * 3, ctypes.c_float, *matrix * 2, ctypes.c_float, *matrix]
    sgemm.argtypes += [ctypes.POINTER(ctypes.c_void_p), ctypes.c_void_p]
    queue, graph, products = cl.CommandQueue(device.context), read_onnx(backbone_onnx), []
    for conv, shape in zip(graph.operations, graph.infer_shapes(*X.shape[2:])[1:], strict=True):
        if isinstance(conv, Conv):
            m, n, k = shape.channels // conv.groups, shape.height * shape.width, conv.weight[0].size
            matrices = [device.upload_constant(np.ones(floats)) for floats in (m * k, k * n)]
            matrices.append(cl.Buffer(device.context, cl.mem_flags.READ_WRITE, 4 * m * n))
            cl.enqueue_fill_buffer(queue, matrices[2], np.float32(0), 0, 4 * m * n)
            products += [(m, n, k, matrices)] * conv.groups

    def multiply():
        for m, n, k, (a, b, c) in products:
            operands = 1, a.int_ptr, 0, k, b.int_ptr, 0, n, 0, c.int_ptr, 0, n
            layout = ROW_MAJOR, NOT_TRANSPOSED, NOT_TRANSPOSED
            assert sgemm(*layout, m, n, k, *operands, ctypes.c_void_p(queue.int_ptr), None) == 0
        queue.finish()

    measure("CLBlast, products alone", multiply)
    m, n, k, (_, _, c) = products[-1]
    cl.enqueue_copy(queue, result := np.empty(m * n, np.float32), c)
    assert (result == k).all()


def test_openvino_on_the_same_cores(measure, backbone_onnx, device):
    if not device.is_cpu:
        pytest.skip("the device is not a CPU")
    settings = {"INFERENCE_NUM_THREADS": device.handle.max_compute_units, "INFERENCE_PRECISION_HINT": "f32"}
    core = pytest.importorskip("openvino").Core()
    request = core.compile_model(backbone_onnx, "CPU", settings).create_infer_request()
    assert np.isfinite(measure("OpenVINO float32", partial(request.infer, [X], share_inputs=True))[0]).all()


def test_pytorch_with_cudnn(measure, backbone_onnx, monkeypatch):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs CUDA")
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)  # float32, like dffdm
    network = convert_to_pytorch(torch, read_onnx(backbone_onnx)).cuda()
    with torch.inference_mode():
        actual = measure("PyTorch with cuDNN", lambda: network(torch.from_numpy(X).cuda()).cpu().numpy())
    (expected,) = Network.from_onnx(backbone_onnx, "reference")(X)
    assert np.linalg.norm(actual - expected) < 0.02 * np.linalg.norm(expected)


def convert_to_pytorch(torch, graph):
    """For a plain chain with the same padding on opposite sides."""
    layers = []
    for op, channels in zip(graph.operations, graph.channels, strict=False):
        match op:
            case Conv():
                layer = torch.nn.Conv2d(channels, len(op.weight), op.size, op.stride, op.pads[:2], groups=op.groups)
                layer.load_state_dict({"weight": torch.tensor(op.weight), "bias": torch.tensor(op.bias)})
            case Relu():
                layer = torch.nn.ReLU(inplace=True)
            case Lrn():
                layer = torch.nn.LocalResponseNorm(op.size, op.alpha, op.beta, op.bias)
            case MaxPool():
                layer = torch.nn.MaxPool2d(op.size, op.stride, op.pads[:2], ceil_mode=op.ceil_mode)
        layers.append(layer)
    return torch.nn.Sequential(*layers).eval()
