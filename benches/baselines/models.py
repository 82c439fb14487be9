"""Locates and loads the baselines' model files."""

import os
from collections.abc import Sequence
from pathlib import Path

import onnxruntime


def find_model(filename: str) -> Path:
    """Search $DFFDM_BASELINE_MODELS, and then peers/models and peers under $DFFDM_SHARED."""
    shared = Path(os.environ.get("DFFDM_SHARED", Path(__file__).resolve().parents[3] / "shared"))
    directories = [shared / "peers/models", shared / "peers"]
    if override := os.environ.get("DFFDM_BASELINE_MODELS"):
        directories.insert(0, Path(override))
    for directory in directories:
        if (directory / filename).is_file():
            return directory / filename
    raise FileNotFoundError(
        f"{filename} is not in {' or '.join(map(str, directories))}; set DFFDM_BASELINE_MODELS to its directory "
        "(benches/baselines/README.md gives its origin)"
    )


def create_session(
    model: Path | bytes, threads: int = 1, input_shape: Sequence[int] = ()
) -> onnxruntime.InferenceSession:
    """`input_shape` fixes the dynamic dimensions named "height" and "width"."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    options.log_severity_level = 3  # errors only
    for name, length in zip(("height", "width"), input_shape, strict=False):
        options.add_free_dimension_override_by_name(name, length)
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
