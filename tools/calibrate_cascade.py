"""Fits a cascade's calibrations, one network at a time, on the corpus's validation split.

CORPUS is the directory that tools/build_corpus.py wrote. Each model that --compare names is scored on the same images.
"""

import sys
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path

import click
import numpy as np
from PIL import Image
from render_front_camera import render_frames
from sklearn.linear_model import LogisticRegression

import dffdm
from dffdm import datasets, evaluation, modelfile
from dffdm._detection.cascade.pyramid import compute_min_size
from dffdm._detection.cascade.reference import compute_calibration_features
from dffdm._detection.cascade.settings import Calibration
from dffdm._geometry import boxes
from dffdm._utils.outputs import check_output

sys.path.insert(0, str(Path(__file__).parents[1] / "benches"))
import scenarios
from scenarios import CAMERA, PHOTO, Case

type Scenarios = dict[tuple[str, float], list[Case]]
FRAMES = "front-camera frames", CAMERA
IDENTITY = asdict(Calibration(network_weight=1, previous_weight=0, size_weight=0, resolution_weight=0, bias=0))
MAX_FACE_FREE_IMAGES, MAX_PORTRAITS = 600, 100
WEIGHTS = {
    FRAMES: 1.5,
    ("group photos", PHOTO): 0.125,
}  # the latter has most of the candidates, and is not the main use
PREVIOUS, SIZE = 1, 2  # indices of features
THRESHOLD = 0.3  # for probabilities, this makes a miss over twice as costly as a false positive
SIZE_RATIO_BINS = 1.33, 1.7, 2.2, 3, 3.99
NETWORK_KEYS = "graph", "levels", "input_size", "context", "box_weight"
GATES = (  # of each stage; wider ones find more and take longer
    {"min_score": 0.005, "accept_score": 0.99, "box_ramp": 0.01},
    {"min_score": 0.03, "accept_score": 0.9, "box_ramp": 0.1},
)


def load_scenarios(corpus: Path) -> Scenarios:
    images = datasets.read(corpus / "validation.jsonl")
    wider = [image for image in images if image.labels["source"] == "wider"]
    face_free = [image for image in images if not len(image.boxes)]
    pets = [image for image in face_free if image.labels["source"] in ("asirra", "oxford_pets")]
    objects = [image for image in face_free if image.labels["source"] in ("coco", "voc")][:MAX_FACE_FREE_IMAGES]
    single_faces = [image for image in images if len(image.faces) == len(image.boxes) == 1]
    large = [image for image in single_faces if image.labels["source"] == "voc" and np.ptp(image.faces[0, 1::2]) > 80]
    portraits = [scenarios.Portrait(Image.fromarray(image.pixels()), image.faces[0]) for image in large[:MAX_PORTRAITS]]
    composer = scenarios.SceneComposer(portraits, [Image.fromarray(image.pixels()) for image in objects])
    backgrounds = [image.file for image in objects + pets[::3]]
    frames = [frame for split in ("dev", "other") for frame in render_frames(wider, backgrounds, split)]
    cases = [Case(frame.pixels, scenarios.NO_BOXES if frame.box is None else frame.box[None]) for frame in frames]
    empty_frames = [case for case in cases if not len(case.expected)]
    return {FRAMES: cases, ("empty frames", PHOTO): empty_frames} | scenarios.make_scenarios(
        composer, wider, pets=pets[:MAX_FACE_FREE_IMAGES], objects=objects
    )


def collect_examples(model: modelfile.Model, all_cases: Scenarios) -> Iterator[tuple[np.ndarray, bool, float]]:
    """The features, label and weight of each candidate that the last network scores. Its calibration is IDENTITY."""
    stages = model.settings["refinement_stages"]
    parts = [
        replace(model, settings=model.settings | {"refinement_stages": part}) for part in (stages[:-1], stages[-1:])
    ]
    for scenario, cases in all_cases.items():
        pipelines: list = [dffdm.Detector(part, "cpu", min_face=scenario[1]).pipeline for part in parts]
        for case in cases:
            pixels, width, height = dffdm.pictures.load(case.image)
            first, last = (each.compiled.get_cascade(each.plan_options, width, height) for each in pipelines)
            before = first.refine(pixels, first.propose(pixels))
            after = last.refine(pixels, before)
            sizes, min_size = (
                boxes.to_xywh(before["unclipped_boxes"])[:, 2:].max(1),
                compute_min_size(scenario[1], width, height),
            )
            is_match, is_false = scenarios.match_boxes(boxes.clip_boxes(after["unclipped_boxes"], width, height), case)
            is_scored = after["scores"] != before["scores"] if stages else True
            for index in np.flatnonzero((is_match.any(1) | is_false) & is_scored):
                previous = before["scores"][index] if stages else 0.5
                features = compute_calibration_features(after["scores"][index], previous, sizes[index], min_size)
                yield features[:-1], not is_false[index], WEIGHTS.get(scenario, 1)


def balance_sizes(features: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Weights that give each size the same share of faces, so that `min_score` rejects equally few at every size."""
    bins = np.digitize(np.exp(features[:, SIZE]), SIZE_RATIO_BINS)
    faces, negatives = (np.bincount(bins, weights * (labels == label)) + 1 for label in (True, False))
    ratios = np.sqrt(faces / negatives * negatives.sum() / faces.sum())[bins]
    return weights * np.where(labels, 1 / ratios, ratios)


def fit_calibration(model: modelfile.Model, all_cases: Scenarios) -> dict[str, float]:
    """Only the proposals' scores depend on the size ratio, so that more of the small ones are refined."""
    features, labels, weights = map(np.array, zip(*collect_examples(model, all_cases), strict=True))
    stage_count = len(model.settings["refinement_stages"])
    inherited_size_weight = model.settings["calibration"]["size_weight"] if stage_count == 1 else 0
    if stage_count:
        features[:, PREVIOUS] -= inherited_size_weight * features[:, SIZE]
        features[:, SIZE] = 0
    else:
        weights = balance_sizes(features, labels, weights)
    regression = LogisticRegression().fit(features, labels, weights)
    coefficients = np.r_[regression.coef_[0], regression.intercept_]
    coefficients[SIZE] -= coefficients[PREVIOUS] * inherited_size_weight
    calibration = Calibration(*coefficients.round(3).tolist())
    if stage_count:
        calibration = replace(calibration, max_score=GATES[0]["accept_score"])
    click.echo(f"{len(labels)} candidates: {calibration}")
    return asdict(calibration)


def calibrate_model(model: modelfile.Model, all_cases: Scenarios) -> modelfile.Model:
    stages = model.settings["refinement_stages"]
    model = replace(model, settings=model.settings | {"calibration": IDENTITY, "refinement_stages": []})
    model.settings.pop("photo_threshold", None)
    model.settings["calibration"] = fit_calibration(model, all_cases)
    for stage, gate in zip(stages, GATES, strict=False):
        stage = {key: stage[key] for key in NETWORK_KEYS} | gate | {"calibration": IDENTITY}
        model.settings["refinement_stages"].append(stage)
        stage["calibration"] = fit_calibration(model, all_cases)
    model.settings["threshold"] = THRESHOLD
    return model


def run_scenarios(model: modelfile.Model, all_cases: Scenarios) -> dict[tuple[str, float], scenarios.Outcome]:
    detector = dffdm.Detector(model, "cpu", threshold=0.1)
    outcomes = {}
    for (title, min_face), cases in all_cases.items():
        detect = detector.with_options(min_face=min_face).detect
        outcomes[title, min_face] = scenarios.run_cases(lambda image, detect=detect: detect(image).scored_boxes, cases)
    return outcomes


def print_report(model: modelfile.Model, all_cases: Scenarios) -> None:
    detector = dffdm.Detector(model, "cpu", threshold=0.1)
    results = [detector.detect(case.image) for case in all_cases[FRAMES]]
    best = np.array([faces.scored_boxes[0] if faces else [0, 0, 1, 1, -np.inf] for faces in results])
    truth = np.array([case.expected[0] if len(case.expected) else np.zeros(4) for case in all_cases[FRAMES]])
    click.echo(f"max F1 {evaluation.front_camera(best, truth).f1:.2%}")
    for (title, min_face), outcome in run_scenarios(model, all_cases).items():
        threshold = dffdm.Detector(model, "cpu", photo=min_face == PHOTO).threshold
        missed, false_count = np.sum(outcome.face_scores < threshold), outcome.count_false_positives(threshold)
        click.echo(
            f"  {title}, min_face {min_face}: {missed} of {len(outcome.face_scores)} missed, {false_count} false"
        )


@click.command(help=__doc__)
@click.argument("corpus", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("model_name", metavar="MODEL")
@click.argument("output", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--compare", "other_models", multiple=True, metavar="MODEL")
@click.option("--overwrite", is_flag=True)
def main(corpus: Path, model_name: str, output: Path, other_models: tuple[str, ...], overwrite: bool) -> None:
    check_output(output, overwrite=overwrite)
    all_cases = load_scenarios(corpus)
    model = calibrate_model(modelfile.load(model_name), all_cases)
    modelfile.save(model, output, overwrite)
    for name in (output, *other_models):
        click.echo(name)
        print_report(modelfile.load(name), all_cases)


if __name__ == "__main__":
    main()
