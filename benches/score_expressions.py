"""Scores blendshapes, irises, gaze and closed eyes on data that tools/label_expressions.py holds out.

    python benches/score_expressions.py SHARED SETS [--model details] [--model mediapipe] [--metric gaze]

SHARED/data holds the datasets eyes and groups; SETS is as for that tool. Each face is detected first.
"""

import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from random import Random

import click
import cv2
import numpy as np
from baselines import estimators

import dffdm
from dffdm import datasets
from dffdm._geometry import boxes, face_points
from dffdm._utils.arrays import Array, ImageArray
from dffdm.evaluation._details import SCORERS, Reading, get_face_details
from dffdm.training.networks.eyes import draw_glasses

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tools"))
from expression_sources import ACTION_UNITS, Source, read_ck, read_mpiigaze, read_wflw

type Metrics = Iterator[tuple[str, float]]
MIN_PUPIL_DISTANCE = 40


class Model:
    def __init__(self, name: str) -> None:
        self.is_baseline = name == "mediapipe"
        self.detector = dffdm.Detector(threshold=0.3, details=not self.is_baseline and name, device="cpu", threads=1)
        self.estimate_face = make_mediapipe_estimator(2) if self.is_baseline else get_face_details

    def estimate(self, pixels: ImageArray, box: Array | None = None) -> Reading:
        """For the detection on `box`, or else the best one. A missed face has no fields."""
        faces = self.detector.detect(pixels)
        overlaps = faces.scores if box is None else boxes.compute_iou(faces.boxes, box) - 0.3
        return self.estimate_face(pixels, faces[int(overlaps.argmax())]) if overlaps.max(initial=0) else Reading()

    def estimate_source(self, source: Source) -> Reading:
        return self.estimate(cv2.imread(str(source.file), cv2.IMREAD_COLOR_RGB), source.box)


def make_mediapipe_estimator(passes: int) -> Callable[[ImageArray, dffdm.Face], Reading]:
    estimate_mesh = estimators.make_estimator("mediapipe", passes=passes)
    estimate_blendshapes = estimators.make_blendshape_estimator()

    def estimate(pixels: ImageArray, face: dffdm.Face) -> Reading:
        mesh = estimate_mesh(pixels, np.r_[boxes.to_xywh(face.box), face.score, face.landmarks.ravel()]).mesh
        shapes = dict(zip(dffdm.BLENDSHAPE_NAMES, estimate_blendshapes(mesh), strict=True))
        return Reading(irises=mesh[estimators.MESH_IRISES, :2], blendshapes=shapes)

    return estimate


def score_action_units(model: Model, _shared: Path, sets: Path) -> Metrics:
    sources = [source for source in read_ck(sets / "ck") if source.is_held_out and source.labels["is_peak"]]
    estimates, aucs = [model.estimate_source(source).blendshapes or {} for source in sources], []
    for prefix, units in ACTION_UNITS.items():
        names = [name for name in dffdm.BLENDSHAPE_NAMES if name.startswith(prefix)]
        values = np.array([np.mean([shapes.get(name, 0) for name in names]) for shapes in estimates])
        is_present = np.array([bool(units & {*source.labels["action_units"]}) for source in sources])
        aucs.append(np.mean(np.sign(values[is_present, None] - values[~is_present]) + 1) / 2)
        yield f"{prefix}: AUC", aucs[-1]
        yield f"{prefix}: median where present", np.median(values[is_present])
    yield f"mean AUC of {len(sources)} peaks", np.mean(aucs)


def score_field(model: Model, sources: list[Source], name: str) -> Metrics:
    truth = np.array([source.labels[name] for source in sources])
    estimates = [getattr(model.estimate_source(source), name) for source in sources]
    predicted = np.array([truth[0] * np.nan if value is None else value for value in estimates])
    yield from SCORERS[name](predicted, truth).items()
    yield f"faces of {len(sources)} without an estimate", sum(value is None for value in estimates)


def score_irises(model: Model, _shared: Path, sets: Path) -> Metrics:
    sources = [source for source in read_wflw(sets / "wflw") if source.is_held_out]
    sources = [s for s in sources if np.linalg.norm(np.diff(s.labels["irises"], axis=0)) >= MIN_PUPIL_DISTANCE]
    return score_field(model, sources, "irises")


def score_gaze(model: Model, _shared: Path, sets: Path) -> Metrics:
    return score_field(model, [source for source in read_mpiigaze(sets / "mpiigaze") if source.is_held_out], "eye_gaze")


def score_closed_eyes(model: Model, shared: Path, _sets: Path) -> Metrics:
    """The glasses are drawn by the trainer's own augmentation, which favors a model trained with it."""
    rng, results = Random(0), defaultdict(list)
    for image in datasets.read(shared / "data/eyes"):
        pixels, state = image.pixels().copy(), image.labels["eyes"]
        bare = model.estimate(pixels, image.boxes[0])
        if bare.eyes_open is not None:
            radius = round(0.24 * np.linalg.norm(bare.points[45] - bare.points[36]))
            for x, y in face_points.extract_landmarks(bare.points)[:2].astype(int):
                region = np.s_[y - radius : y + radius, x - radius : x + radius]
                draw_glasses(patch := pixels[region].copy(), rng)
                pixels[region] = patch
        for name, estimate in ("bare", bare), ("behind glasses", model.estimate(pixels, image.boxes[0])):
            is_correct = estimate.eyes_open is not None and (estimate.eyes_open.mean() >= 0.5) == (state == "open")
            results[f"accuracy, {name}"].append(is_correct)
            results[f"accuracy, {name}, {state}"].append(is_correct)
    for image in datasets.read_set(shared / "data/groups").pictures:
        if (eyes_open := model.estimate(image.pixels()).eyes_open) is not None:
            results[f"read as closed: {image.labels['race']}"].append(eyes_open.mean() < 0.5)
    return ((f"{name} ({len(values)})", np.mean(values)) for name, values in sorted(results.items()))


def measure_time(model: Model, shared: Path, _sets: Path) -> Metrics:
    """CPU time for one person at 720p: `Tracker.update`, or one run of MediaPipe's two models without its detector."""
    capture = cv2.VideoCapture(str(shared / "data/videos/WolfgangLanger_Pexels.mp4"))
    frames = [cv2.resize(capture.read()[1][..., ::-1], (1280, 720)) for _ in range(60)]
    tracker, estimate, face = dffdm.Tracker(model.detector), make_mediapipe_estimator(1), dffdm.detect(frames[0])[0]
    durations = []
    for _ in range(5):
        start = time.thread_time()
        for frame in frames:
            estimate(frame, face) if model.is_baseline else tracker.update(frame, np.nan)
        durations.append(time.thread_time() - start)
    yield "ms per frame", 1000 * min(durations) / len(frames)


METRICS = {
    "units": score_action_units,
    "irises": score_irises,
    "gaze": score_gaze,
    "closed": score_closed_eyes,
    "time": measure_time,
}


@click.command(help=__doc__)
@click.argument("shared", type=click.Path(exists=True, path_type=Path))
@click.argument("sets", type=click.Path(exists=True, path_type=Path))
@click.option("--model", "names", multiple=True, default=["details"], help="A details model, or mediapipe.")
@click.option("--metric", "metrics", multiple=True, type=click.Choice(list(METRICS)), default=list(METRICS))
def main(shared: Path, sets: Path, names: tuple[str, ...], metrics: tuple[str, ...]) -> None:
    models = [Model(name) for name in names]
    for metric in metrics:
        for row in zip(*(METRICS[metric](model, shared, sets) for model in models), strict=False):
            click.echo(f"{row[0][0]:50}" + "".join(f"{value:10.4f}" for _, value in row))


if __name__ == "__main__":
    main()
