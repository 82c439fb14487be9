"""On Windows, writing to a closed pipe raises EINVAL. Commands expect BrokenPipeError."""

import errno
import io
import os
import stat
import sys
from typing import Any


class _Pipe(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno == errno.EINVAL:
                raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE)) from None
            raise


def translate_pipe_errors() -> None:
    stdout = sys.__stdout__
    if sys.platform == "win32" and stdout and stdout is sys.stdout and stat.S_ISFIFO(os.fstat(stdout.fileno()).st_mode):
        pipe = _Pipe(stdout.fileno(), "w", closefd=False)
        sys.stdout = io.TextIOWrapper(io.BufferedWriter(pipe), stdout.encoding, stdout.errors)
