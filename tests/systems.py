"""What tests must do differently on each operating system."""

import sys
from contextlib import suppress
from pathlib import Path

import pytest

not_on_windows = pytest.mark.skipif(sys.platform == "win32", reason="has no meaning on Windows")


def to_native_path(path):
    return str(Path(path))


def move_cache(monkeypatch, directory):
    for name in ("XDG_CACHE_HOME", "WIN_PD_OVERRIDE_LOCAL_APPDATA"):
        monkeypatch.setenv(name, str(directory))


def link(path, target):
    with suppress(OSError):
        Path(path).symlink_to(target, Path(target).is_dir())
    if not Path(path).is_symlink():
        pytest.skip("this account may not make links")
