"""Sorts a file's nodes, and canonicalizes those of any opset to a few operators of opset 18."""

from collections.abc import Iterator, Sequence
from graphlib import TopologicalSorter
from heapq import heappop, heappush
from typing import Any, NamedTuple

import onnx

from dffdm._engine.onnx.views import Builder
from dffdm.errors import require

DECOMPOSED = {"Constant", "ConstantOfShape", "Dropout", "Gemm", "HardSigmoid", "LeakyRelu", "Sum", "Upsample"}
# Attributes that later opsets take as inputs after the first.
PROMOTED_ATTRIBUTES = {
    **dict.fromkeys(["ReduceL2", "ReduceMean", "ReduceSum", "Squeeze", "Unsqueeze"], ("axes",)),
    "Clip": ("min", "max"),
    "Pad": ("pads", "value"),
    "Reshape": ("shape",),
    "Slice": ("starts", "ends", "axes"),
    "Upsample": ("scales",),
}
IGNORED = {"broadcast", "consumed_inputs", "is_test", "momentum", "saturate", "round_mode", "spatial", "training_mode"}


class Node(NamedTuple):
    operator: str
    inputs: list[str]  # an empty name is an absent input
    output: str
    attributes: dict[str, Any]


def sort_nodes(nodes: Sequence[onnx.NodeProto]) -> Iterator[tuple[int, onnx.NodeProto]]:
    """A stable topological sort, with indices. ONNX Runtime's float16 converter puts its casts last."""
    producers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    dependencies = [[producers[name] for name in node.input if name in producers] for node in nodes]
    sorter = TopologicalSorter(dict(enumerate(dependencies)))
    sorter.prepare()
    ready: list[int] = []
    while sorter.is_active():
        for index in sorter.get_ready():
            heappush(ready, index)
        sorter.done(index := heappop(ready))
        yield index, nodes[index]


def get_attributes(node: onnx.NodeProto) -> dict[str, Any]:
    values = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
    return {name: value.decode() if isinstance(value, bytes) else value for name, value in values.items()}


def canonicalize_node(node: onnx.NodeProto, opset: int, builder: Builder) -> list[Node]:
    nodes: list[Node] = []

    def add(operator: str, /, *inputs: Any, **attributes: Any) -> str:
        """Inputs other than names become constants."""
        output, names = f"{node.output[0]}\0{len(nodes)}", list(inputs)
        for index, value in enumerate(inputs):
            if not isinstance(value, str):
                names[index] = f"{output}\0{index}"
                builder.constants[names[index]] = value
        nodes.append(Node(operator, names, output, attributes))
        return output

    operator, inputs = node.op_type, list(node.input)
    attributes = {name: value for name, value in get_attributes(node).items() if name not in IGNORED}
    if attributes.keys() & (promoted := PROMOTED_ATTRIBUTES.get(operator, ())):
        inputs += [attributes.pop(name, "") for name in promoted]

    match operator:
        case "Constant":
            add("Identity", *attributes.values())
        case "ConstantOfShape":
            add("Expand", add("Squeeze", attributes.get("value", 0.0)), *inputs)
        case "Dropout":
            require(not any(builder.constants[name].any() for name in inputs[2:] if name), "it is in training mode")
            add("Identity", inputs[0])
        case "Gemm":
            a, b, c = inputs if len(inputs) == 3 else (*inputs, "")
            alpha, beta = attributes.get("alpha", 1), attributes.get("beta", 1)
            a = add("Transpose", a, perm=[1, 0]) if attributes.get("transA") else a
            b = add("Transpose", b, perm=[1, 0]) if attributes.get("transB") else b
            product = add("MatMul", a, b)
            product = product if alpha == 1 else add("Mul", product, alpha)
            if c:
                add("Add", product, c if beta == 1 else add("Mul", c, beta))
        case "BatchNormalization":
            add(operator, *inputs, **{"epsilon": 1e-5} | attributes)
        case "HardSigmoid":
            scaled = add("Mul", *inputs, attributes.get("alpha", 0.2))
            add("Clip", add("Add", scaled, attributes.get("beta", 0.5)), 0.0, 1.0)
        case "LeakyRelu":
            add("PRelu", *inputs, attributes.get("alpha", 0.01))
        case "Sum" | "Max" | "Min":
            result = add("Identity", inputs[0])
            for other in inputs[1:]:
                result = add("Add" if operator == "Sum" else operator, result, other)
        case "Softmax" | "LogSoftmax" if opset < 13:  # over all axes from `axis` on
            axis, view = attributes.get("axis", 1), builder.views.get(inputs[0])
            if axis == -1 or (view and axis == len(view.axes) - 1):
                add(operator, *inputs)
            else:
                add("Reshape", add(operator, add("Flatten", *inputs, axis=axis)), add("Shape", *inputs))
        case "Upsample" | "Resize" if len(inputs) == 2:
            add("Resize", inputs[0], "", inputs[1], coordinate_transformation_mode="asymmetric", nearest_mode="floor")
        case _:
            add(operator, *inputs, **attributes)
    return [*nodes[:-1], nodes[-1]._replace(output=node.output[0])]
