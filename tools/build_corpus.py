"""Builds the training corpus of `front`: downscaled images, and `train.jsonl` and `validation.jsonl`.

SHARED holds `data/train`. docs/training.md lists the directories of SETS. Images with no face labels are
model-labelled by SCRFD-2.5G. A second run skips the datasets that are complete.
"""

import json
import sys
import zlib
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import click
import cv2
import numpy as np
from corpus_sources import SOURCES, Policy, Row
from tqdm import tqdm

import dffdm

sys.path.insert(0, str(Path(__file__).parents[1] / "benches"))
from baselines import make_detector

VALIDATION_PERIODS = {"wider": 6, "other": 12}  # one image in this many
FULL_SIZE_SOURCES = "wider_train", "coco", "mafa"  # SETS has larger copies of these parts of `data/train`
MAX_FACE_SIZE = 96  # pixels; an image is downscaled until its median face is no larger
LARGE_FACE_SIZE = 130  # pixels; SCRFD misses many larger faces
JPEG_SETTINGS = cv2.IMWRITE_JPEG_QUALITY, 80, cv2.IMWRITE_JPEG_OPTIMIZE, 1


class PseudoLabeler:
    def __init__(self) -> None:
        self.scrfd = make_detector("scrfd_2.5g", None, 0.15)
        self.front = dffdm.Detector(device="cpu", threshold=0.3)

    def label_faces(self, image: np.ndarray, policy: Policy) -> list[Row]:
        front_faces = self.front.detect(image)
        if policy.positive_score > 1 and not (front_faces.scores > 0.5).any():
            return []
        scale = min(policy.labeling_size / max(image.shape), 1)
        rows = self._run_scrfd(image, scale)
        if (front_faces.boxes[:, 3] - front_faces.boxes[:, 1]).max(initial=0) * scale > LARGE_FACE_SIZE:
            rows = np.concatenate([rows, self._run_scrfd(image, 0.45 * scale)])
            rows = rows[np.ravel(cv2.dnn.NMSBoxes(rows[:, :4], rows[:, 4], 0, 0.4)).astype(int)]
        return [
            {"box": row[:4], "landmarks": row[5:].reshape(5, 2), "ignore": row[4] < policy.positive_score}
            | {"labelled_by": "model"}
            for row in rows[rows[:, 4] >= policy.ignore_score]
        ]

    def _run_scrfd(self, image: np.ndarray, scale: float) -> np.ndarray:
        rows = self.scrfd(cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)).astype(float)
        rows[:, :4] /= scale
        rows[:, 5:] /= scale
        return rows


def store_image(image: np.ndarray, faces: list[Row], max_size: int, file: Path) -> Row:
    """Write a downscaled copy of `image`, and return its labels."""
    face_sizes = [max(face["box"][2:]) for face in faces if not face["ignore"]]
    scale = min(1, max_size / max(image.shape), MAX_FACE_SIZE / np.median(face_sizes or [1]))
    stored = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    cv2.imwrite(file, cv2.cvtColor(stored, cv2.COLOR_RGB2BGR), JPEG_SETTINGS)
    for face in faces:
        face |= {key: np.round(face[key] * scale, 1).tolist() for key in ("box", "landmarks") if face[key] is not None}
        face["ignore"] = bool(face["ignore"])
    height, width = stored.shape[:2]
    return {"file": f"{file.parent.name}/{file.name}", "width": width, "height": height, "faces": faces}


def convert_dataset(sets_directory: Path, output_directory: Path, name: str) -> list[Row]:
    labels_file = output_directory / name / "labels.json"
    if not labels_file.exists():
        labels_file.parent.mkdir(parents=True, exist_ok=True)
        labeler, rows = PseudoLabeler(), []
        sources = [source for source in SOURCES[name](sets_directory / name) if source.file.exists()]
        for index, (file, policy, faces) in enumerate(tqdm(sources, name, mininterval=10)):
            image = cv2.imread(file, cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION)
            if image is not None and min(image.shape[:2]) >= 24:
                faces, max_size = (labeler.label_faces(image, policy), policy.stored_size) if policy else (faces, 1024)
                row = store_image(image, faces, max_size, labels_file.with_name(f"{index:05}.jpg"))
                rows.append(row | {"source": name, "original": file.name})
        labels_file.write_text(json.dumps(rows))
    return json.loads(labels_file.read_text())


def read_shared_rows(directory: Path) -> Iterator[Row]:
    for row in map(json.loads, (directory / "labels.jsonl").read_text().splitlines()):
        if (source := row["file"].partition("/")[0]) not in FULL_SIZE_SOURCES:
            yield row | {"file": str(directory / row["file"]), "source": source}


def is_validation(row: Row) -> bool:
    period = VALIDATION_PERIODS.get(row["source"], VALIDATION_PERIODS["other"])
    return "original" in row and zlib.crc32(row["original"].encode()) % period == 0


@click.command(help=__doc__)
@click.argument("shared", type=click.Path(exists=True, resolve_path=True, path_type=Path))
@click.argument("sets", type=click.Path(exists=True, path_type=Path))
@click.argument("output_directory", type=click.Path(file_okay=False, path_type=Path))
def main(shared: Path, sets: Path, output_directory: Path) -> None:
    with ProcessPoolExecutor() as pool:
        datasets = list(pool.map(partial(convert_dataset, sets, output_directory), SOURCES))
    rows = [row for dataset in (*datasets, read_shared_rows(shared / "data/train")) for row in dataset]
    for name, in_validation in (("train", False), ("validation", True)):
        lines = (json.dumps(row) + "\n" for row in rows if is_validation(row) == in_validation)
        (output_directory / f"{name}.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    main()
