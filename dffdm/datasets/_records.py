"""Annotations as a reader parses them, before they are validated against the images."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from dffdm._utils.arrays import Array

CROWD_LABEL = "iscrowd"  # marks an ignored box that holds many faces


@dataclass(slots=True)
class FaceRecord:
    location: str  # the file and line, for errors
    box: Sequence[float]  # x1, y1, x2, y2
    ignore: bool = False
    labels: dict[str, Any] = field(default_factory=dict)  # includes "class" in formats that have classes
    # Array-likes with the row shapes of `LabelledPicture`, or None where unknown.
    landmarks: Any = None
    points: Any = None
    pose: Any = None
    eyes_open: Any = None
    irises: Any = None
    eye_gaze: Any = None
    blendshapes: Any = None


@dataclass(slots=True)
class ImageRecord:
    location: str
    name: str  # relative to one of `Annotations.directories`
    faces: list[FaceRecord] = field(default_factory=list)
    size: Sequence[float] | None = None  # as the label file states it
    labels: dict[str, Any] = field(default_factory=dict)


@dataclass
class Annotations:
    images: list[ImageRecord]
    directories: list[Path]  # the search path for images
    has_boxes: bool = True
    is_normalized: bool = False  # coordinates are fractions of the width and height
    trust_sizes: bool = False  # avoids opening every image; `LabelledPicture.pixels` still checks
    benchmark_size: int | None = None  # the image count of a public benchmark, of which a subset may be read
    allow_invalid_boxes: bool = False  # for a public dataset with known errors
    class_names: dict[str, str] = field(default_factory=dict)  # by class number, used or not
    notes: list[str] = field(default_factory=list)

    @property
    def faces(self) -> list[FaceRecord]:
        return [face for image in self.images for face in image.faces]

    def note_unannotated(self, count: int, missing: str) -> None:
        if count:
            self.notes.append(f"{count:,} of {len(self.images):,} images have no {missing}, and count as background.")


def stack_rows(rows: Sequence[Any], row_shape: tuple[int, ...]) -> Array:
    """Stack `rows`, with NaN for each None."""
    stacked = np.full((len(rows), *row_shape), np.nan)
    if known := [index for index, row in enumerate(rows) if row is not None]:
        stacked[known] = [rows[index] for index in known]
    return stacked


def convert_xywh(x: float, y: float, width: float, height: float) -> Sequence[float]:
    return x, y, x + width, y + height


def compute_bounds(points: Array) -> Sequence[float]:
    return [*np.nanmin(points, 0).tolist(), *np.nanmax(points, 0).tolist()]


def list_ancestors(file: Path) -> list[Path]:
    return [Path(os.path.normpath(file.parent / relative)) for relative in (".", "..", "../..")]


def list_default_directories(label_file: Path) -> list[Path]:
    split = label_file.stem.rpartition("_")[2]  # COCO's annotations/instances_val2017.json is for val2017/
    names = ("", "images", "JPEGImages", "data", split, f"images/{split}")
    return [*(base / name for base in list_ancestors(label_file)[:2] for name in names), Path()]
