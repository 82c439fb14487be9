"""Reports all unsupported operators of a file at once, as far as that is possible without shapes."""

from collections import defaultdict
from collections.abc import Iterable

import onnx

from dffdm._engine.array_operators import DTYPES, OPERATORS
from dffdm._engine.onnx.arithmetic import CONVERTIBLE
from dffdm._engine.onnx.nodes import DECOMPOSED, get_attributes
from dffdm._engine.onnx.spatial import SPATIAL_CONVERTERS
from dffdm.errors import require

STANDARD_DOMAINS = "", "ai.onnx"
SUPPORTED = {*SPATIAL_CONVERTERS, *OPERATORS, *DECOMPOSED}
HOST_ONLY = OPERATORS.keys() - CONVERTIBLE


def require_supported(graph: onnx.GraphProto, nodes: list[tuple[str, onnx.NodeProto]], outputs: list[str]) -> None:
    used = {*outputs, *(name for _, node in nodes for name in node.input if name)}
    on_device = _find_device_tensors(graph, (node for _, node in nodes))
    labels = defaultdict(list)
    for label, node in nodes:
        if feature := _find_unsupported_feature(node, used, on_device):
            labels[feature].append(label)
    descriptions = []
    for feature, (first, *others) in labels.items():
        descriptions.append(f"{feature} ({first} and {len(others)} more)" if others else f"{feature} ({first})")
    require(not labels, f"not supported: {', '.join(descriptions)}")


def _find_device_tensors(graph: onnx.GraphProto, nodes: Iterable[onnx.NodeProto]) -> set[str]:
    """The tensors on a data path from the input to a spatial operator."""
    data_nodes = [node for node in nodes if node.op_type != "Shape"]
    downstream = {entry.name for entry in graph.input} - {weight.name for weight in graph.initializer}
    for node in data_nodes:
        if downstream.intersection(node.input):
            downstream.update(filter(None, node.output))
    upstream: set[str] = set()
    for node in reversed(data_nodes):
        if node.op_type in SPATIAL_CONVERTERS or upstream.intersection(node.output):
            upstream.update(node.input)
    return downstream & upstream


def _find_unsupported_feature(node: onnx.NodeProto, used: set[str], on_device: set[str]) -> str | None:
    name, attributes = node.op_type, get_attributes(node)
    if node.domain not in STANDARD_DOMAINS:
        return f"{node.domain}.{name}"
    features = {
        "": name not in SUPPORTED,
        " before a convolution or pooling": name in HOST_ONLY and on_device.intersection(node.output),
        " with dilation": set(attributes.get("dilations", [1])) != {1},
        " in other than two dimensions": len(attributes.get("kernel_shape", "hw")) != 2,
        f" in {attributes.get('mode')} mode": attributes.get("mode", "nearest") not in ("nearest", "constant"),
        " in training mode": attributes.get("training_mode"),
        " with a second output": used.intersection(node.output[1:]),
        " with the broadcasting of opset 6": "broadcast" in attributes and "axis" in attributes,
        " to that type": attributes.get("to", 1) not in DTYPES,
    }
    return next((name + suffix for suffix, present in features.items() if present), None)
