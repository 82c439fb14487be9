"""Reports what `--blur` has masked in a batch."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from dffdm._batch.checkpoint import Result
from dffdm._batch.reports import AddResult


@contextmanager
def write_masks(path: Path, _details: bool) -> Iterator[AddResult]:
    from dffdm._anonymization.box_files import write_boxes  # which imports the dataset readers

    def add_result(result: Result) -> None:
        for frame, (record, boxes) in enumerate(zip(result.records, result.masks, strict=True)):
            add_boxes(result.file, frame, (record["width"], record["height"]), np.reshape(boxes, (-1, 4)))

    with write_boxes(path) as add_boxes:
        yield add_result


def summarize_masks(counts_by_file: Mapping[str, int]) -> Iterator[str]:
    unmasked_files = [file for file, count in counts_by_file.items() if not count]
    for file in unmasked_files:
        yield f"No face was masked in {file}"
    if file_count := len(counts_by_file):
        face_count = sum(counts_by_file.values())
        faces, files = "face" + "s" * (face_count != 1), "file" + "s" * (file_count != 1)
        yield f"Masked {face_count} {faces} in {file_count - len(unmasked_files)} of {file_count} {files}"
