"""Measures one model on one device, in a new process, to isolate its cold start and peak memory.

Standard input is the frame's bytes; standard output is a JSON object of the metrics, or of a `failure`.
"""

import json
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from dffdm import Detector, DffdmError
from dffdm._benchmark import machine
from dffdm._engine.backend import Backend
from dffdm._engine.operations import QuantizedConv
from dffdm._engine.reference import ReferenceBackend
from dffdm._image import resampling
from dffdm._utils.arrays import ImageArray
from dffdm.errors import DeviceError

FRAME_SIZE = 640, 360
MIN_RUNS = 3
TOLERANCE, INTEGER_TOLERANCE = 0.01, 0.05  # a rounding error can change a quantized value by one step


def measure_model(
    model: str, device: str, threads: int, seconds: float, frame: ImageArray, start_time: float
) -> dict[str, Any]:
    detector = Detector(model, device, threads)
    detector.detect(frame)
    metrics = {"cold_start_ms": 1000 * (time.time() - start_time), "peak_mb": machine.get_peak_rss_mb()}
    if backend := detector.pipeline.backend:
        metrics["error"] = _validate_backend(backend, frame)
        time.sleep(0.2)  # the reference leaves BLAS threads spinning, and they would count as CPU time

    joules_start, cpu_start = machine.read_joules(), time.process_time()
    times = _time_calls(lambda: detector.detect(frame), seconds)
    metrics |= {
        "frame_ms": 1000 * float(np.median(times)),
        "cpu_ms": 1000 * (time.process_time() - cpu_start) / len(times),
    }
    if (joules := machine.read_joules() - joules_start) > 0:  # the counter may be unreadable, or wrap around
        metrics["joules"] = joules / len(times)
    for stage, stage_seconds in _time_stages(detector, frame, seconds / 4).items():
        metrics[f"{stage}_ms"] = 1000 * stage_seconds
    return metrics


def _validate_backend(backend: Backend, frame: ImageArray) -> float:
    small = resampling.resize(frame, 88, 152)
    normalization = resampling.compute_standardization(small)
    actual, expected = (
        np.concatenate([output.ravel() for output in each.run_pixels(small, *normalization)])
        for each in (backend, ReferenceBackend(backend.graph))
    )
    error = float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))
    quantized = any(isinstance(operation, QuantizedConv) for operation in backend.graph.operations)
    if not error <= (INTEGER_TOLERANCE if quantized else TOLERANCE):
        raise DeviceError(f"its results are {error:.1%} off the reference")
    return error


def _time_calls(function: Callable[[], object], seconds: float) -> list[float]:
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while (start := time.perf_counter()) < deadline or len(times) < MIN_RUNS:
        function()
        times.append(time.perf_counter() - start)
    return times


def _time_stages(detector: Detector, frame: ImageArray, seconds: float) -> dict[str, float]:
    """Median seconds of each stage that this model has, timed separately."""
    pipeline, stages = detector.pipeline, {}
    if backend := pipeline.backend:
        small = resampling.resize(frame, *pipeline.compute_input_size(*FRAME_SIZE[::-1]))
        mean, gain = resampling.compute_standardization(small)
        x = ((small - np.array(mean)) * gain).astype(np.float32)
        runs: list[dict[str, float]] = []
        _time_calls(lambda: runs.append(backend.time_stages(x)), seconds)
        stages = {stage: float(np.median([run[stage] for run in runs])) for stage in runs[0] if runs[0][stage]}
    for name, function in pipeline.get_timed_stages(frame).items():
        stages[name] = float(np.median(_time_calls(function, seconds)))
    return stages


if __name__ == "__main__":
    try:
        pixels = np.frombuffer(sys.stdin.buffer.read(), np.uint8).reshape(*FRAME_SIZE, 3)
        result = measure_model(frame=pixels, **json.loads(sys.argv[1]))
    except DffdmError as error:
        result = {"failure": str(error)}
    print(json.dumps(result))
