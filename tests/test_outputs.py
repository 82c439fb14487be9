"""The rule for output files, and the resume state."""

import os
import tempfile
from pathlib import Path

import platformdirs
import pytest
from systems import move_cache, not_on_windows

from dffdm._utils import outputs
from dffdm._utils.cache_directory import get_cache_directory
from dffdm._utils.outputs import OutputConflictError, create_output
from dffdm._utils.resume import ResumeState
from dffdm.errors import OutputExistsError


@pytest.fixture(autouse=True)
def working_directory(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    move_cache(monkeypatch, tmp_path_factory.mktemp("cache"))
    umask = os.umask(0o022)
    yield
    os.umask(umask)


def write_output(path, overwrite=False, sources=()):
    with create_output(path, overwrite=overwrite, sources=sources) as temporary:
        temporary.write_text("new")


def read_files():
    return {path.name: path.read_text() for path in Path().iterdir()}


def get_mode(path):
    return Path(path).stat().st_mode & 0o777


def test_existing_file_is_replaced_only_with_overwrite():
    Path("a").write_text("old")
    with pytest.raises(OutputExistsError):
        write_output("a")
    with pytest.raises(KeyboardInterrupt), create_output("a", overwrite=True):
        raise KeyboardInterrupt
    assert read_files() == {"a": "old"}
    write_output("a", overwrite=True)
    assert read_files() == {"a": "new"}


def test_first_of_two_concurrent_writers_wins():
    with pytest.raises(OutputExistsError), create_output("a", overwrite=False):
        write_output("a")
    assert read_files() == {"a": "new"}


def test_source_is_never_replaced():
    Path("a").write_text("old")
    with pytest.raises(OutputConflictError, match="also an input"):
        write_output("a", overwrite=True, sources=[Path("a").absolute()])
    assert read_files() == {"a": "old"}


def test_failed_rename_leaves_no_file(monkeypatch):
    monkeypatch.setattr(Path, "replace", lambda *_: Path("missing").stat())
    with pytest.raises(FileNotFoundError):
        write_output("a")
    assert read_files() == {}


@not_on_windows
@pytest.mark.parametrize(
    ("mode", "same_group", "expected"),
    [
        (0o400, True, 0o600),
        (0o640, True, 0o640),
        (0o777, True, 0o644),
        (0o640, False, 0o600),
        (0o604, False, 0o600),
        (0o644, False, 0o644),
    ],
)
def test_output_is_no_more_readable_than_source(mode, same_group, expected, monkeypatch):
    Path("source").touch()
    status = list(Path("source").stat())
    status[0], status[5] = 0o100000 | mode, status[5] + (not same_group)  # chown would need a second group
    monkeypatch.setattr(outputs, "_stat_files", lambda _: [os.stat_result(status)])
    monkeypatch.delattr(os, "chmod")  # which fails on file systems without modes
    write_output("a", sources=["source"])
    assert get_mode("a") == expected


def test_only_abandoned_temporary_files_are_removed():
    host_id, unused_id = outputs._get_host_id(), 99_999_996
    kept = [f".dffdm-tmp-{host_id}-{os.getpid()}-running", f".dffdm-tmp-{host_id + 1}-{unused_id}-remote"]
    abandoned = [f".dffdm-tmp-{host_id}-{unused_id}-killed", f".dffdm-tmp-{host_id + 1}-{unused_id}-old"]
    for name in kept + abandoned:
        Path(name).touch()
    os.utime(abandoned[1], (0, 0))
    write_output("a")
    assert set(read_files()) == {"a", *kept}


def test_state_is_keyed_on_command_and_files():
    Path("model").touch()
    assert ResumeState("detect", ["model"]).append([1])
    assert list(ResumeState("detect", ["model"]).read()) == [[1]]
    assert not list(ResumeState("track", ["model"]).read())
    Path("model").write_text("retrained")
    assert not list(ResumeState("detect", ["model"]).read())


def test_state_survives_truncated_record_and_expires():
    state = ResumeState("detect", [])
    state.replace([[1], [2]])
    (file,) = get_cache_directory("resume").iterdir()
    file.write_bytes(file.read_bytes()[:-1])
    state.append([3])
    assert list(state.read()) == [[1], [3]]
    os.utime(file, (0, 0))
    ResumeState("track", [])
    assert not file.exists()


@not_on_windows
@pytest.mark.parametrize("method", ["append", "replace"])
def test_state_is_private_without_home_directory(method, tmp_path, monkeypatch):
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda *_, **__: Path("~/.cache/dffdm"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert getattr(ResumeState("detect", []), method)([1])
    assert [get_mode(path) for path in sorted(tmp_path.rglob("*"))] == [0o700, 0o700, 0o600]
