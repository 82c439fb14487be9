"""OpenCL in a fresh process: after a fork, and with caches in any state."""

import os
import subprocess
import sys
import textwrap

import pytest

pytestmark = pytest.mark.opencl
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME moves every cache only there")
PRELUDE = """
import os, pickle, sys, dffdm, numpy as np
from dffdm._engine.graph import Graph
from dffdm.network import Network
from dffdm._engine.operations import Relu
environment = dict(os.environ)
network, x = Network(Graph(4, (Relu(inputs=(0,)),), (1,)), "opencl"), np.full((1, 4, 2, 2), 3.0)
assert network.device.startswith("opencl") and (network(x)[0] == 3).all()
assert os.environ.keys() - environment.keys() <= {"PYOPENCL_HOME"}  # pyopencl's own
"""


def run_script(script, directory, **variables):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script)]
    inherited = {name: value for name, value in os.environ.items() if "CACHE" not in name or not variables}
    process = subprocess.run(
        command, env=inherited | variables, cwd=directory, capture_output=True, text=True, timeout=120
    )
    assert (process.returncode, process.stdout, process.stderr) == (0, "", "")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_child_uses_cpu(tmp_path):
    script = """
        import warnings
        warnings.filterwarnings("ignore", "This process .* is multi-threaded")  # Python's own, for the driver's threads
        detector = dffdm.Detector("front", "opencl")
        if os.fork() == 0:
            assert detector.device == "cpu"
            for each in network, pickle.loads(pickle.dumps(network)):
                assert each.device == "cpu" and (each(x)[0] == 3).all()
            sys.exit()
        assert os.wait()[1] == 0 and network.device != "cpu" and (network(x)[0] == 3).all()
    """
    run_script(script, tmp_path)


@linux_only
def test_opencl_works_without_home_or_cache_directory(tmp_path):
    (blocker := tmp_path / "file").touch()
    run_script("", tmp_path, HOME=str(blocker), XDG_CACHE_HOME=str(blocker), TMPDIR=str(tmp_path))
    assert set(tmp_path.iterdir()) <= {blocker, tmp_path / f"dffdm-{os.getuid()}"}  # the fallback cache directory


@linux_only
def test_pyopencl_cache_is_never_created(tmp_path):
    run_script("", tmp_path, XDG_CACHE_HOME=str(tmp_path))
    assert not [*tmp_path.glob("pytools/*"), *tmp_path.glob("pyopencl/*")]


@linux_only
def test_unusable_third_party_caches_are_ignored(tmp_path):
    for name in "pytools", "pocl", "pyopencl":
        (tmp_path / name).touch()
    run_script("", tmp_path, XDG_CACHE_HOME=str(tmp_path))
