"""Counts the false matches that remain on degraded LFW photos after faces of low `quality` are dropped.

    python benches/score_quality.py MODEL LFW [--photos 3000]

Half of the photos are left clean, and each of the others gets one degradation of random strength. All pairs of photos
are compared, at the recognizer's threshold.
"""

from pathlib import Path

import click
import numpy as np
from PIL import Image, ImageDraw, ImageFilter
from scipy.ndimage import uniform_filter1d
from score_recognition import get_subject

import dffdm
from dffdm._utils import tables
from dffdm.recognizer import MIN_QUALITY

DEGRADATIONS = ("downscaled", "defocused", "motion-blurred", "occluded", "truncated")


def degrade_photo(photo: Image.Image, degradation: str, generator: np.random.Generator) -> Image.Image:
    """`photo` is 250 pixels square, with a face about 130 high in its center."""
    match degradation:
        case "downscaled":
            return photo.resize([int(generator.integers(25, 100))] * 2, Image.Resampling.LANCZOS)
        case "defocused":
            return photo.filter(ImageFilter.GaussianBlur(generator.uniform(1, 6)))
        case "motion-blurred":
            return Image.fromarray(uniform_filter1d(np.asarray(photo), generator.integers(5, 25), axis=1))
        case "occluded":
            corner = generator.integers(60, 150, 2)
            ImageDraw.Draw(photo).ellipse([*corner, *corner + generator.integers(40, 90, 2)], photo.getpixel((125, 90)))
        case "truncated":
            return photo.crop((0, 0, int(generator.integers(120, 160)), 250))
    return photo


@click.command(help=__doc__)
@click.argument("model")
@click.argument("lfw", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--photos", "photo_count", default=3000, help="The size of the random subset.")
def main(model: str, lfw: Path, photo_count: int) -> None:
    recognizer, generator = dffdm.Recognizer(model), np.random.default_rng(0)
    samples = []
    for path in generator.permutation(sorted(lfw.glob("*/*.jpg")))[:photo_count]:
        degradation = generator.choice(DEGRADATIONS) if generator.random() < 0.5 else "clean"
        photo = degrade_photo(Image.open(path).convert("RGB"), degradation, generator)
        if faces := dffdm.detect(photo, details=True):
            face = get_subject(faces)
            samples.append((path.parent.name, recognizer(photo, face), face.quality, face.score, degradation))
    people, embeddings, quality, scores, degradations = map(np.array, zip(*samples, strict=True))

    is_genuine, is_match = people[:, None] == people, embeddings @ embeddings.T >= recognizer.threshold
    selections = {
        "None": np.ones(len(people), bool),
        "A random fifth": generator.random(len(people)) >= 0.2,
        "The worst fifth by score": scores >= np.quantile(scores, 0.2),
        "The worst fifth by quality": quality >= np.quantile(quality, 0.2),
        f"Quality under {MIN_QUALITY}": quality >= MIN_QUALITY,
    }
    rows = [["Dropped", "Faces kept", "Of the clean ones", "False matches", "False non-match rate"]]
    for name, is_kept in selections.items():
        pairs = np.triu(is_kept[:, None] & is_kept, 1)
        false_match_count, miss_rate = is_match[pairs & ~is_genuine].sum(), 1 - is_match[pairs & is_genuine].mean()
        clean_fraction = is_kept[degradations == "clean"].mean()
        rows.append([name, str(is_kept.sum()), f"{clean_fraction:.1%}", str(false_match_count), f"{miss_rate:.1%}"])
    click.echo(tables.format_markdown_table(rows))


if __name__ == "__main__":
    main()
