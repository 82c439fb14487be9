"""Locates dffdm's cache directory."""

import os
import sys
from contextlib import suppress
from pathlib import Path

import platformdirs


def get_cache_directory(name: str) -> Path:
    """Create and return the subdirectory `name`, which only this user can read. Raises OSError if that fails.

    It is in the user's cache directory, or in the temporary directory if there is no writable home directory.
    """
    with suppress(OSError, RuntimeError):
        directory = platformdirs.user_cache_path("dffdm", appauthor=False) / name
        if directory.is_absolute():  # without a home directory, "~" is not expanded
            directory.mkdir(0o700, parents=True, exist_ok=True)
            if os.access(directory, os.W_OK):
                return directory
    import tempfile  # slow to import, and rarely needed

    user_id = 0 if sys.platform == "win32" else os.getuid()  # Windows has a temporary directory for each user
    root = Path(tempfile.gettempdir(), f"dffdm-{user_id}")
    root.mkdir(0o700, exist_ok=True)
    if root.is_symlink() or root.stat().st_uid != user_id:
        raise PermissionError(f"{root} belongs to another user")
    (root / name).mkdir(0o700, exist_ok=True)
    return root / name
