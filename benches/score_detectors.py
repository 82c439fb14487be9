"""Scores our models and the baselines by the same code, and prints a Markdown table.

DATA holds the datasets front, bioid, groups, fddb, wider and pets; the `scenarios` are made from them.
A baseline is NAME or NAME@SIZE, the longer side at which it sees camera frames. It sees photos at their own size.
benches/baselines/README.md lists the names and the model files.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
import scenarios
from baselines import DETECTORS, make_detector
from PIL import Image

import dffdm
from dffdm import datasets, evaluation, pictures
from dffdm._geometry import boxes
from dffdm._utils import tables
from dffdm._utils.arrays import Array, ImageArray
from dffdm.evaluation import _reporting as reporting
from dffdm.evaluation._runner import MIN_SCORE

DEFAULT_BASELINES = "yunet_s@160", "yunet_s@320", "scrfd_500m@160", "blazeface"
FALSE_POSITIVE_RATES = {scenarios.CAMERA: 10 / 371, scenarios.PHOTO: 25 / 371}  # for each photo
TINY_FALSE_POSITIVE_RATE = 1  # for each photo
DIRECTORY = click.Path(exists=True, path_type=Path)


class Benchmark(NamedTuple):
    metrics: tuple[str, ...]
    by: str | None = None  # the table gives the worst of these slices
    fits_box_style: bool = False
    has_photos: bool = False


BENCHMARKS = {
    "front": Benchmark(("max_f1", "max_accuracy", "recall_at_95", "milliseconds"), by="slice", fits_box_style=True),
    "bioid": Benchmark(("found", "eye_error")),
    "groups": Benchmark(("found",), by="race,gender"),
    "fddb": Benchmark(("discrete_recall", "continuous_recall", "milliseconds"), has_photos=True),
    "wider": Benchmark(("easy_ap", "medium_ap", "hard_ap", "milliseconds"), has_photos=True),
}


def open_baseline(baseline: str, for_photos: bool, threshold: float | None) -> tuple[Callable[..., Array], float]:
    """The detector, and its publisher's threshold."""
    name, _, size = baseline.partition("@")
    return make_detector(name, None if for_photos else int(size or 160), threshold), DETECTORS[name].threshold


def fit_box_style(detect: Callable[[ImageArray], Array], frames: list[datasets.LabelledPicture]) -> Array:
    """The median shift and scale from a baseline's boxes to the labels', so that none loses by convention."""
    changes = []
    for frame in frames:
        rows = detect(frame.pixels())
        if len(rows) and boxes.compute_iou(boxes.from_xywh(rows[0]), frame.boxes[0]) > 0.3:
            corner, size, truth = rows[0, :2], rows[0, 2:4], frame.boxes[0].reshape(2, 2)
            changes.append([*(truth.mean(0) - corner - size / 2) / size, *(truth[1] - truth[0]) / size])
    return np.median(changes, 0)


def make_baseline_entrant(baseline: str, benchmark: Benchmark, dataset: datasets.LabelledSet) -> evaluation.Entrant:
    sweeps_threshold = evaluation.PROTOCOLS[evaluation.choose(dataset)].sweeps_threshold
    detect, threshold = open_baseline(baseline, benchmark.has_photos, MIN_SCORE if sweeps_threshold else None)
    style = np.array((0, 0, 1, 1))
    if benchmark.fits_box_style:
        style = fit_box_style(detect, evaluation.only(dataset, "slice", ["full"]).pictures)

    def detect_in_label_style(pixels: ImageArray) -> Array:
        rows = detect(pixels)
        center, size = rows[:, :2] + rows[:, 2:4] * (0.5 + style[:2]), rows[:, 2:4] * style[2:]
        return np.hstack([center - size / 2, center + size / 2, rows[:, 4:]])

    return evaluation.Entrant(detect_in_label_style, threshold=threshold)


def score_benchmark(title: str, path: Path, models: Sequence[str], baselines: Sequence[str]) -> Iterator[list[str]]:
    benchmark, dataset = BENCHMARKS[title], datasets.read_set(path)
    protocol = evaluation.choose(dataset)
    entrants = {model: evaluation.model_entrant(protocol, model=model, device="cpu") for model in models}
    entrants |= {baseline: make_baseline_entrant(baseline, benchmark, dataset) for baseline in baselines}
    results = evaluation.evaluate(dataset, entrants, by=[benchmark.by] if benchmark.by else []).results.values()
    title = f"{title} ({len(dataset.pictures)} images)"
    for metric in benchmark.metrics:
        cells = (reporting.format_metric(metric, reporting.get_metrics(result).get(metric)) for result in results)
        yield [f"{title}: {reporting.METRICS[metric][0]}", *cells]
    if benchmark.by:
        metric = evaluation.PROTOCOLS[protocol].slice_metrics[0]
        worst = (min(result.slices[metric][benchmark.by].values()) for result in results)
        yield [f"{title}: worst by {benchmark.by}", *map(reporting.PERCENT.format, worst)]


def load_scenarios(data: Path, wider: Path, yale: Path | None) -> dict[tuple[str, float], list[scenarios.Case]]:
    """BioID has no boxes, so its portraits' are model-labelled, by YuNet."""
    detect = make_detector("yunet_n")
    images = [image.pixels() for image in datasets.read_set(data / "bioid").pictures]
    portraits = [scenarios.Portrait(Image.fromarray(image), boxes.from_xywh(detect(image)[0, :4])) for image in images]
    empty_frames = evaluation.only(datasets.read_set(data / "front"), "slice", ["empty"]).pictures
    composer = scenarios.SceneComposer(portraits, [Image.fromarray(frame.pixels()) for frame in empty_frames])
    pets = datasets.read_set(data / "pets").pictures
    cases = scenarios.make_scenarios(composer, datasets.read_set(wider).pictures, pets=pets, rooms=empty_frames)
    tiny_face_photos = datasets.read_set(data / "wider").pictures
    cases["faces 10-20 px tall", scenarios.TINY] = list(scenarios.load_tiny_face_cases(tiny_face_photos))
    if yale:
        cases["hard side light", scenarios.CAMERA] = list(scenarios.load_side_lit_cases(yale))
    return cases


def open_any_detector(name: str, is_baseline: bool, min_face: float) -> tuple[scenarios.Detect, float]:
    """A detector with a low threshold, and its default one."""
    for_photos, min_score = min_face != scenarios.CAMERA, 0.02 if min_face == scenarios.TINY else 0.2
    if not is_baseline:
        default = dffdm.Detector(name, "cpu", photo=for_photos, min_face=min_face)
        detector = default.with_options(threshold=min_score)
        return lambda image: detector.detect(image).scored_boxes, default.threshold
    detect, threshold = open_baseline(name, for_photos, min_score)

    def detect_corners(image: ImageArray | bytes) -> Array:
        rows = detect(np.ascontiguousarray(pictures.load(image).pixels))
        return np.column_stack([boxes.from_xywh(rows), rows[:, 4]])

    return detect_corners, threshold


def score_scenarios(
    all_cases: dict[tuple[str, float], list[scenarios.Case]], name: str, is_baseline: bool
) -> dict[str, str]:
    """At the default threshold, and at the one that gives the group photos a fixed rate of false positives."""
    cells, fixed_rate_thresholds = {}, {}
    for (title, min_face), cases in all_cases.items():
        detect, threshold = open_any_detector(name, is_baseline, min_face)
        start = time.process_time()
        outcome = scenarios.run_cases(detect, cases)
        milliseconds = 1000 * (time.process_time() - start) / len(cases)
        face_count, mode = len(outcome.face_scores), "camera frames" if min_face == scenarios.CAMERA else "photos"
        label = f"{title} ({face_count} faces in {len(cases)} images), as {mode}"
        if face_count:
            recall, false_count = outcome.compute_recall(threshold), outcome.count_false_positives(threshold)
            cells[label] = f"{recall:.1%} found, {false_count} false; {milliseconds:.3g} ms"
        else:
            cells[label] = f"{outcome.count_false_images(threshold)} with a face"
            cells[f"{label}, at that rate"] = (
                f"{outcome.count_false_images(fixed_rate_thresholds[min_face]) / len(cases):.1%}"
            )
        if title == "group photos":
            false_count = round(FALSE_POSITIVE_RATES[min_face] * len(cases))
            fixed_rate_thresholds[min_face] = threshold = outcome.find_threshold(false_count)
            cells[f"{label}: missed at {false_count} false positives"] = f"{1 - outcome.compute_recall(threshold):.1%}"
        if min_face == scenarios.TINY:
            false_count = TINY_FALSE_POSITIVE_RATE * len(cases)
            recall = outcome.compute_recall(outcome.find_threshold(false_count))
            cells[f"{label}: found at {false_count} false positives"] = f"{recall:.1%}"
    return cells


@click.command(help=__doc__)
@click.argument("data", type=DIRECTORY)
@click.option("--model", "models", multiple=True, default=["front"])
@click.option("--baseline", "baselines", multiple=True, default=DEFAULT_BASELINES, help='"none" leaves them out.')
@click.option("--set", "titles", multiple=True, type=click.Choice([*BENCHMARKS, "scenarios"]))
@click.option("--wider", type=DIRECTORY, help="More of WIDER FACE's validation photos, as distributed.")
@click.option("--fddb", type=DIRECTORY, help="More of FDDB's folds, as distributed.")
@click.option("--yale", type=DIRECTORY, help="The cropped Extended Yale B.")
def main(
    data: Path, models: Sequence[str], baselines: Sequence[str], titles: Sequence[str], **paths: Path | None
) -> None:
    baselines = [baseline for baseline in baselines if baseline != "none"]
    rows = [["", *models, *baselines]]
    for title in titles or [*BENCHMARKS, "scenarios"]:
        if title in BENCHMARKS:
            rows += score_benchmark(title, paths.get(title) or data / title, models, baselines)
        else:
            cases = load_scenarios(data, paths["wider"] or data / "wider", paths["yale"])
            columns = [score_scenarios(cases, name, name in baselines) for name in (*models, *baselines)]
            rows += [[label, *(column[label] for column in columns)] for label in columns[0]]
    click.echo(tables.format_markdown_table(rows))


if __name__ == "__main__":
    main()
