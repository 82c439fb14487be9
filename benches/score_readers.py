"""Scores the pose, points and eye states of dffdm and the baseline estimators, and prints two Markdown tables.

    python benches/score_readers.py SHARED [--baseline mediapipe] [--set pose]

SHARED/data holds the sets pose, points, eyes and groups. benches/baselines/README.md lists the published
models. They start from dffdm's boxes. Each has its constant pose offset removed, and its eyes classified by aspect
ratio at the best threshold; both are fitted on the test sets themselves. dffdm gets neither correction.
"""

from dataclasses import replace
from pathlib import Path

import click
import numpy as np
from baselines import make_estimator
from baselines.geometry import convert_matrix_to_pose, convert_pose_to_matrix, find_nearest_rotation
from tqdm import tqdm

from dffdm import Face, datasets, evaluation
from dffdm._geometry import boxes
from dffdm._utils import tables
from dffdm._utils.arrays import Array, ImageArray
from dffdm.datasets import LabelledPicture
from dffdm.evaluation import _details as details
from dffdm.evaluation import _reporting as reporting
from dffdm.evaluation._details import Estimates, Reading
from dffdm.evaluation._slices import group_indices

DFFDM = "dffdm"
SETS = ("pose", "points", "eyes", "groups")
BASELINES = ("mediapipe", "facemesh", "fsanet", "3ddfa", "pfld")
EYES = np.arange(36, 48).reshape(2, 6)  # each eye's points, round from its left corner


class Baseline:
    """A published model, with its fitted pose offset and eye threshold."""

    def __init__(self, name: str) -> None:
        self.model = make_estimator(name)
        self.pose_offset, self.open_threshold = np.eye(3), np.nan

    def estimate(self, pixels: ImageArray, face: Face) -> Reading:
        estimate = self.model(pixels, np.r_[boxes.to_xywh(face.box), face.score, face.landmarks.ravel()])
        return Reading(estimate.points, estimate.pose)

    def fit(self, images: list[LabelledPicture], estimates: list[Estimates]) -> None:
        predicted, rotation = details.concatenate_estimates(estimates), convert_pose_to_matrix
        poses = np.concatenate([image.poses for image in images])
        if (frontal := (abs(poses[:, 0]) < details.MAX_FRONTAL_YAW) & ~np.isnan(predicted.poses[:, 0])).any():
            pairs = zip(predicted.poses[frontal], poses[frontal], strict=True)
            self.pose_offset = find_nearest_rotation(
                sum(rotation(actual).T @ rotation(truth) for actual, truth in pairs)
            )
        eyes = np.concatenate([image.eyes_open for image in images]).mean(1)
        if not np.isnan(eyes).all():
            values = compute_eye_aspect_ratios(predicted.points)
            is_open = eyes >= details.OPEN_THRESHOLD
            correct_counts = [np.where(is_open, values >= threshold, values < threshold).sum() for threshold in values]
            self.open_threshold = values[np.argmax(correct_counts)]

    def apply_fit(self, predicted: Estimates) -> Estimates:
        poses = [convert_matrix_to_pose(convert_pose_to_matrix(pose) @ self.pose_offset) for pose in predicted.poses]
        is_open = np.heaviside(compute_eye_aspect_ratios(predicted.points) - self.open_threshold, 1)
        return predicted._replace(poses=np.reshape(poses, (-1, 3)), eyes_open=np.c_[is_open, is_open])


def compute_eye_aspect_ratios(points: Array) -> Array:
    """For each face, the eyes' mean height over their width."""

    def compute_distance(start: int, end: int) -> Array:
        return np.linalg.norm(points[:, EYES[:, start]] - points[:, EYES[:, end]], axis=2)

    return ((compute_distance(1, 5) + compute_distance(2, 4)) / (2 * compute_distance(0, 3))).mean(1)


def estimate_all(images: list[LabelledPicture], baselines: dict[str, Baseline]) -> dict[str, list[Estimates]]:
    entrant = evaluation.model_entrant("details", device="cpu")
    pipeline = evaluation.model_entrant("details", device="cpu", details=False)
    estimates: dict[str, list[Estimates]] = {name: [] for name in (DFFDM, *baselines)}
    for image in tqdm(images, disable=None, leave=False):
        pixels = image.pixels()
        estimates[DFFDM].append(details.estimate_details(image, pixels, entrant.detect(pixels), entrant.read))
        detected = pipeline.detect(pixels)
        for name, baseline in baselines.items():
            estimates[name].append(details.estimate_details(image, pixels, detected, baseline.estimate))
    return estimates


def make_set_rows(title: str, images: list[LabelledPicture], baselines: dict[str, Baseline]) -> list[list[str]]:
    estimates = estimate_all(images, baselines)
    for name, baseline in baselines.items():
        baseline.fit(images, estimates[name])
        estimates[name] = list(map(baseline.apply_fit, estimates[name]))
    columns = [details.compute_metrics(images, each) for each in estimates.values()]
    return [
        [
            f"{title}: {reporting.METRICS[name][0].strip()}",
            *(reporting.format_metric(name, each[name]) for each in columns),
        ]
        for name in columns[0]
    ]


def compute_median(values: list[Array]) -> Array:
    known = [each for each in values if not np.isnan(each).any()]
    return np.median(known, 0) if known else np.float32("nan")


def make_group_rows(images: list[LabelledPicture], baselines: dict[str, Baseline]) -> list[list[str]]:
    """The set has no such labels, so every eye is taken to be open, with the baselines' median as ground truth."""
    images = [replace(image, eyes_open=np.ones(2)) for image in images]
    estimates = estimate_all(images, baselines)
    estimates |= {name: list(map(baseline.apply_fit, estimates[name])) for name, baseline in baselines.items()}
    for index, image in enumerate(images):
        predicted = [estimates[name][index] for name in baselines]
        points = compute_median([each.points for each in predicted])
        poses = compute_median([each.poses for each in predicted])
        images[index] = replace(image, points=points, poses=poses)
    with_eyes = [DFFDM, *(name for name, baseline in baselines.items() if not np.isnan(baseline.open_threshold))]
    rows = [["", "found", "pose, degrees", "points", *(f"closed: {name}" for name in with_eyes)]]
    groups = {"all": range(len(images))} | group_indices(images, ["race"]) | group_indices(images, ["gender"])
    for group, indices in (groups | group_indices(images, ["race", "gender"])).items():
        if not (detected := [i for i in indices if all(each[i].is_detected.all() for each in estimates.values())]):
            continue
        metrics = {
            n: details.compute_metrics([images[i] for i in detected], [estimates[n][i] for i in detected])
            for n in with_eyes
        }
        errors = [reporting.format_metric(name, metrics[DFFDM].get(name)) for name in ("pose_error", "point_error")]
        closed = [reporting.PERCENT.format(1 - each["eyes_right"]) for each in metrics.values()]
        rows.append([group, f"{len(detected)} of {len(indices)}", *errors, *closed])
    return rows


@click.command(help=__doc__)
@click.argument("shared", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--baseline", "names", multiple=True, default=BASELINES)
@click.option("--set", "sets", multiple=True, type=click.Choice(SETS), default=SETS)
def main(shared: Path, names: tuple[str, ...], sets: tuple[str, ...]) -> None:
    if "groups" in sets and not {"pose", "eyes"} <= set(sets):
        raise click.UsageError("groups also needs the sets pose and eyes, on which the baselines are fitted")
    baselines = {name: Baseline(name) for name in names}
    images = {title: datasets.read_set(shared / "data" / title).pictures for title in sets}
    groups = images.pop("groups", None)
    rows = [row for title, each in images.items() for row in make_set_rows(title, each, baselines)]
    click.echo(tables.format_markdown_table([["", DFFDM, *baselines], *rows]))
    if groups:
        click.echo(
            f"\nPose and points are dffdm's distance from model-labelled values, the median of {', '.join(baselines)}."
        )
        click.echo(
            "Closed is the fraction of the detected faces whose eyes are predicted closed; a few of them truly are.\n"
        )
        click.echo(tables.format_markdown_table(make_group_rows(groups, baselines)))


if __name__ == "__main__":
    main()
