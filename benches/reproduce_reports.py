"""Trains and scores each row of the HOG report's table and the SIFT report's results, and prints both results.

    python benches/reproduce_reports.py COURSE

COURSE holds caltech_faces, train_non_face_scenes and test_scenes.
"""

import tempfile
from pathlib import Path

import click

from dffdm import datasets, evaluation
from dffdm._detection.sliding_window.features import Hog, Sift
from dffdm._utils import tables
from dffdm.training.cache import Cache
from dffdm.training.sliding_window import training_set
from dffdm.training.sliding_window.pyramid import PyramidRecipe, train_pyramid

# Published AP without and with mining. Where the report's prose differs from its table, it comes second.
HOG_REPORT = {
    Hog(6): ("87.8", "88.9"),
    Hog(4): ("91.3", "81.5 or 91.5"),
    Hog(3): ("93.1", "92.6 or 92.1"),
    Hog(6, dalal_triggs=True): ("79.2", "84.7"),
    Hog(4, dalal_triggs=True): ("86.8", "87.1"),
    Hog(3, dalal_triggs=True): ("89.3", "89.5"),
}
# The report's "start scale" is taken to number the levels of a pyramid whose first has windows of 36 pixels.
SIFT_SCANS = ({"step": 4, "scale_step": 1.5, "start": 3}, {"step": 1, "scale_step": 1.1, "start": 1})
SIFT_REPORT = {"linear": ("45.7", "69.3"), "RBF": ("46.6", "83.7")}


def compute_average_precision(scenes, model, **settings):
    entrant = evaluation.model_entrant("course", model=model, **settings)
    return f"{100 * evaluation.evaluate(scenes, {'': entrant}).results[''].score.metrics['ap']:.1f}"


def generate_hog_rows(dataset, scenes, cache):
    yield ["HOG", "Cell", "Mined", "Published AP", "Ours"]
    for features, published in HOG_REPORT.items():
        models = train_pyramid(
            dataset, PyramidRecipe(features, mining_rounds=1, negative_count=20_000, jitter=False), cache
        )
        for mined, model, published_ap in zip(("no", "yes"), models, published, strict=True):
            name = "Dalal-Triggs" if features.dalal_triggs else "UoCTTI"
            yield [name, str(features.cell_size), mined, published_ap, compute_average_precision(scenes, model)]
        cache.clear()


def generate_sift_rows(dataset, scenes, cache):
    yield ["SIFT's SVM", "Step", "Scale", "Start scale", "Published AP", "Ours"]
    for kernel, published in SIFT_REPORT.items():
        *_, model = train_pyramid(dataset, PyramidRecipe(Sift(), kernel=kernel.lower()), cache)
        for scan, published_ap in zip(SIFT_SCANS, published, strict=True):
            step, scale_step, start = scan.values()
            min_size = 36 * scale_step ** (start - 1)
            actual = compute_average_precision(
                scenes, model, min_face_pixels=min_size, step=step, scale_step=scale_step
            )
            yield [kernel, *map(str, scan.values()), published_ap, actual]
        yield [kernel, "4", "1.1", "from 24 px", "", compute_average_precision(scenes, model)]


@click.command(help=__doc__)
@click.argument("course", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(course):
    if not (directories := training_set.find_course_directories(course)):
        raise click.UsageError(f"{course} lacks caltech_faces or train_non_face_scenes")
    dataset, scenes = training_set.TrainingSet.from_directories(*directories), datasets.read_set(course)
    with tempfile.TemporaryDirectory() as directory:
        for rows in (generate_hog_rows, generate_sift_rows):
            click.echo(tables.format_markdown_table(list(rows(dataset, scenes, Cache(Path(directory))))) + "\n")


if __name__ == "__main__":
    main()
