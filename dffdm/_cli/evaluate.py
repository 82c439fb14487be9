"""`dffdm eval`."""

import json
from pathlib import Path
from typing import Any

import click

from dffdm import datasets, evaluation
from dffdm._cli.options import (
    NumberRange,
    OutputPath,
    convert_usage_errors,
    data_options,
    detector_options,
    overwrite_option,
)
from dffdm._utils import extras
from dffdm._utils.filenames import decode_filename
from dffdm._utils.outputs import check_output
from dffdm.evaluation import _reporting

PLOT_SUFFIXES = (".png", ".svg", ".pdf")


@click.command("eval")
@click.argument("data", type=click.Path(path_type=Path))
@detector_options(several_models=True)
@click.option("--min-face-px", type=NumberRange(4), help="The smallest face in pixels, instead of --min-face.")
@click.option("--protocol", type=click.Choice(list(evaluation.PROTOCOLS)), show_default="inferred from DATA")
@click.option("--by", multiple=True, metavar="COLUMN[,COLUMN]", help="Also report each slice by a label.")
@click.option("--only", multiple=True, metavar="COLUMN=VALUE[,VALUE]", help="Keep only the images with such a label.")
@click.option(
    "--split", type=click.Choice(["train", "val", "test", "all"]), show_default="val", help="Of a YOLO dataset."
)
@data_options
@click.option("--plot", type=OutputPath(dir_okay=False), help="Save the curves as PNG, SVG or PDF.")
@overwrite_option
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object instead of the table.")
def evaluate(
    data: Path,
    settings: dict[str, Any],
    min_face_px: float | None,
    protocol: str | None,
    by: tuple[str, ...],
    only: tuple[str, ...],
    split: str | None,
    classes: tuple[str, ...],
    images: Path | None,
    plot: Path | None,
    overwrite: bool,
    as_json: bool,
) -> None:
    """Score models on a dataset.

    DATA is a label file or its directory: JSON lines, CSV, COCO, Pascal VOC, YOLO, iBUG, WIDER FACE, FDDB or CMU+MIT.
    If it has points, poses or eyes, those are scored; --protocol ap scores its boxes.
    Photo datasets are searched down to a --min-face of 0.03, and CMU+MIT down to 24 pixels.
    """
    if min_face_px and settings["min_face"]:
        raise click.UsageError("give --min-face or --min-face-px, not both")
    dataset = datasets.read_set(data, classes, images, split)
    protocol = evaluation.choose(dataset, protocol)
    if plot:
        _check_plot(plot, protocol, dataset)
        check_output(plot, overwrite=overwrite)
    for condition in only:
        column, equals, values = decode_filename(condition).partition("=")
        if not equals:
            raise click.UsageError(f"--only takes COLUMN=VALUE[,VALUE], not {condition!r}")
        dataset = evaluation.only(dataset, column, [value.strip() for value in values.split(",")])
    if not by and any(name.lower() == "slice" for image in dataset.pictures for name in image.labels):
        by = ("slice",)

    with convert_usage_errors():
        entrants = {
            model: evaluation.model_entrant(protocol, min_face_px, **settings | {"model": model, "threads": 1})
            for model in settings["model"]
        }
    report = evaluation.evaluate(dataset, entrants, protocol, by, workers=settings["threads"])
    if as_json:
        click.echo(json.dumps(evaluation.as_dict(report), allow_nan=False))
    else:
        click.echo("\n".join([*_reporting.format_heading(report), "", evaluation.table(report)]))
    if plot:
        evaluation.plot(report, plot, overwrite=overwrite)


def _check_plot(plot: Path, protocol: str, dataset: datasets.LabelledSet) -> None:
    if plot.suffix.lower() not in PLOT_SUFFIXES:
        raise click.UsageError(f"--plot takes a file that ends in {', '.join(PLOT_SUFFIXES)}")
    if not evaluation.PROTOCOLS[protocol].sweeps_threshold:
        raise click.UsageError(f"the {protocol} protocol has no curves to plot")
    if plot.exists() and any(plot.samefile(image.file) for image in dataset.pictures):
        raise click.UsageError(f"{plot} is one of the dataset's images; choose another name for the plot")
    extras.import_optional("matplotlib", "eval")
