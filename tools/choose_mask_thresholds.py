"""Chooses a cascade's operating point for anonymization on the corpus's validation split, and stores it in OUTPUT.

CORPUS is the directory that tools/build_corpus.py wrote. Recall only rises as a threshold falls, so each threshold is
the lowest at which the fraction of face-free frames with a detection stays within its budget.
"""

import sys
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice
from pathlib import Path
from random import Random

import click
import numpy as np
from render_front_camera import Frame, render_empty_frames

import dffdm
from dffdm import datasets, modelfile
from dffdm._anonymization.search import FaceSearch
from dffdm._utils.outputs import check_output

sys.path.insert(0, str(Path(__file__).parents[1] / "benches"))
from hiding import compute_mask, find_masked_faces

WEAK_RATE_FACTOR = 2.5  # the budget of `weak_mask_threshold`, over that of `mask_threshold`
MIN_THRESHOLD = 0.02
FRAME_COUNT, OBJECT_FRAME_COUNT = 600, 400  # the rest show the bodies and backgrounds beside faces
MAX_PHOTOS, MIN_FACE_HEIGHT = 100, 20


def choose_thresholds(model: modelfile.Model, face_free: Iterable[Frame], false_rate: float) -> dict[str, float]:
    max_threshold = model.settings["threshold"]  # what is reported is always masked
    bounds = {"mask_threshold": max_threshold, "weak_mask_threshold": MIN_THRESHOLD}
    search = FaceSearch(replace(model, settings=model.settings | bounds), None, None, device="cpu")
    scores = []
    for frame in face_free:
        strong, weak = search.detect_faces(dffdm.pictures.load(frame.pixels))
        scores.append(max_threshold if strong else weak.scores.max(initial=MIN_THRESHOLD))
    click.echo(f"{len(scores)} face-free frames; {np.mean(np.equal(scores, max_threshold)):.0%} are always masked")
    rates = {"mask_threshold": false_rate, "weak_mask_threshold": min(WEAK_RATE_FACTOR * false_rate, 1)}
    return {name: round(float(np.quantile(scores, 1 - rate)), 3) for name, rate in rates.items()}


def measure_recall(model: modelfile.Model, photos: list[datasets.LabelledPicture]) -> float:
    hider, is_masked = dffdm.Hider(model, device="cpu"), []
    for photo in photos:
        faces = photo.faces[photo.faces[:, 3] - photo.faces[:, 1] >= MIN_FACE_HEIGHT]
        is_masked += find_masked_faces(compute_mask(hider.find(photo.file), photo.width, photo.height), faces)
    return float(np.mean(is_masked))


@click.command(help=__doc__)
@click.argument("corpus", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("model_name", metavar="MODEL")
@click.argument("output", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--false-rate", type=click.FloatRange(0, 1), default=0.25, help="Of face-free frames with a mask.")
@click.option("--overwrite", is_flag=True)
def main(corpus: Path, model_name: str, output: Path, false_rate: float, overwrite: bool) -> None:
    check_output(output, overwrite=overwrite)
    images = datasets.read(corpus / "validation.jsonl")
    Random(0).shuffle(images)
    photos = [image for image in images if image.labels["source"] == "wider"]
    objects = [image.file for image in images if not len(image.boxes) and image.labels["source"] in ("coco", "voc")]
    frames = render_empty_frames(np.random.default_rng(0), photos, objects, OBJECT_FRAME_COUNT)
    model = modelfile.load(model_name)
    thresholds = choose_thresholds(model, islice(frames, FRAME_COUNT), false_rate)
    model = replace(model, settings=model.settings | thresholds)
    modelfile.save(model, output, overwrite)
    recall = measure_recall(model, photos[:MAX_PHOTOS])
    click.echo(f"{thresholds}: {recall:.1%} of WIDER faces from {MIN_FACE_HEIGHT} px are masked")


if __name__ == "__main__":
    main()
