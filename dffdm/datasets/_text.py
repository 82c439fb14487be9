"""Reads and parses label files, with errors that name the source location."""

import io
import json
import math
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dffdm._utils import extras
from dffdm.errors import DataError, DffdmError

MAX_LABEL_BYTES = 1 << 30
TRUE_WORDS, FALSE_WORDS = ("1", "true", "yes", "y"), ("0", "false", "no", "n", "", "none")


class ErrorContext:
    """Converts what malformed input raises into a DataError that starts with `location`. Do not nest it.

    It is entered for every line, and a class is several times faster than `contextmanager`.
    """

    def __init__(self, location: str | Path) -> None:
        self.location = location

    def __enter__(self) -> None:
        pass

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        location = self.location
        match error:
            case None:
                pass
            case DffdmError():
                raise DataError(f"{location}: {error}") from None
            case KeyError():
                raise DataError(f"{location}: {error} is missing") from None
            case json.JSONDecodeError():
                line = f", line {error.lineno}" if "\n" in error.doc else ""
                raise DataError(f"{location}{line}: not valid JSON ({error.msg}, at character {error.colno})") from None
            case OSError():
                raise DataError(f"{location}: {error.strerror or error}") from None
            case (
                ValueError()
                | TypeError()
                | LookupError()
                | AttributeError()
                | OverflowError()
                | SyntaxError()
                | RecursionError()
            ):
                raise DataError(f"{location}: malformed ({str(error)[:200]})") from error


def read_bytes(path: Path) -> bytes:
    with ErrorContext(path):
        if path.stat().st_size > MAX_LABEL_BYTES:
            raise DataError(f"larger than the limit of {MAX_LABEL_BYTES >> 20} MiB for a label file; split it")
        if not path.is_file():
            raise DataError("not a regular file")
        return path.read_bytes()


def read_text(path: Path) -> str:
    ftfy, data = extras.import_optional("ftfy", "eval"), read_bytes(path)
    with ErrorContext(path):
        # Tries UTF-16's byte order mark, UTF-8, then Windows-1252. Statistical detectors misread some valid UTF-8.
        text, _ = ftfy.guess_bytes(data)
        if "\0" in text:
            raise DataError("not text, or UTF-16 without a byte order mark; save it as UTF-8")
    return text.removeprefix("\N{BYTE ORDER MARK}")


def read_lines(path: Path) -> Iterator[tuple[str, str]]:
    """Yield the source location and text of each line that is not blank."""
    for number, line in enumerate(io.StringIO(read_text(path), newline=None), 1):
        if line := line.strip():
            yield f"{path}, line {number}", line


def parse_numbers(values: Any, count: int, name: str) -> list[float]:
    """Return exactly `count` finite numbers, from a list of numbers or strings."""
    try:
        numbers = list(map(float, values)) if isinstance(values, (list, tuple)) else []
    except ValueError, TypeError:
        numbers = []
    if len(numbers) != count or not all(map(math.isfinite, numbers)):
        raise DataError(f"{name} must be {count} numbers, not {str(values)[:100]}")
    return numbers


def parse_bool(value: Any, name: str) -> bool:
    word = str(value).strip().lower().removesuffix(".0")
    if word not in TRUE_WORDS + FALSE_WORDS:
        raise DataError(f"{name} must be true or false (or 1 or 0), not {str(value)[:100]!r}")
    return word in TRUE_WORDS


def normalize_words(name: str) -> str:
    """Convert both "NotFace" and "not_face" to "not face"."""
    spaced = re.sub("(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name))
    return " ".join(re.findall(r"[^\W\d_]+|\d+", spaced.lower()))
