"""Runs the kernels in Oclgrind, a simulated GPU that reports invalid accesses and data races."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(not shutil.which("oclgrind"), reason="needs oclgrind")


def run_under_oclgrind(*arguments, directory):
    log = directory / "oclgrind.log"
    checks = ["--data-races", "--uniform-writes", "--max-wgsize", "12", "--log", log]
    command = ["oclgrind", *checks, sys.executable, *arguments]
    process = subprocess.run(
        command, env=os.environ | {"XDG_CACHE_HOME": str(directory)}, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stdout + process.stderr
    assert log.read_text() == ""
    return process.stdout


def test_oclgrind_replaces_drivers(tmp_path):
    assert "Oclgrind" in run_under_oclgrind("-m", "dffdm", "devices", directory=tmp_path).splitlines()[1]


def test_kernels_have_no_invalid_access_or_data_race(tmp_path):
    tests = Path(__file__).parents[1] / "engine/test_opencl.py"
    assert "12 passed" in run_under_oclgrind(
        "-m", "pytest", "-q", tests, "-k", "tiles or layout or batch", directory=tmp_path
    )
