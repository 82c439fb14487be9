"""Files and signals on Windows."""

import ctypes
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from PIL import Image

from dffdm._batch import worker
from dffdm._cli import main

pytestmark = pytest.mark.skipif(sys.platform != "win32", reason="about Windows")


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch, hopper):
    monkeypatch.chdir(tmp_path)
    for name in ("photos/a.jpg", "photos/b.jpg", "photos/bin/c.jpg"):
        Path(name).parent.mkdir(exist_ok=True)
        Image.fromarray(hopper).save(name)


def detect(*arguments):
    return CliRunner().invoke(main, ["detect", *arguments], catch_exceptions=False)


def list_files():
    return sorted(file.name for file in Path().iterdir() if file.is_file())


def test_wildcards_are_expanded():
    lines = subprocess.check_output([sys.executable, "-m", "dffdm", "detect", "photos/*.jpg", "--json"]).splitlines()
    assert len(lines) == 2


def test_hidden_directories_and_files_are_skipped():
    for name in ("photos/bin", "photos/b.jpg"):
        assert ctypes.windll.kernel32.SetFileAttributesW(name, stat.FILE_ATTRIBUTE_HIDDEN)
    assert detect("photos", "--json").stdout.count('"file"') == 1


def test_open_report_is_kept_and_error_names_cause():
    Path("faces.csv").write_text("earlier")
    with Path("faces.csv").open():
        result = detect("photos", "--csv", "faces.csv", "--overwrite")
    assert result.exit_code == 1 and "faces.csv: the file is open in another program" in result.stderr
    assert Path("faces.csv").read_text() == "earlier" and list_files() == ["faces.csv"]


def test_read_only_report_leaves_no_temporary_file():
    Path("faces.csv").touch()
    Path("faces.csv").chmod(stat.S_IREAD)
    detect("photos", "--csv", "faces.csv", "--overwrite")
    assert list_files() == ["faces.csv"]


def test_ctrl_break_keeps_partial_report(monkeypatch):
    process = worker.Worker.__call__

    def interrupt(self, task):
        if task.file.endswith("b.jpg"):
            signal.raise_signal(signal.SIGBREAK)
        return process(self, task)

    monkeypatch.setattr(worker.Worker, "__call__", interrupt)
    assert detect("photos", "--csv", "faces.csv", "--threads", "1").exit_code
    assert "a.jpg" in Path("faces.csv").read_text("utf-8-sig")
