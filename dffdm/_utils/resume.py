"""The state from which an interrupted command resumes: a private file of JSON records in the cache directory."""

import hashlib
import json
import os
import threading
import time
from collections.abc import Generator, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from dffdm._utils.cache_directory import get_cache_directory
from dffdm._utils.files import get_file_signature
from dffdm._utils.outputs import OWNER_READ_WRITE, PathLike, create_output
from dffdm._version import __version__

MAX_AGE_SECONDS = 30 * 24 * 3600
_append_lock = threading.Lock()  # on Windows, an append is a seek and then a write


class ResumeState:
    """I/O errors are not raised, because they only cost the ability to resume. Abandoned state is removed.

    Args:
        command: the arguments that determine the outputs. Its `repr` must be the same in every process.
        files: the inputs and every model. If one of them changes, the state is empty again.
    """

    def __init__(self, command: object, files: Iterable[PathLike]) -> None:
        self._path: Path | None = None
        with suppress(OSError):
            key = ascii((__version__, Path.cwd(), command, *map(get_file_signature, files)))
            self._path = get_cache_directory("resume") / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.jsonl"
            for path in self._path.parent.iterdir():
                if path.stat().st_mtime < time.time() - MAX_AGE_SECONDS:
                    path.unlink()

    def read(self) -> Generator[Any]:
        """Yield the records lazily. Exhaust or close the generator before `replace` or `remove`, for Windows."""
        if self._path:
            with suppress(OSError), self._path.open("rb") as file:
                for line in file:
                    with suppress(ValueError):  # a record that SIGKILL truncated
                        yield json.loads(line)

    def append(self, record: Any) -> bool:
        """Add one record, and return whether it was saved."""
        if self._path:
            with _append_lock, suppress(OSError):
                with open(self._path, "ab", opener=lambda path, flags: os.open(path, flags, OWNER_READ_WRITE)) as file:
                    file.write(_encode_record(record))
                return True
        return False

    def replace(self, records: Iterable[Any]) -> bool:
        """Replace all records atomically, and return whether they were saved."""
        if self._path:
            with suppress(OSError):
                with create_output(self._path, overwrite=True, mode=OWNER_READ_WRITE) as path, path.open("wb") as file:
                    file.writelines(map(_encode_record, records))
                return True
        return False

    def remove(self) -> None:
        if self._path:
            with suppress(OSError):
                self._path.unlink()


def _encode_record(record: Any) -> bytes:
    """The newline comes first, so that a truncated record does not corrupt the next one."""
    return f"\n{json.dumps(record)}".encode()
