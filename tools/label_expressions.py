"""Crops faces from public datasets, and labels their blendshapes and eyes for `dffdm train details`."""

import json
import pickle
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click
import cv2
import numpy as np
from expression_sources import ACTION_UNITS, READERS, Array, Source, read_shared
from tqdm import tqdm

import dffdm
from dffdm import modelfile
from dffdm._detection.landmarks.estimator import LandmarkEstimator
from dffdm._geometry import face_points, rotations
from dffdm._geometry.blendshapes import BLENDSHAPE_NAMES, EYE_BLENDSHAPES

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "benches"))
from baselines import estimators

type Record = dict[str, Any]

CROP_CONTEXT, MAX_FACE_SIZE = 1.6, 200
MAX_POINT_DISAGREEMENT = 0.03  # between MediaPipe and the landmark network, in face sizes
MAX_IRIS_OFFSET = 0.15  # from the eye's center, in pupil distances; beyond it the points or the marks are wrong
MESH_EYES = ([160, 159, 158], [144, 145, 153], [33, 133]), ([385, 386, 387], [380, 374, 373], [362, 263])
# An eye's aperture is its height over its width. MediaPipe gives narrow open eyes as little as closed ones, so it
# never labels an eye as closed.
MIN_OPEN_APERTURE, NARROW_APERTURE, WIDE_APERTURE = 0.08, 0.2, 0.34
LOW_APERTURE_OPENNESS = 0.65  # roughly the fraction of eyes below MIN_OPEN_APERTURE that are open
BLINK_BY_APERTURE = (0.05, 0.28), (0.85, 0)
# The eyeball's radius, and its center's depth behind the eye corners, over the distance between the outer corners.
EYEBALL_RADIUS, EYEBALL_DEPTH = 0.135, 0.075
LOOK_DOWN_SCALE, LOOK_DOWN_BIAS = 0.72, 0.15  # from eyeLookDown minus eyeLookUp to the sine of the pitch in the head
# Lips that are pulled down (15) or pressed (24) are rare and subtle, so they get high values and more samples.
RARE_UNITS, RARE_UNIT_WEIGHT = {15, 24}, 3
UNIT_VALUES = {15: 0.95, 23: 0.5, 24: 0.95, 26: 0.25}  # the least value at a peak, where it is not 0.7
SIMILAR_UNITS = {"mouthPress": {23}}
# MediaPipe never gives the first three, and the others too seldom to learn from.
UNSUPPORTED = "cheekPuff", "jawForward", "tongueOut", "jawLeft", "jawRight", "mouthClose"
EYE_WEIGHTS = {"wflw": 4, "closed": 5, "mpiigaze": 1.2, "ck": 0.5}
BLENDSHAPE_WEIGHTS = {"ck": 4, "yawn": 2}


class Teachers:
    """Points and pose come from the shipped landmark network, so that crops have the errors that they have in use."""

    def __init__(self) -> None:
        self.detector = dffdm.Detector(rotations=True, device="cpu", threads=1)
        self.landmarks = LandmarkEstimator(modelfile.load("details"), "cpu")
        self.estimate_mesh = estimators.make_estimator("mediapipe", passes=1)
        self.estimate_blendshapes = estimators.make_blendshape_estimator()

    def label_source(self, dataset: str, source: Source, output_file: Path) -> Record | None:
        image, box = cv2.imread(str(source.file), cv2.IMREAD_COLOR_RGB), source.box
        if dataset == "closed":  # tight, stretched crops, half of them upside down
            image = cv2.resize(image, (128, 128), interpolation=cv2.INTER_AREA)
            image = cv2.copyMakeBorder(image, *[32] * 4, cv2.BORDER_CONSTANT, value=cv2.mean(image))
            if (face := self.detector.detect(image).largest) and face.turn == 180:
                image = image[::-1].copy()
        if box is None:
            if not (face := self.detector.detect(image).largest):
                return None
            box = face.box
        center, size = (box[:2] + box[2:]) / 2, (box[2:] - box[:2]).max()
        low, high = (np.maximum(center + sign * size * CROP_CONTEXT / 2, 0).astype(int) for sign in (-1, 1))
        scale = min(MAX_FACE_SIZE / size, 1)
        crop = image[low[1] : high[1], low[0] : high[0]]
        crop = cv2.resize(crop, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        box = ((box - np.tile(low, 2)) * scale).astype(np.float32)
        faces = dffdm.Faces.from_scored_boxes(np.r_[box, np.float32(1)][None], *crop.shape[1::-1])
        face = self.landmarks.estimate(crop, faces)[0]
        record = {"dataset": dataset, "source": source.file, "is_held_out": source.is_held_out, **source.labels}
        record |= {"file": output_file, "size": crop.shape[1::-1], "box": np.r_[box[:2], box[2:] - box[:2]]}
        record |= {"points": face.points, "pose": face.pose, "scale": scale}
        if "irises" in record:
            record["irises"] = (record["irises"] - low) * scale
        if dataset != "mpiigaze":  # which shows only the eyes
            row = np.r_[record["box"], 1, face_points.extract_landmarks(face.points).ravel()]
            estimate = self.estimate_mesh(crop, row)
            record |= {"mesh": estimate.mesh.astype(np.float32), "mesh_points": estimate.points}
            record["blendshapes"] = self.estimate_blendshapes(estimate.mesh)
        cv2.imwrite(str(output_file), crop[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 95])
        return record


def load_records(dataset: str, sources: Iterable[Source], output_directory: Path) -> list[Record]:
    """Write a dataset's crops, and cache what the teachers estimate."""
    cache_file, directory = output_directory / f"{dataset}.pickle", output_directory / dataset
    if not cache_file.exists():
        directory.mkdir(parents=True, exist_ok=True)
        teachers, progress = Teachers(), tqdm(list(sources), dataset, mininterval=10)
        records = [teachers.label_source(dataset, source, directory / f"{i}.jpg") for i, source in enumerate(progress)]
        cache_file.write_bytes(pickle.dumps([record for record in records if record]))
    return pickle.loads(cache_file.read_bytes())


def select_columns(prefix: str) -> list[int]:
    return [column for column, name in enumerate(BLENDSHAPE_NAMES) if name.startswith(prefix)]


def compute_apertures(mesh: Array) -> Array:
    points = face_points.as_complex(mesh)
    return np.array(
        [abs(points[top] - points[low]).mean() / abs(np.diff(points[ends])[0]) for top, low, ends in MESH_EYES]
    )


def label_blendshapes(record: Record) -> Array:
    """MediaPipe's values, corrected by any action units. NaN is unknown."""
    values, apertures = record["blendshapes"].copy(), compute_apertures(record["mesh"])
    mean = {prefix: values[select_columns(prefix)].mean() for prefix in ACTION_UNITS}
    if "action_units" in record:
        for prefix, units in ACTION_UNITS.items():
            columns = select_columns(prefix)
            floors = [
                UNIT_VALUES.get(unit, 0.7)
                for unit in record["action_units"]
                if unit in units | SIMILAR_UNITS.get(prefix, set())
            ]
            present = max(floors) + (1 - max(floors)) * values[columns] if floors else 0
            values[columns] = np.maximum(0.02 + 0.2 * values[columns], present * record["intensity"])
    else:  # MediaPipe's own values for these four stay near 0, so they only say where a shape is surely absent
        is_frowning = mean["browDown"] > 0.3
        values[select_columns("eyeWide")] = np.where(apertures[::-1] < WIDE_APERTURE, 0, np.nan)
        values[select_columns("noseSneer")] = np.nan if is_frowning and mean["mouthSmile"] < 0.5 else 0
        values[select_columns("mouthFrown")] = np.nan if mean["mouthFrown"] > 0.03 else 0
        if mean["mouthPress"] > 0.1 and mean["mouthSmile"] < 0.2:  # MediaPipe underestimates pressed lips
            values[select_columns("mouthPress")] = np.nan
        values[select_columns("cheekSquint")] = mean["mouthSmile"] * mean["eyeSquint"]
    blinks = np.where(apertures > MIN_OPEN_APERTURE, np.interp(apertures, *BLINK_BY_APERTURE), np.nan)
    values[[columns[0] for columns in EYE_BLENDSHAPES]] = blinks
    if record["dataset"] == "closed":
        values[select_columns("eyeBlink")], values[select_columns("eyeLook")] = 1, 0
    values[[BLENDSHAPE_NAMES.index(name) for name in UNSUPPORTED]] = 0
    return values


def estimate_gaze(record: Record) -> Array:
    """A pseudo-label: the yaw from the irises' offset on a spherical eyeball, and the pitch from the blendshapes."""
    mesh, values = record["mesh"], record["blendshapes"]
    points, corners = face_points.as_complex(mesh), [index for *_, ends in MESH_EYES for index in ends]
    x_axis = np.sign(points[corners[-1]] - points[corners[0]])
    offset = (points[estimators.MESH_IRISES].mean() - points[corners].mean()) / x_axis
    offset /= np.linalg.norm(mesh[corners[-1]] - mesh[corners[0]])
    forward = complex(*rotations.euler_to_matrix(record["pose"])[:2, 2]) / x_axis
    look_down = values[select_columns("eyeLookDown")].mean() - values[select_columns("eyeLookUp")].mean()
    x = (offset.real + EYEBALL_DEPTH * forward.real) / EYEBALL_RADIUS
    direction = complex(x, forward.imag + LOOK_DOWN_SCALE * look_down - LOOK_DOWN_BIAS) * x_axis
    return rotations.direction_to_gaze(direction.real, direction.imag)


def label_face(record: Record) -> Record:
    """The labels of a face in the JSON-lines format. A publisher's take precedence over MediaPipe's."""
    face = {"eyes_open": [1, 1]}  # as nearly all are
    if is_mesh_reliable(record):
        apertures = compute_apertures(record["mesh"])
        face["blendshapes"] = dict(zip(BLENDSHAPE_NAMES, to_json(label_blendshapes(record)), strict=True))
        face["eyes_open"] = to_json(np.where(apertures > MIN_OPEN_APERTURE, 1, LOW_APERTURE_OPENNESS))
        if record["dataset"] != "closed" and apertures.min() > MIN_OPEN_APERTURE:
            face["irises"] = to_json(record["mesh"][estimators.MESH_IRISES, :2])
            face["eye_gaze"] = to_json(estimate_gaze(record))
    names = "box", "points", "pose", "irises", "eye_gaze", "eyes_open"
    return face | {name: to_json(record[name]) for name in names if name in record} | {"labelled_by": "model"}


def is_mesh_reliable(record: Record) -> bool:
    if "mesh" not in record:
        return False
    distances = np.linalg.norm(record["points"] - record["mesh_points"], axis=1)[17:]  # without the jaw
    return distances.mean() < MAX_POINT_DISAGREEMENT * record["box"][2:].max()


def compute_eye_weight(record: Record) -> float:
    if "irises" in record:
        irises, centers = record["irises"], face_points.extract_landmarks(record["points"])[:2]
        if np.linalg.norm(irises - centers, axis=1).max() > MAX_IRIS_OFFSET * np.linalg.norm(irises[1] - irises[0]):
            return 0
    if record["dataset"] in EYE_WEIGHTS:
        return EYE_WEIGHTS[record["dataset"]]
    if not is_mesh_reliable(record):  # mostly profiles
        return 0.5
    return 2 if compute_apertures(record["mesh"]).mean() < NARROW_APERTURE else 1


def compute_blendshape_weight(record: Record) -> float:
    is_rare = bool(RARE_UNITS.intersection(record.get("action_units", ())) and record["intensity"])
    return is_mesh_reliable(record) * BLENDSHAPE_WEIGHTS.get(record["dataset"], 1) * RARE_UNIT_WEIGHT**is_rare


def to_json(values: Array) -> Any:
    rounded = np.round(np.asarray(values, float), 3)
    return np.ma.masked_invalid(rounded).tolist()  # NaN becomes None


def write_labels(file: Path, weighted_records: Iterable[tuple[Record, float]]) -> None:
    with file.open("w") as stream:
        for record, weight in weighted_records:
            if weight:
                (width, height), name = record["size"], f"{record['dataset']}/{record['file'].name}"
                face = label_face(record) | {"sample_weight": float(weight)}
                print(json.dumps({"file": name, "width": width, "height": height, "faces": [face]}), file=stream)


@click.command()
@click.argument("shared", type=click.Path(exists=True, path_type=Path))
@click.argument("sets", type=click.Path(exists=True, path_type=Path))
@click.argument("output_directory", type=click.Path(path_type=Path))
@click.option("--all-subjects", is_flag=True, help="Also train the blendshapes on CK+'s held-out subjects.")
def main(shared: Path, sets: Path, output_directory: Path, all_subjects: bool) -> None:
    """Write eyes.jsonl and blendshapes.jsonl. SHARED holds data/train, and SETS a directory for each other dataset."""
    records = load_records("shared", read_shared(shared / "data/train"), output_directory)
    for name, read_sources in READERS.items():
        records += load_records(name, read_sources(sets / name), output_directory)
    training = [record for record in records if not record["is_held_out"]]
    write_labels(output_directory / "eyes.jsonl", ((record, compute_eye_weight(record)) for record in training))
    if all_subjects:
        training += [record for record in records if record["is_held_out"] and record["dataset"] == "ck"]
    weights = map(compute_blendshape_weight, training)
    write_labels(output_directory / "blendshapes.jsonl", zip(training, weights, strict=True))


if __name__ == "__main__":
    main()
