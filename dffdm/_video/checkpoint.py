"""The state from which an interrupted output video is resumed."""

import itertools
import json
from collections.abc import Generator
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import Any

import numpy as np

from dffdm._anonymization.selection import Detections
from dffdm._utils.files import get_file_signature
from dffdm._utils.resume import ResumeState

MAX_BUFFER_BYTES = 1 << 20


class Checkpoint:
    """The first record describes the partial video, and each other one holds the boxes detected in a frame.

    Attributes:
        partial_path: the video that an interrupted run left, if it is unchanged.
        frame_count: the number of its frames that are as in an uninterrupted run.
    """

    def __init__(self, state: ResumeState | None) -> None:
        self._state = state
        self._records = self._read_records()
        self._buffer = SpooledTemporaryFile(MAX_BUFFER_BYTES)  # noqa: SIM115 - see `close`
        self.partial_path: Path | None = None
        self.frame_count = 0
        header = next(self._records, None)
        if header and get_file_signature(header["path"]) == header["signature"]:
            self.partial_path, self.frame_count = Path(header["path"]), header["frame_count"]
        else:
            self._records.close()

    def _read_records(self) -> Generator[Any]:
        if self._state:
            yield from self._state.read()

    def read_detections(self) -> Detections | None:
        """The next frame's boxes, or None after the last saved frame."""
        record = next(self._records, None)
        return None if record is None else Detections(*(np.reshape(boxes, (-1, 4)) for boxes in record))

    def append_detections(self, detections: Detections) -> None:
        if self._state and not self._buffer.closed:
            try:
                self._buffer.write(f"{json.dumps([boxes.tolist() for boxes in detections])}\n".encode())
            except OSError:  # this costs only the ability to resume
                self._buffer.close()

    def save(self, partial_path: Path, frame_count: int) -> bool:
        """Return whether the next run can resume."""
        self._records.close()
        if not self._state or self._buffer.closed or not partial_path.is_file():
            return False
        header = {"path": str(partial_path), "signature": get_file_signature(partial_path), "frame_count": frame_count}
        self._buffer.seek(0)
        return self._state.replace(itertools.chain([header], map(json.loads, self._buffer)))

    def remove(self) -> None:
        self._records.close()
        if self._state:
            self._state.remove()

    def close(self) -> None:
        self._records.close()
        self._buffer.close()
