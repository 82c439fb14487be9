"""Stands in for ziglang under Wine, which cannot run Zig: the same arguments go to the Zig for Linux, $LINUX_ZIG."""

import ctypes
import os
import re
import shlex
import sys
import tempfile
import time
from pathlib import Path


def to_linux_paths(text: str) -> str:
    return re.sub(r"([A-Za-z]):/", lambda drive: f"{DRIVES}/{drive[1].lower()}:/", text.replace("\\", "/"))


DRIVES = f"{os.environ['LINUX_WINEPREFIX']}/dosdevices"
with tempfile.TemporaryDirectory() as directory:
    script, log, status = (Path(directory, name) for name in ("script", "log", "status"))
    working_directory, *arguments = (
        shlex.quote(to_linux_paths(argument)) for argument in (str(Path.cwd()), *sys.argv[1:])
    )
    lines = [
        f'(cd {working_directory} && "$LINUX_ZIG" {" ".join(arguments)}) >"$1/log" 2>&1',
        'echo $? >"$1/status.tmp" && mv "$1/status.tmp" "$1/status"',
    ]
    script.write_bytes("\n".join(lines).encode())
    ctypes.windll.kernel32.WinExec(
        f'Z:/bin/sh "{to_linux_paths(str(script))}" "{to_linux_paths(directory)}"'.encode("mbcs"), 0
    )
    while not status.exists():  # Wine cannot wait for a Linux program
        time.sleep(0.2)
    sys.stderr.buffer.write(log.read_bytes())
    sys.exit(int(status.read_text()))
