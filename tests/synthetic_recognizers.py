"""A tiny synthetic recognition model: a random projection of blurred pixels."""

import numpy as np
import onnx
from onnx import helper, numpy_helper


def write_recognizer(path, size=(112, 112), open_size=False, shift=None, channels=3, mean_face=None):
    """With a `shift` of "Sub" or "Add", it normalizes its input.

    The embedding of `mean_face`, an aligned RGB crop, is zero. Without it, all faces have similar embeddings.
    """
    width, height = size
    projection = np.random.default_rng(0).normal(size=(64, channels, height // 8, width // 8))
    weights = {
        "blur": np.full((channels, 1, 8, 8), 1 / 64),
        "projection": projection - projection.mean((2, 3), keepdims=True) + 0.01,
        "mean": -127.5 if shift == "Add" else 127.5,
        "gain": 1 / 128,
    }
    levels = np.zeros((height, width, channels)) if mean_face is None else (mean_face - 127.5) / 128
    blurred = levels.reshape(height // 8, 8, width // 8, 8, channels).mean((1, 3))
    weights["bias"] = -np.einsum("ochw,hwc->o", weights["projection"], blurred)
    scaling = [("Identity", ["input"], "same"), (shift, ["same", "mean"], "less"), ("Mul", ["less", "gain"], "levels")]
    nodes = [helper.make_node(kind, inputs, [output]) for kind, inputs, output in scaling if shift]
    nodes += [
        helper.make_node("Conv", ["levels" if nodes else "input", "blur"], ["small"], strides=[8, 8], group=channels),
        helper.make_node("Conv", ["small", "projection", "bias"], ["cell"]),
        helper.make_node("Identity" if open_size else "Flatten", ["cell"], ["vector"]),
    ]
    shape = ["batch", channels, *(("height", "width") if open_size else (height, width))]
    graph = helper.make_graph(
        nodes,
        "made",
        [helper.make_tensor_value_info("input", onnx.TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("vector", onnx.TensorProto.FLOAT, None)],
        [numpy_helper.from_array(np.asarray(value, np.float32), name) for name, value in weights.items()],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8), path)
    return path


def write_sface_architecture(path, width=4):
    """SFace's layers with random weights: MobileNet v1 with PReLU, as MXNet exports it. SFace has a `width` of 32."""
    generator, nodes, weights = np.random.default_rng(0), [], {}

    def add_node(kind, *constants, **attributes):
        name = f"layer_{len(nodes)}"
        named = {f"{name}_{index}": np.asarray(value, np.float32) for index, value in enumerate(constants)}
        nodes.append(helper.make_node(kind, [nodes[-1].output[0] if nodes else "input", *named], [name], **attributes))
        weights.update(named)

    def add_batch_norm(channels):
        scale, variance = generator.uniform(0.8, 1.2, (2, channels))
        add_node("BatchNormalization", scale, *generator.normal(0, 0.05, (2, channels)), variance, epsilon=1e-3)

    def add_convolution(inputs, outputs, size, stride=1, group=1):
        kernel = generator.normal(0, (2 * group / inputs / size**2) ** 0.5, (outputs, inputs // group, size, size))
        add_node("Conv", kernel, strides=[stride] * 2, pads=[size // 2] * 4, group=group)
        add_batch_norm(outputs)
        add_node("PRelu", generator.uniform(0, 0.3, (outputs, 1, 1)))

    add_node("Sub", [127.5])
    add_node("Mul", [1 / 128])
    add_convolution(3, channels := width, 3)
    for multiple, stride in [(2, 1), (4, 2), (4, 1), (8, 2), (8, 1), (16, 2), *[(16, 1)] * 5, (32, 2), (32, 1)]:
        add_convolution(channels, channels, 3, stride, group=channels)
        add_convolution(channels, multiple * width, 1)
        channels = multiple * width
    add_batch_norm(channels)
    add_node("Dropout", ratio=0.4)
    add_node("Flatten")
    add_node("Gemm", generator.normal(0, 0.01, (128, channels * 7 * 7)), np.zeros(128), transB=1)
    add_batch_norm(128)
    shapes = {"input": (1, 3, 112, 112)} | {name: value.shape for name, value in weights.items()}
    graph = helper.make_graph(
        nodes,
        "sface",
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name, shape in shapes.items()],
        [helper.make_tensor_value_info(nodes[-1].output[0], onnx.TensorProto.FLOAT, (1, 128))],
        [numpy_helper.from_array(value, name) for name, value in weights.items()],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 11)], ir_version=6), path)
    return path
