"""Lists the files in a directory."""

import os
import stat
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".avif", ".heic", ".heif", ".hif"}
    | {".tif", ".tiff", ".bmp", ".gif", ".pbm", ".pgm", ".ppm", ".pnm", ".jp2", ".j2k"}
)
VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".wmv", ".flv", ".mpg", ".mpeg", ".mts", ".m2ts", ".3gp", ".ogv"}
)
RAW_SUFFIXES = frozenset({".dng", ".cr2", ".cr3", ".nef", ".nrw", ".arw", ".raf", ".orf", ".rw2", ".pef", ".srw"})
OUTPUT_MARKER = ".dffdm-copies"  # marks an output directory inside an input directory


def _raise_error(error: OSError) -> None:
    raise error


def _is_hidden(directory: str, name: str) -> bool:
    if sys.platform == "win32":  # `os.walk` would enter the recycle bin and follow junctions
        with suppress(OSError):
            status = Path(directory, name).lstat()
            is_junction = status.st_reparse_tag == stat.IO_REPARSE_TAG_MOUNT_POINT
            if is_junction or status.st_file_attributes & stat.FILE_ATTRIBUTE_HIDDEN:
                return True
    return name.startswith(".")


def list_files(
    directory: Path, suffixes: Collection[str], deep: bool = True, on_error: Callable[[OSError], None] = _raise_error
) -> Iterator[Path]:
    """Sorted by name. Skips hidden entries, directory links and marked output directories."""
    for parent, subdirectories, names in os.walk(directory, onerror=on_error):
        if OUTPUT_MARKER in names and Path(parent) != directory:
            subdirectories.clear()
            continue
        subdirectories[:] = sorted(name for name in subdirectories if deep and not _is_hidden(parent, name))
        for name in sorted(names):
            if name[name.rfind(".") :].lower() in suffixes and not _is_hidden(parent, name):
                yield Path(parent, name)


def list_images(
    directory: Path, deep: bool = True, on_error: Callable[[OSError], None] = _raise_error
) -> Iterator[Path]:
    return list_files(directory, IMAGE_SUFFIXES, deep, on_error)
