import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner

from dffdm._cli import main
from dffdm._engine import cache, devices, isa, tuning
from dffdm._engine.devices import open_backend
from dffdm._engine.graph import Graph
from dffdm._engine.opencl import drivers
from dffdm._engine.operations import Conv
from dffdm.errors import DeviceError

LARGE = Graph(3, (Conv(inputs=(0,), weight=np.ones((64, 3, 5, 5), "f4"), bias=np.zeros(64, "f4")),), (1,))


@pytest.fixture
def no_drivers(monkeypatch):
    monkeypatch.setattr(drivers, "_list_vendor_devices", list)
    monkeypatch.setattr(drivers, "_list_pocl_devices", list)


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """A fake CPU and GPU whose runs take `machine.seconds` on a fake clock."""
    machine = SimpleNamespace(now=0.0, seconds={"cpu": 0.02}, runs=0, opened=[], error=DeviceError)

    def open_fake_backend(name):
        def run_pixels(*_):
            machine.now += machine.seconds[name]
            machine.runs += 1

        machine.opened.append(name)
        if name not in machine.seconds:
            raise machine.error("broken")
        return SimpleNamespace(device=name, run_pixels=run_pixels)

    monkeypatch.setattr(cache, "get_cache_directory", lambda name: tmp_path / name)
    monkeypatch.setattr(tuning, "time", SimpleNamespace(perf_counter=lambda: machine.now))
    monkeypatch.setattr(drivers, "list_gpus", lambda: [SimpleNamespace(name="opencl:0", index=0, identity="a GPU")])
    monkeypatch.setattr(devices, "_open_cpu", lambda *_: open_fake_backend("cpu"))
    monkeypatch.setattr(devices, "_open_opencl", lambda *_: open_fake_backend("opencl:0"))
    return machine


@pytest.mark.parametrize("name", ["cuda", "gpu", "", "opencl:", "opencl:-1", "opencl:x", None, 0])
def test_invalid_name_lists_valid_names(name):
    with pytest.raises(DeviceError, match="auto, cpu, opencl"):
        open_backend(LARGE, name)


@pytest.mark.opencl
def test_index_out_of_range_lists_devices():
    with pytest.raises(DeviceError, match="no device opencl:99; opencl:0 is"):
        open_backend(LARGE, "opencl:99")


def test_without_drivers_opencl_raises_and_auto_uses_cpu(no_drivers):
    with pytest.raises(DeviceError, match="install"):
        open_backend(LARGE, "opencl")
    assert open_backend(LARGE, "auto").device == "cpu"
    result = CliRunner().invoke(main, ["devices"])
    assert result.exit_code == 0
    assert "pocl-opencl-icd" in result.output


@pytest.mark.parametrize(("seconds", "winner"), [(0.01, "opencl:0"), (0.03, "cpu")])
def test_auto_selects_faster_device_and_caches_times(machine, seconds, winner):
    machine.seconds["opencl:0"] = seconds
    assert open_backend(LARGE, "auto").device == winner
    machine.runs = 0
    assert open_backend(LARGE, "auto").device == winner
    assert machine.runs == 0


def test_auto_skips_gpu_while_it_fails(machine):
    machine.seconds["opencl:0"] = 0.01
    assert open_backend(LARGE, "auto").device == "opencl:0"
    del machine.seconds["opencl:0"]
    assert open_backend(LARGE, "auto").device == "cpu"
    machine.seconds["opencl:0"] = 0.01
    assert open_backend(LARGE, "auto").device == "opencl:0"


def test_corrupt_cache_entry_is_measured_again(machine, tmp_path):
    machine.seconds["opencl:0"] = 0.01
    open_backend(LARGE, "auto")
    (entry,) = (tmp_path / "times").iterdir()
    content = entry.read_bytes()
    entry.write_bytes(content.replace(b"cpu", b"xpu"))
    assert open_backend(LARGE, "auto").device == "opencl:0"
    assert b"xpu" not in entry.read_bytes()


def test_unwritable_cache_is_ignored(machine, tmp_path):
    machine.seconds["opencl:0"] = 0.01
    (tmp_path / "times").touch()
    assert open_backend(LARGE, "auto").device == "opencl:0"


@pytest.mark.parametrize(
    ("error", "opened"), [(tuning.UnsupportedDeviceError, ["cpu"]), (DeviceError, ["opencl:0", "cpu"])]
)
def test_only_transient_gpu_failure_is_retried(machine, error, opened):
    machine.error = error
    assert open_backend(LARGE, "auto").device == "cpu"
    machine.runs, machine.opened = 0, []
    assert open_backend(LARGE, "auto").device == "cpu"
    assert (machine.runs, machine.opened) == (0, opened)


def test_gpu_is_timed_after_transient_failure(machine):
    assert open_backend(LARGE, "auto").device == "cpu"
    machine.seconds["opencl:0"] = 0.01
    assert open_backend(LARGE, "auto").device == "opencl:0"


def make_fake_device(name, type_bits, version="OpenCL 3.0"):
    """A device as a driver would describe it. The bits of `type_bits` are 2 for a CPU, 4 a GPU, 8 an accelerator."""
    platform = SimpleNamespace(name="a platform", version=version)
    fields = {"name": name, "type": type_bits, "version": version, "driver_version": "1", "max_compute_units": 4}
    return drivers.Device(0, SimpleNamespace(platform=platform, **fields))


@pytest.mark.opencl
def test_emulators_are_not_listed_as_gpus(monkeypatch):
    types = {
        "Mali-G52": 4 | 1,
        "AMD EPYC": 2,
        "Intel(R) FPGA Emulation Device": 8,
        "Oclgrind Simulator": 15,
        "zink Vulkan 1.3(llvmpipe (LLVM 17.0.6, 256 bits) (MESA_LLVMPIPE))": 4,
        "Microsoft Basic Render Driver": 4,
    }
    monkeypatch.setattr(drivers, "_list_vendor_devices", lambda: [make_fake_device(*each) for each in types.items()])
    assert [gpu.handle.name for gpu in drivers.list_gpus()] == ["Mali-G52"]


@pytest.mark.opencl
def test_opencl_1_1_is_unsupported(no_drivers, monkeypatch):
    monkeypatch.setattr(
        drivers, "_list_vendor_devices", lambda: [make_fake_device("AMD Radeon RX 580", 4, "OpenCL 1.1 Mesa 22.3.6")]
    )
    with pytest.raises(tuning.UnsupportedDeviceError, match=r"only OpenCL 1\.1"):
        open_backend(LARGE, "opencl")


@pytest.mark.opencl
def test_binaries_are_cached_for_driver_without_cache(machine, tmp_path, monkeypatch):
    from pyopencl import characterize

    from dffdm._engine.opencl import programs
    from dffdm._engine.opencl.commands import GATHER

    device, key = drivers.select_devices()[0], ("identity", "gather", ())
    monkeypatch.setattr(characterize, "has_src_build_cache", lambda _: None)
    for _ in "first", "with a binary that the driver refuses":
        assert programs.build_program(GATHER, device.context, "identity").kernel_names == "gather"
        binary = cache.get_entry("binaries", key)
        assert len(binary) > 100
        cache.put_entry("binaries", key, b"not a binary")
    cache.put_entry("binaries", key, binary)
    monkeypatch.delattr(programs, "_read_sources")
    assert programs.build_program(GATHER, device.context, "identity").kernel_names == "gather"


def test_default_detector_does_not_import_pyopencl():
    script = "import dffdm, sys; assert dffdm.Detector().device == 'cpu' and 'pyopencl' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.opencl
def test_devices_command_lists_cpu_and_opencl():
    lines = CliRunner().invoke(main, ["devices"]).output.splitlines()
    assert lines[0].startswith("cpu") and isa.get_isa_name() in lines[0]
    assert any(line.startswith("opencl:") and "compute units" in line for line in lines)
