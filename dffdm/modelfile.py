"""A model as one safetensors file. Loading runs no code from it. docs/model-format.md describes the format."""

import json
import os
import zlib
from collections import defaultdict
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from dffdm._engine.graph import Graph
from dffdm._engine.operations import OPERATIONS
from dffdm._engine.postprocess import Call, OutputView, Postprocess
from dffdm._utils.arrays import Array
from dffdm._utils.outputs import create_output
from dffdm.errors import ModelError, require

FORMAT_VERSION = 3
MAX_MODEL_BYTES = 1 << 30
SHIPPED = Path(__file__).parent / "models"
SHIPPED_DETAILS = "details"
_SHIPPED_PATHS = {path.stem: path for path in SHIPPED.glob("*.safetensors")}


@dataclass(frozen=True, eq=False)
class Model:
    kind: str  # which detector runs it: a key of `_detection.KINDS`, or "landmarks"
    settings: dict[str, Any]  # preprocessing, decoding and defaults, as that detector defines them
    graphs: dict[str, Graph] = field(default_factory=dict)
    tensors: dict[str, Array] = field(default_factory=dict)  # what is not part of a graph, such as SVM weights
    training: dict[str, Any] = field(default_factory=dict)  # provenance only

    def get_graph(self, name: str) -> Graph:
        require(name in self.graphs, f"it has no graph named {name!r}")
        return self.graphs[name]


def list_shipped_models() -> list[str]:
    """The names of the shipped detectors."""
    return sorted(_SHIPPED_PATHS.keys() - {SHIPPED_DETAILS})


def locate_model(model: str | os.PathLike[str]) -> Path:
    """The file of a shipped model's name, or the path itself."""
    path = _SHIPPED_PATHS.get(model) if isinstance(model, str) else None
    path = path or Path(model)
    if not path.is_file():
        raise ModelError(f"{model}: no such model file; the shipped models are {', '.join(list_shipped_models())}")
    return path


def save(model: Model, path: str | os.PathLike[str], overwrite: bool = False) -> None:
    tensors = {f"tensors/{name}": tensor for name, tensor in model.tensors.items()}
    graphs = {name: _serialize_graph(graph, f"graphs/{name}", tensors) for name, graph in model.graphs.items()}
    tensors = {name: np.array(tensor, tensor.dtype.newbyteorder("<"), order="C") for name, tensor in tensors.items()}
    header = {"format": FORMAT_VERSION, "kind": model.kind, "settings": model.settings, "graphs": graphs}
    header |= {"training": model.training, "checksum": _compute_checksum(tensors)}
    metadata = {"dffdm": json.dumps(header, separators=(",", ":"), allow_nan=False)}
    with create_output(path, overwrite=overwrite) as temporary_path:
        temporary_path.write_bytes(safetensors.numpy.save(tensors, metadata))


def load(model: str | os.PathLike[str]) -> Model:
    """Read a shipped model by name, or any model by path."""
    path = locate_model(model)
    try:
        require(path.stat().st_size <= MAX_MODEL_BYTES, f"larger than the limit of {MAX_MODEL_BYTES >> 20} MiB")
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            require("dffdm" in metadata, "a safetensors file, but not a dffdm model")
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        return _parse_model(json.loads(metadata["dffdm"]), tensors)
    except ModelError as error:
        raise ModelError(f"{model}: {error}") from None
    except (
        safetensors.SafetensorError,
        OSError,
        LookupError,
        TypeError,
        ValueError,
        AttributeError,
        RecursionError,
    ) as error:
        raise ModelError(f"{model}: damaged, or not a dffdm model ({type(error).__name__}: {error})") from error


def _compute_checksum(tensors: dict[str, Array]) -> int:
    checksum = 0
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name], checksum)
    return checksum


def _serialize_graph(graph: Graph, prefix: str, tensors: dict[str, Array]) -> dict[str, Any]:
    """Return the graph as JSON, and add its arrays to `tensors`."""
    operations = []
    for index, operation in enumerate(graph.operations, 1):
        entry = {"op": type(operation).__name__}
        for parameter in fields(operation):
            key, value = parameter.name, getattr(operation, parameter.name)
            if isinstance(value, np.ndarray):
                tensors[f"{prefix}/{index}/{key}"] = value
            else:
                entry[key] = value
        operations.append(entry)
    result = {"input_channels": graph.input_channels, "operations": operations, "outputs": graph.outputs}
    if graph.input_size:
        result["input_size"] = graph.input_size
    if postprocess := graph.postprocess:
        tensors |= {
            f"{prefix}/postprocess/{i}": x for i, x in enumerate(postprocess.entries) if isinstance(x, np.ndarray)
        }
        entries = [None if isinstance(x, np.ndarray) else vars(x) for x in postprocess.entries]
        result["postprocess"] = {
            "entries": entries,
            "outputs": postprocess.outputs,
            "batch_size": postprocess.batch_size,
        }
    return result


def _parse_model(header: dict[str, Any], tensors: dict[str, Array]) -> Model:
    version = header["format"]
    is_known = version in range(1, FORMAT_VERSION + 1)
    require(is_known, f"format version {version}, but this dffdm reads up to {FORMAT_VERSION}; upgrade dffdm")
    if "checksum" in header:
        require(header["checksum"] == _compute_checksum(tensors), "damaged: the tensors do not match their checksum")
    if version < FORMAT_VERSION:
        from dffdm._migration import migrate

        header, tensors = migrate(header, tensors)
    groups: defaultdict[str, dict[str, Array]] = defaultdict(dict)
    for name, tensor in tensors.items():
        prefix, _, key = name.rpartition("/")
        groups[prefix][key] = tensor
    graphs = {name: _parse_graph(graph, f"graphs/{name}", groups) for name, graph in header["graphs"].items()}
    others = {name.removeprefix("tensors/"): tensor for name, tensor in tensors.items() if name.startswith("tensors/")}
    return Model(str(header["kind"]), dict(header["settings"]), graphs, others, dict(header["training"]))


def _parse_graph(graph: dict[str, Any], prefix: str, groups: dict[str, dict[str, Array]]) -> Graph:
    operations = []
    for index, entry in enumerate(graph["operations"], 1):
        arguments = _to_arguments(entry | groups[f"{prefix}/{index}"])
        name = arguments.pop("op")
        operations.append(OPERATIONS[name](**arguments))
    postprocess = None
    if stored := graph.get("postprocess"):
        constants = groups[f"{prefix}/postprocess"]
        entries = tuple(
            (Call if "operator" in entry else OutputView)(**_to_arguments(entry)) if entry else constants[str(index)]
            for index, entry in enumerate(stored["entries"])
        )
        postprocess = Postprocess(entries, tuple(stored["outputs"]), int(stored["batch_size"]))
    input_size = tuple(graph["input_size"]) if "input_size" in graph else None
    return Graph(graph["input_channels"], tuple(operations), tuple(graph["outputs"]), input_size, postprocess)


def _to_arguments(entry: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in entry.items()}
