"""Fixtures of the benchmarks. Data is read from $DFFDM_SHARED, or from `shared` beside the checkout."""

import time
from collections import defaultdict

import numpy as np
import pytest
from engines import load_alexnet_backbone, serialize_onnx
from scenes import SHARED


@pytest.fixture(scope="session")
def shared():
    """A directory with `data`, which docs/results.md describes."""
    if not SHARED.is_dir():
        pytest.skip(f"{SHARED} is missing")
    return SHARED


@pytest.fixture(scope="session")
def find_model():
    """`baselines.find_model`, which skips the test if the file is missing."""
    return skip_if_missing(pytest.importorskip("baselines").find_model)


@pytest.fixture(scope="session")
def make_detector():
    """`baselines.make_detector`, which skips the test if the model file is missing."""
    return skip_if_missing(pytest.importorskip("baselines").make_detector)


def skip_if_missing(function):
    def call(*arguments):
        try:
            return function(*arguments)
        except FileNotFoundError as error:
            pytest.skip(str(error))

    return call


@pytest.fixture(scope="session")
def backbone():
    return load_alexnet_backbone()


@pytest.fixture(scope="session")
def backbone_onnx(backbone, tmp_path_factory):
    """The path of the backbone as ONNX, for one input of 3x640x360."""
    path = tmp_path_factory.mktemp("backbone") / "backbone.onnx"
    path.write_bytes(serialize_onnx(backbone, (640, 360)))
    return path


@pytest.fixture
def measure(benchmark):
    """Times a call as one implementation in a group. `item_count` is the number of images that it processes."""

    def run(group, implementation, function, *arguments, item_count=1):
        benchmark.group = group if item_count == 1 else f"{group} (divide by {item_count:g})"
        benchmark.extra_info |= {"implementation": implementation, "item_count": item_count}
        function(*arguments)  # planning and compiling are timed by the cold starts
        return benchmark(function, *arguments)

    return run


@pytest.fixture
def measure_interleaved(benchmark, record_property):
    """Times functions alternately, for differences smaller than the machine's drift. One may return its own seconds."""

    def run(group, functions):
        times = defaultdict(list)

        def run_round():
            for name, function in functions.items():
                start = time.perf_counter()
                result = function()
                times[name].append(result if type(result) is float else time.perf_counter() - start)

        benchmark.group = group
        benchmark.pedantic(run_round, rounds=100, warmup_rounds=3)
        summary = "; ".join(f"{name} {1000 * np.median(seconds):.3g} ms" for name, seconds in times.items())
        record_property("medians", f"{group}: {summary}")

    return run


def pytest_terminal_summary(terminalreporter):
    """pytest-benchmark's table has only the total of an interleaved round."""
    for report in terminalreporter.getreports("passed"):
        if medians := dict(report.user_properties).get("medians"):
            terminalreporter.write_line(medians)
