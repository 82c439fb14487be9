"""Scores a recognition model on LFW's whole photos, aligned by our landmarks and by SCRFD's.

    python benches/score_recognition.py MODEL.onnx LFW pairs.txt [--mirror]

Each fold's threshold is the best on the other folds. The face nearest a photo's middle is its subject, and a pair with
a photo in which no face is found counts as an error.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import click
import numpy as np
from baselines import make_detector
from tqdm import tqdm

import dffdm
from dffdm._geometry import boxes
from dffdm._image import loading as pictures
from dffdm._utils import tables
from dffdm._utils.arrays import Array, ImageArray


def read_pairs(file: Path) -> tuple[list[tuple[str, str]], Array, int]:
    """Each pair's photos, whether they show one person, and the number of folds."""
    (folds, _), *lines = (line.split() for line in file.read_text().splitlines())
    sides = [(line[:2], line[::2] if len(line) == 3 else line[2:]) for line in lines]
    pairs = [tuple(f"{name}/{name}_{int(number):04}.jpg" for name, number in pair) for pair in sides]
    return pairs, np.array([len(line) == 3 for line in lines]), int(folds)


def detect_with_baseline(find: Callable[[ImageArray], Array], pixels: ImageArray) -> dffdm.Faces:
    rows = find(pixels)
    fields = {
        "unclipped_boxes": boxes.from_xywh(rows),
        "scores": rows[:, 4],
        "landmarks": rows[:, 5:].reshape(-1, 5, 2),
    }
    return dffdm.Faces(fields, pixels.shape[1], pixels.shape[0])


def get_subject(faces: dffdm.Faces) -> dffdm.Face:
    centers = faces.boxes.reshape(-1, 2, 2).mean(1)
    return faces[np.linalg.norm(centers - (faces.width / 2, faces.height / 2), axis=1).argmin()]


def compute_fold_accuracies(similarity: Array, same: Array, folds: int) -> Array:
    """A similarity of NaN is wrong at every threshold."""
    thresholds = np.linspace(-1, 1, 2001)[:, None]
    right = np.where(same, similarity >= thresholds, similarity < thresholds).reshape(len(thresholds), folds, -1)
    on_others = right.sum((1, 2))[:, None] - right.sum(2)
    best = [int(np.median(np.flatnonzero(counts == counts.max()))) for counts in on_others.T]
    return right[best, range(folds)].mean(1)


@click.command(help=__doc__)
@click.argument("model", type=click.Path(exists=True, dir_okay=False))
@click.argument("lfw", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("pairs_file", metavar="PAIRS", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--mirror", is_flag=True, help="Add each face's mirror image.")
def main(model: str, lfw: Path, pairs_file: Path, mirror: bool) -> None:
    finders = {
        "dffdm.detect": dffdm.detect,
        "with details": partial(dffdm.detect, details=True),
        "SCRFD-500M": partial(detect_with_baseline, make_detector("scrfd_500m")),
    }
    recognizer, (pairs, same, folds) = dffdm.Recognizer(model, mirror=mirror), read_pairs(pairs_file)
    photos = sorted({photo for pair in pairs for photo in pair})
    vectors: dict[str, dict[str, Array]] = {name: {} for name in finders}
    for photo in tqdm(photos, disable=None):
        pixels = pictures.load(lfw / photo).pixels
        for name, find in finders.items():
            if faces := find(pixels):
                vectors[name][photo] = recognizer(pixels, get_subject(faces))

    rows = [["Landmarks", "Accuracy", "Standard error", f"Photos without a face, of {len(photos)}"]]
    for name, found in vectors.items():
        similarity = np.array([found[a] @ found[b] if a in found and b in found else np.nan for a, b in pairs])
        percents = 100 * compute_fold_accuracies(similarity, same, folds)
        error = percents.std(ddof=1) / folds**0.5
        rows.append([name, f"{percents.mean():.2f}", f"{error:.2f}", str(len(photos) - len(found))])
    click.echo(tables.format_markdown_table(rows))


if __name__ == "__main__":
    main()
