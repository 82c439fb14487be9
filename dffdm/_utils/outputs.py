"""The rule for every output file: none is replaced without `overwrite`, and none is more readable than its sources."""

import os
import platform
import re
import stat
import sys
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from pathlib import Path

from dffdm._utils.interrupts import defer_interrupts
from dffdm.errors import DffdmError, OutputExistsError

type PathLike = str | os.PathLike[str]
OWNER_READ_WRITE = 0o600
TEMPORARY_NAME = re.compile(r"\.dffdm-tmp-(?P<host_id>\d+)-(?P<process_id>\d{1,9})-")
TEMPORARY_MAX_AGE_SECONDS = 7 * 24 * 3600  # for a file whose process cannot be queried


class OutputConflictError(DffdmError, ValueError):
    """An output may not be written at its path, even with `overwrite`."""


def check_output(path: PathLike, *, overwrite: bool, sources: Sequence[PathLike] = ()) -> None:
    """Raise an error if `path` may not be written. Call it before the work that makes the output."""
    if Path(path).is_file():
        output_status = Path(path).stat()
        if any(os.path.samestat(output_status, status) for status in _stat_files(sources)):
            raise OutputConflictError(f"{path} is also an input; choose another output path")
        if not overwrite:
            raise OutputExistsError(path)


@contextmanager
def create_output(
    path: PathLike, *, overwrite: bool, sources: Sequence[PathLike] = (), mode: int = 0o666
) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which becomes `path` only if the block ends without an error.

    As with a plain write, a symbolic link stays a link, and a pipe or a device is written to directly.

    Args:
        overwrite: whether an existing file may be replaced. It stays in place until the new one is complete.
        sources: the files that the output is derived from. Their permissions, and a replaced file's, bound its own.
        mode: the widest permissions, before the umask.
    """
    path = Path(path)
    if path.exists() and not path.is_file():
        yield path
        return
    check_output(path, overwrite=overwrite, sources=sources)
    path.parent.mkdir(parents=True, exist_ok=True)
    target = Path(os.path.realpath(path))
    _remove_abandoned_files(target.parent)
    temporary = target.with_name(f".dffdm-tmp-{_get_host_id()}-{os.getpid()}-{os.urandom(6).hex()}{path.suffix}")
    try:
        _create_file(temporary, mode, _stat_files([*sources, target]))
        yield temporary
        with defer_interrupts():
            _publish_file(temporary, target, overwrite)
    except OSError as error:
        if error.filename in (temporary, str(temporary)):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
    finally:
        with suppress(OSError):
            temporary.unlink()


def _stat_files(paths: Sequence[PathLike]) -> list[os.stat_result]:
    statuses = []
    for path in paths:
        with suppress(OSError, ValueError):
            statuses.append(Path(path).stat())
    return [status for status in statuses if stat.S_ISREG(status.st_mode)]


def _create_file(path: Path, mode: int, sources: Sequence[os.stat_result]) -> None:
    """The mode is set at creation: chmod would come too late for an open reader, and fails on some file systems."""
    for source in sources:
        mode &= source.st_mode
    path.touch(mode | OWNER_READ_WRITE, exist_ok=False)
    group_id = path.stat().st_gid
    narrowed_mode = mode
    for source in sources:
        if source.st_gid != group_id:  # other users are in the group class, so allow only what everyone had
            everyone = source.st_mode & (source.st_mode >> 3) & 0o7
            narrowed_mode &= 0o700 | everyone << 3 | everyone
    if narrowed_mode != mode:
        path.unlink()
        path.touch(narrowed_mode | OWNER_READ_WRITE, exist_ok=False)


def _publish_file(temporary: Path, target: Path, overwrite: bool) -> None:
    if not overwrite:
        try:
            target.touch(OWNER_READ_WRITE, exist_ok=False)  # atomic, so only one of two concurrent writers wins
        except FileExistsError:
            raise OutputExistsError(target) from None
    try:
        temporary.replace(target)
    except OSError as error:
        if not overwrite:
            target.unlink()
        if sys.platform == "win32" and isinstance(error, PermissionError):  # whose message is only "Access is denied"
            error.strerror = "the file is open in another program, or is read-only"
        raise


@cache
def _get_host_id() -> int:
    """Identifies the machine or container in which a process id is valid."""
    namespace = os.path.realpath("/proc/self/ns/pid").rpartition("/")[2] if sys.platform == "linux" else ""
    return zlib.crc32(ascii((platform.node(), namespace)).encode())


@lru_cache(1024)  # scan a directory once, not for each output in it
def _remove_abandoned_files(directory: Path) -> None:
    """Remove the temporary files of processes that were killed."""
    for path in directory.glob(".dffdm-tmp-*"):
        if match := TEMPORARY_NAME.match(path.name):
            is_orphaned = int(match["host_id"]) == _get_host_id() and _has_exited(int(match["process_id"]))
            with suppress(OSError):
                if is_orphaned or path.stat().st_mtime < time.time() - TEMPORARY_MAX_AGE_SECONDS:
                    path.unlink()


def _has_exited(process_id: int) -> bool:
    try:
        if sys.platform == "win32":  # where signal 0 is Ctrl-C
            import _winapi

            handle = _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, process_id)
            status = _winapi.WaitForSingleObject(handle, 0)  # an exited process exists while any handle is open
            _winapi.CloseHandle(handle)
            return status == _winapi.WAIT_OBJECT_0
        os.kill(process_id, 0)
    except OSError as error:
        return not isinstance(error, PermissionError)
    return False
