"""Detects changes to a file."""

import os
from contextlib import suppress


def get_file_signature(file: str | os.PathLike[str]) -> str:
    """The size, modification time and inode as one string, or "" if `file` does not exist."""
    with suppress(OSError, ValueError):
        status = os.stat(file)  # noqa: PTH116 - a Path would cost more than the call
        return f"{status.st_size} {status.st_mtime_ns} {status.st_ino}"
    return ""
