"""Whole networks beside other engines. The size is the input's height and width."""

from functools import partial

import numpy as np
import pytest
from engines import ENGINES, to_input_tensor
from scenes import make_camera_frame

from dffdm import Detector, Network, modelfile
from dffdm._engine import isa


def make_input(size):
    return to_input_tensor(make_camera_frame(*size))


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(("size", "threads"), [((640, 360), 1), ((640, 360), 2), ((227, 227), 1), ((1080, 1920), 1)])
def test_backbone(measure, backbone, engine, size, threads):
    x, run = make_input(size), ENGINES[engine](backbone, size, threads)
    (actual,) = measure(f"AlexNet conv1-5, {size[1]}x{size[0]}, {threads} thread(s)", engine, run, x)
    (expected,) = ENGINES["ONNX Runtime"](backbone, size, 1)(x)
    assert np.linalg.norm(actual - expected) < 0.02 * np.linalg.norm(expected)


@pytest.mark.parametrize("name", isa.SUPPORTED)
@pytest.mark.parametrize("model", ["alexnet", "front"])
def test_each_instruction_set(measure, monkeypatch, backbone, model, name):
    monkeypatch.setenv("DFFDM_ISA", name)
    if model == "alexnet":
        measure(
            "AlexNet conv1-5, 360x640, each instruction set", f"dffdm {name}", Network(backbone), make_input((640, 360))
        )
    else:
        measure("front at 720p, each instruction set", f"dffdm {name}", Detector().detect, make_camera_frame(720, 1280))


@pytest.mark.parametrize("engine", ["dffdm", "OpenCV", "ONNX Runtime", "OpenVINO float32"])
def test_ssd(measure, engine):
    """The other engines run it in float32, as the thesis did."""
    graph, size = modelfile.load("ssd").graphs["proposal"], (180, 240)
    run = Network(graph) if engine == "dffdm" else ENGINES[engine](graph, size, 1)
    assert len(measure("the ssd network, 240x180", engine, run, make_input(size))) == len(graph.outputs)


@pytest.mark.parametrize(
    ("name", "input_size"),
    [
        ("MobileFaceNet", 112),
        ("MobileNetV2", 224),
        ("MobileNetV3-Small", 224),
        ("MobileNetV3-Large", 224),
        ("MobileNetV3-Large", 128),
        ("MobileNetV3-Large", 320),
        ("ResNet-18", 224),
    ],
)
def test_well_known_network(measure_interleaved, tmp_path, name, input_size):
    path = pytest.importorskip("architectures").export_network(name, tmp_path / "net.onnx", input_size)
    x, names = make_input((input_size, input_size)), ("dffdm", "OpenVINO float32", "ONNX Runtime")
    runs = {engine: partial(ENGINES[engine](path, (input_size, input_size), 1), x) for engine in names}
    measure_interleaved(f"{name}, {input_size}x{input_size}", runs)
    (actual,), (expected,) = runs["dffdm"](), runs["ONNX Runtime"]()
    np.testing.assert_allclose(actual, expected, atol=1e-4 * np.abs(expected).max(), strict=True)


@pytest.mark.parametrize("name", ["yunet_n_dynamic", "yunet_s_dynamic", "scrfd_500m_kps"])
def test_baseline_network_matches_onnxruntime(find_model, name):
    path, runtime = find_model(f"{name}.onnx"), pytest.importorskip("onnxruntime")
    x = make_camera_frame(640, 640).transpose(2, 0, 1)[None].astype(np.float32)
    x = (x - 127.5) / 128 if name.startswith("scrfd") else x
    session = runtime.InferenceSession(path)
    for actual, expected in zip(
        Network.from_onnx(path)(x), session.run(None, {session.get_inputs()[0].name: x}), strict=True
    ):
        np.testing.assert_allclose(actual, expected, atol=1e-4, strict=True)
