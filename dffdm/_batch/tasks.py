"""Lists the input images of a batch, and assigns their output paths."""

import io
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count, takewhile
from pathlib import Path

from dffdm._image import decoding, encoding
from dffdm._image.directories import IMAGE_SUFFIXES, RAW_SUFFIXES, VIDEO_SUFFIXES, list_files
from dffdm._image.loading import ImageLike
from dffdm._utils.filenames import normalize_filename
from dffdm._utils.outputs import OutputConflictError
from dffdm.errors import ImageError

type Notify = Callable[[str], None]
type Outputs = Mapping[str, Path]  # by kind: "draw", "crop" or "blur"

UNSUPPORTED_FILES = {
    "videos, which `dffdm track` reads": VIDEO_SUFFIXES,
    "RAW files, which must be exported first": RAW_SUFFIXES,
}


@dataclass
class Task:
    file: str
    error: str | None = None  # if it is known before decoding
    pipe_data: bytes | None = None  # a pipe can be read only once
    outputs: dict[str, Path] = field(default_factory=dict)  # "crop" is the path before its number is added
    existing_crops: list[Path] = field(default_factory=list)

    def get_source(self) -> ImageLike:
        if self.pipe_data is None:
            return self.file
        stream = io.BytesIO(self.pipe_data)
        stream.name = self.file
        return stream

    def get_crop_path(self, number: int) -> Path:
        path = self.outputs["crop"]
        return path.with_stem(f"{path.stem}_face{number}")


def list_tasks(paths: Sequence[str], notify: Notify) -> list[Task]:
    """One task for each image. Directories are searched recursively."""
    tasks = []
    for path in paths:
        if Path(path).is_dir():
            tasks += _list_directory(path, notify)
        else:
            tasks.append(Task(path, pipe_data=Path(path).read_bytes() if Path(path).is_fifo() else None))
    return tasks


def _list_directory(directory: str, notify: Notify) -> list[Task]:
    errors: list[OSError] = []
    files = list(list_files(Path(directory), IMAGE_SUFFIXES | VIDEO_SUFFIXES | RAW_SUFFIXES, on_error=errors.append))
    for description, suffixes in UNSUPPORTED_FILES.items():
        if skipped := [file for file in files if file.suffix.lower() in suffixes]:
            notify(f"Note: skipped {description}: {summarize_paths(skipped)}")
    tasks = [Task(str(file)) for file in files if file.suffix.lower() in IMAGE_SUFFIXES]
    tasks += [Task(error.filename, f"{error.filename}: {error.strerror}") for error in errors]
    return tasks or [Task(directory, f"{directory}: no images in this directory")]


def summarize_paths(paths: Sequence[Path]) -> str:
    return f"{paths[0]} and {len(paths) - 1} more" if len(paths) > 1 else str(paths[0])


def is_image_name(path: Path) -> bool:
    """Whether an output option names one file instead of a directory."""
    return path.suffix.lower() in IMAGE_SUFFIXES and not path.is_dir()


def assign_outputs(tasks: Sequence[Task], paths: Sequence[str], outputs: Outputs) -> None:
    """Give each task unique output paths, which keep its directories below the common parent of `paths`."""
    for output in outputs.values():
        if output.suffix.lower() in VIDEO_SUFFIXES and not output.is_dir():
            raise OutputConflictError(f"{output} is the name of a video; `dffdm track -o` writes videos")
    common_depth = max(1, _count_common_parts(paths))
    used_names: set[str] = set()
    for task in tasks:
        multiframe_format = None
        with suppress(ImageError):  # the worker reports it
            multiframe_format = decoding.get_multiframe_format(task.get_source())
        file = Path(os.path.abspath(task.file))  # noqa: PTH100 - `resolve` would follow links
        relative_path = Path(*file.parts[common_depth:-1], file.name or "image")
        name = _reserve_name(encoding.get_output_name(relative_path, multiframe_format), used_names)
        for kind, output in outputs.items():
            if not is_image_name(output):
                task.outputs[kind] = output / (encoding.get_output_name(name) if kind == "crop" else name)
            elif kind == "crop" or len(tasks) > 1:
                raise OutputConflictError(f"--{kind} writes several files, so it takes a directory, not {output}")
            elif output != (supported := encoding.get_output_name(output, multiframe_format)):
                raise OutputConflictError(f"{task.file} cannot be written as {output}; use {supported.suffix}")
            else:
                task.outputs[kind] = output


def _count_common_parts(paths: Sequence[str]) -> int:
    """`os.path.commonpath` refuses paths on two drives."""
    absolute_paths = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100
    directories = [path if path.is_dir() else path.parent for path in absolute_paths if path.exists()]
    levels = zip(*(directory.parts for directory in directories), strict=False)
    return len(list(takewhile(lambda names: len(set(names)) == 1, levels)))


def _reserve_name(name: Path, used_names: set[str]) -> Path:
    """Add ~2, ~3, ... until the single-frame form of `name`, from which crops are named, is unique."""
    candidate, numbers = name, count(2)
    while (key := normalize_filename(str(encoding.get_output_name(candidate)))) in used_names:
        candidate = name.with_stem(f"{name.stem}~{next(numbers)}")
    used_names.add(key)
    return candidate
