"""Imports an ONNX file as a Graph, or reports which node is unsupported and why."""

import inspect
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from onnx import inliner

from dffdm._engine.array_operators import OPERATORS
from dffdm._engine.graph import MAX_OPERATIONS, Graph
from dffdm._engine.onnx.arithmetic import convert_node
from dffdm._engine.onnx.constants import Constants
from dffdm._engine.onnx.nodes import Node, canonicalize_node, get_attributes, sort_nodes
from dffdm._engine.onnx.spatial import SPATIAL_CONVERTERS
from dffdm._engine.onnx.support import STANDARD_DOMAINS, require_supported
from dffdm._engine.onnx.views import BATCH, Builder, View
from dffdm._engine.postprocess import NCHW, Call, OutputView, Postprocess
from dffdm._engine.simplify import simplify_graph
from dffdm._utils.arrays import Array
from dffdm.errors import ModelError, require

MAX_ONNX_BYTES = 1 << 30
MAX_NODES = 8 * MAX_OPERATIONS


def read_onnx(path: str | os.PathLike[str]) -> Graph:
    return _read_graph(path, lambda graph: [output.name for output in graph.output])


def read_onnx_backbone(path: str | os.PathLike[str], convolutions: int = 5) -> Graph:
    """Import a backbone: up to this many convolutions, with the last one's batch normalization."""

    def select_outputs(graph: onnx.GraphProto) -> list[str]:
        outputs = [node.output[0] for node in graph.node if node.op_type == "Conv"]
        require(len(outputs) >= convolutions, f"it has {len(outputs)} convolutions, but {convolutions} are needed")
        last = outputs[convolutions - 1]
        norms = [node for node in graph.node if node.op_type == "BatchNormalization" and node.input[0] == last]
        return [norms[0].output[0] if norms else last]

    backbone = _read_graph(path, select_outputs)
    others = {type(op).__name__ for op in backbone.operations} - {"Conv", "Lrn", "MaxPool", "Relu"}
    require(not others, f"{path}: a backbone has only convolutions, ReLU, LRN and max pooling, not {sorted(others)}")
    return backbone


def _read_graph(path: str | os.PathLike[str], select_outputs: Callable[[onnx.GraphProto], list[str]]) -> Graph:
    file = Path(path)
    with _prefix_errors(str(path)):
        require(file.is_file(), "no such file")
        require(file.stat().st_size <= MAX_ONNX_BYTES, f"larger than the limit of {MAX_ONNX_BYTES >> 20} MiB")
        model = onnx.load_model_from_string(file.read_bytes())
        graph = (inliner.inline_local_functions(model) if model.functions else model).graph
        require(graph.output, "empty, or not an ONNX model")
        require(len(graph.node) <= MAX_NODES, f"more nodes than the limit of {MAX_NODES}")
        outputs = select_outputs(graph)
        nodes = _find_live_nodes(graph, outputs)
        require_supported(graph, nodes, outputs)
        opset = next(entry.version for entry in model.opset_import if entry.domain in STANDARD_DOMAINS)
        importer = _Importer(graph, [node for _, node in nodes], file.parent)
        for name, node in nodes:
            with _prefix_errors(label := f"{name} ({node.op_type})"):
                for part in canonicalize_node(node, opset, importer):
                    importer.import_node(part, label)
        return importer.finish(outputs)


def _find_live_nodes(graph: onnx.GraphProto, outputs: list[str]) -> list[tuple[str, onnx.NodeProto]]:
    """The nodes that `outputs` depend on, in execution order, with their labels for error messages."""
    live, nodes = set(outputs), []
    for index, node in reversed(list(sort_nodes(graph.node))):
        if live.intersection(node.output):
            live.update(filter(None, node.input))
            nodes.append((f"node {node.name or index!r}", node))
    return nodes[::-1]


@contextmanager
def _prefix_errors(prefix: str) -> Iterator[None]:
    try:
        yield
    except (ModelError, OSError) as error:
        raise ModelError(f"{prefix}: {error}") from None
    except Exception as error:  # protobuf, onnx and NumPy raise many types for a malformed file
        raise ModelError(f"{prefix}: damaged, or not valid ONNX ({type(error).__name__}: {error})") from error


class _Importer(Builder):
    """Each node is constant-folded, or else converted to engine operations, or else left to host post-processing."""

    def __init__(self, graph: onnx.GraphProto, nodes: list[onnx.NodeProto], directory: Path) -> None:
        constants = Constants(graph.initializer, directory)
        used = {name for node in nodes for name in node.input}
        inputs = [entry for entry in graph.input if entry.name not in constants and entry.name in used]
        require(len(inputs) == 1, f"it must have one input besides its weights, not {[i.name for i in inputs]}")
        shape = [max(dim.dim_value, 0) for dim in inputs[0].type.tensor_type.shape.dim] or [0] * 4
        require(len(shape) == 4, f"its input must be (batch, channels, height, width), but has {len(shape)} dimensions")
        batch, channels, height, width = shape
        if not channels:
            conv = next((node for node in nodes if node.op_type == "Conv"), None)
            if conv is None or conv.input[1] not in constants:
                raise ModelError("its input does not declare a channel count")
            channels = constants[conv.input[1]].shape[1] * get_attributes(conv).get("group", 1)
        super().__init__(constants, batch, channels, (height, width) if height and width else None)
        self.views[inputs[0].name] = View(0)
        self._host_nodes: dict[str, Node] = {}  # by output

    def import_node(self, node: Node, label: str) -> None:
        operator, inputs, output, attributes = node
        if operator in SPATIAL_CONVERTERS:
            self.views[output] = View(SPATIAL_CONVERTERS[operator](self, node, self.require_nchw(inputs[0])))
            return
        for name in filter(None, inputs):
            defined = name in self.views or name in self.constants or name in self._host_nodes
            require(defined, f"nothing computes {name!r}")
        inspect.signature(OPERATORS[operator]).bind(*inputs, **attributes)  # rejects unknown attributes
        if operator == "Shape" and inputs[0] in self.views:
            shape = np.array(self.get_shape(self.views[inputs[0]]), object)
            self.constants[output] = shape[attributes.get("start") : attributes.get("end")]
        elif (constant := self.constants.fold(operator, inputs, attributes)) is not None:
            self.constants[output] = constant
        elif view := convert_node(self, node):
            self.views[output] = view
            return
        else:
            self.host_origins[output] = next(filter(None, map(self.host_origins.get, inputs)), label)
        if not self.constants.is_numeric(output):
            self._host_nodes[output] = self._simplify_reshape(node) if operator == "Reshape" else node

    def _simplify_reshape(self, node: Node) -> Node:
        """Replace a symbolic batch dimension with 0, which also keeps it and needs no shape nodes on the host."""
        x, shape = node.inputs
        if x in self.views and self.views[x].axes[:1] == ("n",) and shape in self.constants:
            dims = self.constants[shape].tolist()
            if dims[:1] == [BATCH] and all(isinstance(dim, int | np.integer) and dim for dim in dims[1:]):
                self.constants[shape := f"{node.output}\0shape"] = [0, *dims[1:]]
                return Node("Reshape", [x, shape], node.output, {})
        return node

    def finish(self, outputs: list[str]) -> Graph:
        if all(name in self.views and self.views[name].axes == NCHW for name in outputs):
            tensors, postprocess = [self.views[name].tensor for name in outputs], None
        else:
            tensors, postprocess = self._build_postprocess(outputs)
        return simplify_graph(replace(self.build(*tensors), input_size=self.input_size, postprocess=postprocess))

    def _build_postprocess(self, outputs: list[str]) -> tuple[list[int], Postprocess]:
        """Return the engine tensors that host post-processing reads, and its program."""
        live = dict.fromkeys(outputs)
        for name, node in reversed(self._host_nodes.items()):
            if name in live:
                live |= dict.fromkeys(filter(None, node.inputs))
        leaves = [name for name in live if name not in self._host_nodes]
        output_indices: dict[int, int] = {}  # by engine tensor
        entries: list[OutputView | Call | Array] = []
        indices: dict[str, int] = {}
        for name in [*leaves, *(name for name in self._host_nodes if name in live)]:
            indices[name] = len(entries)
            if view := self.views.get(name):
                entries.append(OutputView(output_indices.setdefault(view.tensor, len(output_indices)), view.axes))
            elif name not in self._host_nodes:
                entries.append(self.constants[name])
            elif (node := self._host_nodes[name]).operator == "Identity":
                indices[name] = indices[node.inputs[0]]
            else:
                entries.append(Call(node.operator, tuple(map(indices.get, node.inputs)), node.attributes))
        return [*output_indices], Postprocess(tuple(entries), tuple(indices[name] for name in outputs), self.batch)
