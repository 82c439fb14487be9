"""OpenCL-specific behavior. test_parity.py compares each operation with the reference."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from graphs import CASES
from waiting import TIMEOUT, wait_until

from dffdm._engine.devices import open_backend
from dffdm._engine.graph import GraphBuilder
from dffdm._engine.opencl import drivers, loading, programs, workspace
from dffdm._engine.opencl.backend import NO_NORMALIZATION, OpenCLBackend
from dffdm._engine.opencl.commands import InputLayout
from dffdm._engine.opencl.lowering import Lowering
from dffdm._engine.opencl.tiles import GPU_TILES, Tile, list_tiles
from dffdm._engine.opencl.workspace import MAX_CACHED_SIZES, Workspace
from dffdm._engine.operations import Add, Conv, Lrn, MaxPool, QuantizedConv, Relu, Shape, Upsample
from dffdm._engine.reference import ReferenceBackend
from dffdm._engine.tuning import UnsupportedDeviceError
from dffdm.errors import DeviceError

pytestmark = pytest.mark.opencl
RANDOM = np.random.default_rng(0)
NORMALIZATION = (100.0, 120.0, 140.0), 1 / 64


def make_conv(tensor, inputs, outputs, size, stride=1, groups=1):
    weight = RANDOM.normal(size=(outputs, inputs // groups, size, size)) / (size * (inputs / groups) ** 0.5)
    geometry = {"stride": (stride, stride), "pads": (size // 2,) * 4, "groups": groups}
    return Conv(inputs=(tensor,), weight=weight.astype("f4"), bias=RANDOM.normal(size=outputs).astype("f4"), **geometry)


def make_graph_with_every_kernel():
    add = (builder := GraphBuilder()).add
    stem = add(Relu(inputs=(add(make_conv(0, 3, 64, 11, 4)),)))
    fine = add(MaxPool(inputs=(add(Lrn(inputs=(stem,), alpha=0.1)),), size=(3, 3), stride=(2, 2), pads=(1,) * 4))
    mixed = add(Add(inputs=(add(make_conv(fine, 64, 64, 5, groups=2)), fine)))
    coarse = add(make_conv(add(make_conv(mixed, 64, 64, 3, 2, groups=64)), 64, 64, 3, groups=4))
    merged = add(Add(inputs=(add(Upsample(inputs=(coarse, mixed))), mixed)))
    head = add(QuantizedConv.quantize(make_conv(merged, 64, 15, 1), np.full(64, 8)))
    return builder.build(merged, mixed, head)


GRAPH = make_graph_with_every_kernel()


def make_image(height, width):
    return np.random.default_rng(height * width).integers(0, 256, (height, width, 3), np.uint8)


def assert_matches_reference(backend, pixels, tolerance=1e-3):
    expected_outputs = ReferenceBackend(GRAPH).run_pixels(pixels, *NORMALIZATION)
    for actual, expected in zip(backend.run_pixels(pixels, *NORMALIZATION), expected_outputs, strict=True):
        assert actual.shape == expected.shape
        assert np.linalg.norm(actual - expected) < tolerance * np.linalg.norm(expected)


@pytest.fixture(scope="module")
def backend():
    return open_backend(GRAPH, "opencl", typical_size=(16, 16))


@pytest.fixture(scope="module")
def device(backend):
    return next(device for device in drivers.select_devices() if device.name == backend.device)


def test_gpu_and_cpu_tiles_match_reference(device):
    """A CPU driver is slow to compile, so it gets one GPU tile. Under Oclgrind, or on a GPU, all run."""
    tiles = *GPU_TILES, Tile(8, 2, 16, 1, simt=False)
    for tile in (
        (*list_tiles(device), GPU_TILES[2]) if device.is_cpu and "Oclgrind" not in device.description else tiles
    ):
        assert_matches_reference(OpenCLBackend(GRAPH, device, tile, open_cpu=lambda: None), make_image(21, 38))


def test_pixels_in_any_layout_match_reference(backend):
    pixels = make_image(30, 41)
    for view in pixels[::-1, 3:, ::-1], np.asfortranarray(pixels), pixels.transpose(2, 0, 1).copy().transpose(1, 2, 0):
        assert_matches_reference(backend, view)
    assert_matches_reference(backend, make_image(1, 1))


def test_host_lrn_matches_reference(backend, monkeypatch):
    monkeypatch.setenv("DFFDM_OPENCL_LRN", "host")
    assert_matches_reference(open_backend(GRAPH, backend.device), make_image(30, 41), tolerance=0.03)


def test_new_sizes_compile_nothing_and_cache_is_bounded(backend, monkeypatch):
    monkeypatch.delattr(programs, "build_program")
    assert_matches_reference(backend, make_image(80, 80))  # so that no buffer has to grow
    for size in range(10, 14 + MAX_CACHED_SIZES):
        assert_matches_reference(backend, make_image(size, 70 - size))
    assert backend._get_commands.cache_info().currsize == MAX_CACHED_SIZES
    monkeypatch.delattr(drivers.Device, "create_kernel")
    assert_matches_reference(backend, make_image(9, 9))


def test_pyramid_levels_stay_bound(backend, monkeypatch):
    images = [make_image(size, size + 5) for size in (12, 50, 25, 100)]
    for pixels in images * 2:  # the buffers grow in the first round
        assert_matches_reference(backend, pixels)
    monkeypatch.delattr(Workspace, "_bind_command")
    for pixels in images:
        assert_matches_reference(backend, pixels)


@pytest.mark.parametrize("pinned", [False, True])
def test_batch_results_survive_later_calls(device, backend, pinned, monkeypatch):
    monkeypatch.setattr(drivers.Device, "has_discrete_memory", pinned)
    device_workspace, normalization = (
        Workspace(device, backend.tile.group_size),
        np.array([*NORMALIZATION[0], NORMALIZATION[1]], "f4"),
    )
    batches = [[make_image(9, 14) // (n + 1) for n in range(3)], [make_image(17, 14)], [make_image(9, 14)[::-1].copy()]]
    results = [
        device_workspace.run(backend._prepare_input(batch[0])[0], [(x, normalization) for x in batch])
        for batch in batches
    ]
    assert bool(device_workspace._memory._pinned) == pinned
    for batch, outputs in zip(batches, results, strict=True):
        for pixels, actual in zip(batch, outputs, strict=True):
            assert all(map(np.array_equal, actual, backend.run_pixels(pixels, *NORMALIZATION), strict=True))


@pytest.mark.parametrize(
    "case",
    [
        "prelu",
        "squeeze and excite",
        "spatial gate",
        "concat",
        "average pool with pads",
        "softmax",
        "dense of an image",
    ],
)
def test_operations_in_batch_on_gpu_tile_match_reference(device, case):
    graph, sizes = CASES[case]
    batch = np.random.default_rng(1).standard_normal((3, *sizes[-1], graph.input_channels), np.float32)
    layout = InputLayout(Shape(*batch[0].shape), False, tuple(step // 4 for step in batch[0].strides))
    commands = Lowering(graph, device, GPU_TILES[0], lrn_on_host=False).build_commands(layout)
    results = Workspace(device, GPU_TILES[0].group_size).run(commands, [(x, NO_NORMALIZATION) for x in batch])
    for x, outputs in zip(batch, results, strict=True):
        for actual, expected in zip(outputs, ReferenceBackend(graph).run(x), strict=True):
            np.testing.assert_allclose(actual, expected, atol=1e-4 * max(np.abs(expected).max(), 1))


def test_static_network_is_validated_at_its_size(device, monkeypatch):
    graph, (size,) = CASES["dense of an image"]
    monkeypatch.setattr(Workspace, "run", lambda *_: [[np.ones((1, 1, 5))]])
    with pytest.raises(UnsupportedDeviceError, match="wrong results"):
        open_backend(replace(graph, input_size=size), device.name)


def test_concurrent_results_equal_serial_results(backend):
    images = [make_image(20 + 7 * (i % 5), 30 + i % 3) for i in range(64)]
    serial = [backend.run_pixels(pixels, (i, i, i), 0.01) for i, pixels in enumerate(images)]
    with ThreadPoolExecutor(8) as pool:
        threaded = pool.map(lambda i: backend.run_pixels(images[i], (i, i, i), 0.01), range(64))
    for actual, expected in zip(threaded, serial, strict=True):
        assert all(map(np.array_equal, actual, expected, strict=True))


def test_time_stages_reports_each_stage(backend):
    stages = backend.time_stages(make_image(30, 41))
    assert stages.keys() == {"convolution", "pooling", "lrn"} and min(stages.values()) > 0


def test_device_with_wrong_results_is_rejected(backend, monkeypatch):
    run = Workspace.run
    monkeypatch.setattr(Workspace, "run", lambda *arguments: [[1.5 * output for output in run(*arguments)[0]]])
    with pytest.raises(UnsupportedDeviceError, match="wrong results"):
        open_backend(GRAPH, backend.device)


def test_oversized_input_raises_or_falls_back(backend, monkeypatch):
    monkeypatch.setattr("dffdm._engine.opencl.memory.MAX_FLOATS", 100_000)
    with pytest.raises(DeviceError, match="memory"):
        backend.run_pixels(make_image(300, 400), *NORMALIZATION)
    assert_matches_reference(backend, make_image(10, 10))
    monkeypatch.setattr(backend, "cpu_fallback", True)  # as under "auto"
    assert_matches_reference(backend, make_image(300, 400), tolerance=0.03)


def test_allocation_failure_does_not_affect_later_calls(device, backend, monkeypatch):
    """Like a GPU's driver, this one grants any buffer, and fails at a launch while they are too large in total."""
    cl, buffers, launch = loading.import_pyopencl(), [], workspace._enqueue_launch
    gpu = OpenCLBackend(GRAPH, device, backend.tile, open_cpu=lambda: None)

    class CountedBuffer(cl.Buffer):
        def __init__(self, context, flags, size):
            super().__init__(context, flags, size)
            self.live_bytes = size
            buffers.append(self)

        def release(self):
            self.live_bytes = 0

    def launch_with_memory_limit(*arguments):
        if sum(buffer.live_bytes for buffer in buffers) > 1_000_000:
            cl.CommandQueue(device.context, properties=1 << 20)  # raises the driver's own kind of error
        return launch(*arguments)

    monkeypatch.setattr("dffdm._engine.opencl.memory.cl", SimpleNamespace(**vars(cl) | {"Buffer": CountedBuffer}))
    monkeypatch.setattr(workspace, "_enqueue_launch", launch_with_memory_limit)
    with pytest.raises(DeviceError, match="failed") as failure:
        gpu.run_pixels(make_image(300, 400), *NORMALIZATION)
    assert not isinstance(failure.value, UnsupportedDeviceError)
    assert_matches_reference(gpu, make_image(30, 40))


def test_compile_error_is_permanent(device, monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))  # where pyopencl leaves the source
    with pytest.raises(UnsupportedDeviceError, match="BUILD_PROGRAM_FAILURE"), device.translate_errors():
        device.create_kernel(programs.Kernel("gather", "gather", (("LANES", 5),)), [])


def test_waiting_calls_run_as_batch_with_equal_results(backend, monkeypatch):
    calls = [(make_image(14, 18 + (n == 1)) // (n + 1), (90.0 + n, 80, 70), 0.02 + n / 500) for n in range(4)]
    sizes, run = [], Workspace.run
    unbatched = [backend.run_pixels(*call) for call in calls]
    monkeypatch.setattr(
        Workspace, "run", lambda self, commands, batch: sizes.append(len(batch)) or run(self, commands, batch)
    )
    # One workspace stays acquired, since Oclgrind cannot run two kernels at once.
    with (
        backend._batcher.acquire_workspace(),
        ThreadPoolExecutor(len(calls)) as pool,
        backend._batcher.acquire_workspace(),
    ):
        futures = [pool.submit(backend.run_pixels, *call) for call in calls]
        wait_until(lambda: len(backend._batcher._requests) == len(calls))
    for future, outputs in zip(futures, unbatched, strict=True):
        for batched, single in zip(future.result(TIMEOUT), outputs, strict=True):
            np.testing.assert_array_equal(batched, single)
    assert sorted(sizes) == [1, 3]
