"""Writes the masked boxes as CSV, and reads corrected ones in any format of `dffdm.datasets`."""

import csv
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from dffdm._utils.arrays import Array
from dffdm._utils.outputs import PathLike
from dffdm.datasets import _csv, _yolo_layout
from dffdm.datasets._assembly import build_images
from dffdm.datasets._formats import READERS, identify_format
from dffdm.datasets._records import Annotations, ImageRecord
from dffdm.datasets._text import ErrorContext
from dffdm.datasets._types import check_same_size
from dffdm.errors import DataError, require

type Size = tuple[int, int]
type AddBoxes = Callable[[PathLike, int, Size, Array], None]  # the file, the frame's index, its size and its boxes

COLUMNS = "file", "frame", "width", "height", "x1", "y1", "x2", "y2"
# Label readers take a backslash for a separator and strip whitespace, and UTF-8 cannot encode an undecoded byte.
NEEDS_URI = re.compile(r"[\\\ud800-\udfff]|\s$")


class BoxFile:
    """The boxes of every class in a label file, by image or video file and frame.

    Args:
        frame_size: of a video, for rows that state no size.
    """

    def __init__(self, path: PathLike, frame_size: Size | None = None) -> None:
        self.path = Path(path)
        format_name, annotations = _read_annotations(self.path)
        require(annotations.has_boxes, f"{path}: it has no boxes; add the columns x1,y1,x2,y2", DataError)
        records_by_frame = defaultdict(list)
        for record in annotations.images:
            record.size = record.size if record.size and all(record.size) else frame_size
            records_by_frame[_parse_frame(record)].append(record)
        self._entries: dict[Path, dict[int, tuple[Size, Array]]] = {}
        for frame, records in records_by_frame.items():
            for image in build_images(replace(annotations, images=records, trust_sizes=True)):
                # YOLO lists every image of a directory, and takes one with no label file for background.
                if format_name != "YOLO" or len(image.boxes) or _yolo_layout.find_label_file(image.file):
                    entries = self._entries.setdefault(image.file.resolve(), {})
                    entries[frame] = (image.width, image.height), image.boxes

    def get_boxes(self, file: PathLike, frame: int, size: Size) -> Array | None:
        """None if that frame is not listed. Raises DataError if it is listed with another size."""
        if (entry := self._get_entries(file).get(frame)) is None:
            return None
        check_same_size(Path(file), entry[0], size)
        return entry[1]

    def list_frame_warnings(self, file: PathLike, frame_count: int) -> list[str]:
        """A warning if `file` is listed with frames that it does not have, since their boxes mask nothing."""
        unused = [frame for frame in self._get_entries(file) if frame >= frame_count]
        message = f"{self.path} lists frame {min(unused, default=0)} of {file}, whose last frame is {frame_count - 1}"
        return [f"{message}; that row masks nothing"] if unused else []

    def _get_entries(self, file: PathLike) -> dict[int, tuple[Size, Array]]:
        return self._entries.get(Path(file).resolve(), {})


@contextmanager
def write_boxes(path: Path) -> Iterator[AddBoxes]:
    """A row for each box, or one with empty coordinates for a frame with none."""
    directory = path.parent.resolve()

    def add_boxes(file: PathLike, frame: int, size: Size, boxes: Array) -> None:
        name = _format_name(Path(file).resolve(), directory)
        rows = np.hstack([np.floor(boxes[:, :2]), np.ceil(boxes[:, 2:])]).astype(int).tolist()
        writer.writerows([name, frame, *size, *row] for row in rows or [[""] * 4])

    with path.open("w", encoding="utf-8-sig", newline="") as output:
        writer = csv.writer(output, lineterminator="\n")
        writer.writerow(COLUMNS)
        yield add_boxes


def _format_name(file: Path, directory: Path) -> str:
    """The path of `file` relative to `directory`, or its `file:` URI if that path would be read as another."""
    name = str(file)
    with suppress(ValueError):  # on another drive
        name = os.path.relpath(file, directory)
    if NEEDS_URI.search(Path(name).as_posix()):
        return file.as_uri()
    return name if name[0].isalnum() or name[0] in "./" else f"./{name}"  # or a spreadsheet may see a formula


def _read_annotations(path: Path) -> tuple[str, Annotations]:
    with ErrorContext(path):
        format_name, sources = identify_format(path)
    if format_name == "CSV":
        return format_name, _csv.read_csv(sources[0], split_frames=True)
    options = {"splits": ["all"]} if format_name == "YOLO" else {}
    return format_name, READERS[format_name](*sources, **options)


def _parse_frame(record: ImageRecord) -> int:
    text = str(record.labels.get("frame") or 0)
    require(text.isdecimal(), f"{record.location}: frame must be an index from 0, not {text!r}", DataError)
    return int(text)
