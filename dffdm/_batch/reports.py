"""Report writers. Each is a context manager that yields a function to call with each result.

A result is added in one step, so that Ctrl-C leaves all of it or none.
"""

import csv
import io
import json
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import IO, Any

import numpy as np

from dffdm._batch.checkpoint import Result
from dffdm._geometry import boxes
from dffdm._utils import extras
from dffdm._utils.filenames import escape_unprintable
from dffdm.faces import DETAIL_COLUMNS, FACE_COLUMNS, LANDMARK_NAMES, flatten_face

type AddResult = Callable[[Result], None]

STANDARD_OUTPUT = Path("-")
PARQUET_ROW_GROUP_SIZE = 10_000


@contextmanager
def write_csv(path: Path, details: bool) -> Iterator[AddResult]:
    fields = FACE_COLUMNS | DETAIL_COLUMNS if details else FACE_COLUMNS
    columns = "file", "width", "height", *chain(*fields.values()), "frame"

    def add_result(result: Result) -> None:
        buffer = io.StringIO()
        writer = csv.DictWriter(buffer, columns, "", "ignore", quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
        for record in result.records:
            row = record | {"file": _escape_cell(_replace_undecodable(result.file))}
            writer.writerows([row | flatten_face(face) for face in record["faces"]] or [row])
        file.write(buffer.getvalue())

    with _open_text(path, "utf-8-sig") as file:  # spreadsheets need the byte-order mark to recognize UTF-8
        file.write(",".join(columns) + "\n")
        yield add_result


@contextmanager
def write_coco(path: Path, _details: bool) -> Iterator[AddResult]:
    records: list[dict[str, Any]] = []
    with _open_text(path, "utf-8") as file:
        yield lambda result: records.extend(result.records)
        file.write(json.dumps(_convert_to_coco(records)) + "\n")


def _convert_to_coco(records: list[dict[str, Any]]) -> dict[str, Any]:
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for image_id, record in enumerate(records, 1):
        properties: dict[str, Any] = {key: record[key] for key in ("width", "height", "frame") if key in record}
        images.append({"id": image_id, "file_name": record["file"], **properties})
        for face in record["faces"]:
            x, y, width, height = boxes.to_xywh(np.array(face["box"])).round(2).tolist()
            annotation: dict[str, Any] = {"id": len(annotations) + 1, "image_id": image_id, "category_id": 1}
            annotation |= {"bbox": [x, y, width, height], "area": round(width * height, 2)}
            annotation |= {"iscrowd": 0, "score": face["score"]}
            if points := face["landmarks"]:
                annotation |= {"keypoints": [v for point in points for v in (*point, 2)], "num_keypoints": len(points)}
            annotations.append(annotation)
    categories = [{"id": 1, "name": "face", "keypoints": LANDMARK_NAMES}]
    return {"info": {}, "images": images, "annotations": annotations, "categories": categories}


@contextmanager
def write_parquet(path: Path, details: bool) -> Iterator[AddResult]:
    """A row for each image or frame, and for each unreadable file."""
    parquet = extras.import_optional("pyarrow.parquet", "parquet")
    arrow = extras.import_optional("pyarrow", "parquet")
    number, integer, text = arrow.float64(), arrow.int32(), arrow.string()
    vector = arrow.list_(number)
    points = arrow.list_(vector)
    fields = {"box": vector, "score": number, "landmarks": points}
    if details:
        fields |= {"points": points, "pose": vector, "eyes_open": vector, "mouth_open": number, "distance": number}
        blendshapes = arrow.struct(dict.fromkeys(DETAIL_COLUMNS["blendshapes"], number))
        fields |= {"quality": number, "irises": points, "eye_gaze": vector, "blendshapes": blendshapes}
    faces = arrow.list_(arrow.struct(fields))
    schema = arrow.schema(
        {"file": text, "width": integer, "height": integer, "faces": faces, "error": text, "frame": integer}
    )
    rows: list[dict[str, Any]] = []

    def flush_rows() -> None:
        row_group, rows[:] = rows[:], []
        writer.write_table(arrow.Table.from_pylist(row_group, schema))

    def add_result(result: Result) -> None:
        strings = {
            "file": _replace_undecodable(result.file),
            "error": result.error and escape_unprintable(result.error),
        }
        rows.extend([record | strings for record in result.records or [{}]])
        if len(rows) >= PARQUET_ROW_GROUP_SIZE:
            flush_rows()

    with parquet.ParquetWriter(path, schema) as writer:
        yield add_result
        flush_rows()


WRITERS = {"csv": write_csv, "coco": write_coco, "parquet": write_parquet}


def _replace_undecodable(file: str) -> str:
    return file.encode(errors="surrogateescape").decode(errors="replace")


def _escape_cell(file: str) -> str:
    """The same path, spelled so that a spreadsheet cannot parse it as a formula, a number or a date."""
    is_safe = re.match(r"[^\s=+\-@]", file) and re.search(r"\.[a-zA-Z][a-zA-Z\d]{2,}$", file)
    return file if is_safe or Path(file).is_absolute() else f".{os.sep}{file}"


@contextmanager
def _open_text(path: Path, encoding: str) -> Iterator[IO[str]]:
    if path == STANDARD_OUTPUT:
        with suppress(BrokenPipeError):  # a pipe that closes as this report ends must not discard the others
            yield sys.stdout
            sys.stdout.flush()
    else:
        with path.open("w", encoding=encoding, newline="") as file:
            yield file
