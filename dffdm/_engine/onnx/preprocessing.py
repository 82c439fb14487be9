"""Detects input normalization in an ONNX file, which the imported Graph has folded into its layers."""

import os
from pathlib import Path

import onnx

from dffdm._engine.onnx.nodes import sort_nodes


def has_input_normalization(path: str | os.PathLike[str]) -> bool:
    """Whether a file that `read_onnx` accepts starts by shifting or scaling its input."""
    graph = onnx.load_model_from_string(Path(path).read_bytes()).graph
    unchanged = {entry.name for entry in graph.input} - {weight.name for weight in graph.initializer}
    for _, node in sort_nodes(graph.node):
        if unchanged.intersection(node.input):
            if node.op_type in ("Add", "Sub", "Mul", "Div"):
                return True
            if node.op_type in ("Identity", "Cast"):
                unchanged.update(node.output)
    return False
