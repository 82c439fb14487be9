"""Reads the public datasets that label_expressions.py labels. docs/training.md gives each directory's layout."""

import json
import zlib
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

type Array = np.ndarray

SHARED_DATASETS = "fairface", "genki4k", "aaf", "lfpw", "helen_small", "celeba_aligned", "ytfaces_kp"
DIVERSE_DATASETS = "fairface", "aaf"  # they have most of the narrow eyes
MIN_FACE_SIZE, MIN_PUPIL_DISTANCE = 56, 24
HELD_OUT_PEOPLE = "p12", "p13", "p14"
# The positions in a CK+ sequence, from neutral to the peak, and the intensity of its action units there.
CK_FRAMES = {0: 0, 0.55: 0.6, 0.75: 0.9, 0.88: 1, 1: 1}
ACTION_UNITS = {
    "browInnerUp": {1}, "browOuterUp": {2}, "browDown": {4}, "eyeWide": {5}, "cheekSquint": {6}, "eyeSquint": {7},
    "noseSneer": {9}, "mouthSmile": {12}, "mouthFrown": {15}, "mouthShrugLower": {17}, "mouthStretch": {20},
    "mouthPress": {24}, "jawOpen": {26, 27},
}  # fmt: skip


class Source(NamedTuple):
    file: Path
    is_held_out: bool
    box: Array | None  # x1, y1, x2, y2; None for the largest detection
    labels: dict[str, Any]  # the publisher's


def hash_name(name: str) -> int:
    """Its parity splits CK+ and WFLW in halves, and only the even half is ever read."""
    return zlib.crc32(name.encode())


def read_shared(directory: Path) -> Iterator[Source]:
    """One face from each image of the diverse datasets, and from every second image of the others."""
    rows = [json.loads(line) for line in (directory / "labels.jsonl").read_text().splitlines()]
    for name in SHARED_DATASETS:
        for row in [row for row in rows if row["file"].startswith(f"{name}/")][:: 1 if name in DIVERSE_DATASETS else 2]:
            boxes = [face["box"] for face in row["faces"] if not face["ignore"] and face["box"][3] >= MIN_FACE_SIZE]
            for x, y, width, height in boxes[:1]:
                is_held_out = hash_name(row["file"]) % 10 == 0
                yield Source(directory / row["file"], is_held_out, np.array([x, y, x + width, y + height]), {})


def read_closed(directory: Path) -> Iterator[Source]:
    """The copy has three variants of each face, of which one is taken."""
    for name, file in {file.name.partition(".rf.")[0]: file for file in sorted(directory.iterdir())}.items():
        yield Source(file, hash_name(name) % 6 == 0, None, {"eyes_open": [0, 0]})


def read_yawns(directory: Path) -> Iterator[Source]:
    return (Source(file, False, None, {}) for file in sorted(directory.iterdir()))


def read_ck(directory: Path) -> Iterator[Source]:
    for file in sorted(directory.glob("FACS/*/*/*_facs.txt")):
        subject, sequence = file.parts[-3:-1]
        frames = sorted((directory / "Images" / subject / sequence).glob("*.png"))
        if frames and hash_name(subject) % 2 == 0:
            units = [int(float(line.split()[0])) for line in file.read_text().splitlines() if line.strip()]
            for position, intensity in CK_FRAMES.items():
                labels = {"action_units": units, "intensity": intensity, "is_peak": position == 1}
                yield Source(
                    frames[round(position * (len(frames) - 1))], hash_name(subject) // 2 % 3 == 0, None, labels
                )


def read_wflw(directory: Path) -> Iterator[Source]:
    """The unoccluded faces of the photos in `images`."""
    for annotation in sorted(directory.glob("list_98pt_rect_attr_*.txt")):
        for fields in map(str.split, annotation.read_text().splitlines()):
            points, file = np.array(fields[:196], float).reshape(98, 2), directory / "images" / Path(fields[206]).name
            is_usable = fields[204] == "0" and np.hypot(*(points[96] - points[97])) >= MIN_PUPIL_DISTANCE
            if is_usable and file.exists() and hash_name(file.name) % 2 == 0:
                low, high = points.min(0), points.max(0)
                box = np.r_[low[0], low[1] - 0.2 * (high[1] - low[1]), high]  # with the forehead
                yield Source(file, hash_name(file.name) // 2 % 3 == 0, box, {"irises": points[96:]})


def read_mpiigaze(directory: Path) -> Iterator[Source]:
    """The frames with marked pupils."""
    load_table = cache(lambda day: np.loadtxt(day / "annotation.txt", usecols=range(26, 41), ndmin=2))
    for annotation in sorted(directory.glob("Annotation Subset/p*.txt")):
        for name, *numbers in map(str.split, annotation.read_text().splitlines()):
            file = directory / "Data/Original" / annotation.stem / name
            if file.exists():
                row, points = load_table(file.parent)[int(file.stem) - 1], np.array(numbers, float).reshape(8, 2)
                center, size = (points[0] + points[3]) / 2, np.hypot(*(points[3] - points[0]))
                box = np.tile(center, 2) + size * np.array([-0.75, -0.75, 0.75, 1.25])
                gaze = compute_gaze(row[:3], (row[9:12] + row[12:]) / 2)
                yield Source(file, annotation.stem in HELD_OUT_PEOPLE, box, {"irises": points[6:], "eye_gaze": gaze})


def compute_gaze(target: Array, eye_center: Array) -> Array:
    """Yaw and pitch in degrees from the line to the camera, for two points in OpenCV's camera coordinates."""
    ray = eye_center / np.linalg.norm(eye_center)
    x_axis = np.cross((0, 1, 0), ray) / np.hypot(ray[0], ray[2])
    x, y, z = np.array([x_axis, np.cross(ray, x_axis), -ray]) @ (target - eye_center)
    return np.degrees([np.arctan2(-x, np.hypot(y, z)), np.arctan2(-y, z)])


READERS = {"ck": read_ck, "wflw": read_wflw, "closed": read_closed, "yawn": read_yawns, "mpiigaze": read_mpiigaze}
