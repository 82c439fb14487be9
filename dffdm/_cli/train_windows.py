"""`dffdm train alexnet`, `hog` and `sift`."""

from pathlib import Path
from typing import Any

import click

from dffdm import modelfile
from dffdm._cli import options
from dffdm._cli.options import Command
from dffdm._utils import extras
from dffdm._utils.outputs import check_output, create_output
from dffdm._utils.parallel import get_cpu_count
from dffdm.errors import DataError

EXISTING_PATH = click.Path(exists=True, path_type=Path)
POSITIVE_NUMBER = options.NumberRange(0, 1e6, min_open=True)
PYRAMID_HELP = """

DATA is a directory of crops with a small margin around the object, and BACKGROUNDS a directory of images without it.
Or DATA alone is a labelled dataset. The linear template is drawn to a PNG beside the model.
"""


def _add_common_options(command: Command) -> Command:
    for add_option in (
        options.data_options,
        click.option("--seed", type=click.IntRange(0), default=0, help="The same seed gives the same model."),
        click.option(
            "--cache",
            "cache_directory",
            type=options.OutputPath(file_okay=False),
            show_default="beside the model",
            help="The directory of cached features.",
        ),
        options.overwrite_option,
        click.option(
            "--out",
            "-o",
            type=options.OutputPath(dir_okay=False),
            default=f"my-{command.__name__}.safetensors",
            help="The model file to write.",
        ),
        click.argument("data", type=EXISTING_PATH),
    ):
        command = add_option(command)
    return command


def _add_pyramid_options(command: Command) -> Command:
    for add_option in (
        click.option("--jitter/--no-jitter", default=True, help="Add rotated, shifted and blurred positives."),
        click.option("--mirror/--no-mirror", default=True, help="Add mirrored samples."),
        click.option(
            "--negatives", "negative_count", type=click.IntRange(10, 50_000), default=10_000, help="Random negatives."
        ),
        click.option(
            "--rounds", "mining_rounds", type=click.IntRange(0, 20), default=2, help="Hard-negative mining rounds."
        ),
        click.option("--cost", "c", type=POSITIVE_NUMBER, show_default="0.02 for HOG, 2 for SIFT", help="The SVM's C."),
        click.argument("backgrounds", type=EXISTING_PATH, required=False),
    ):
        command = add_option(command)
    return _add_common_options(command)


@click.command()
@click.option(
    "--trunk",
    "backbone_source",
    default="alexnet",
    metavar="FILE",
    help="The backbone: a model's name, a file from `train trunk`, an ONNX AlexNet, or an npz of conv1_w ... conv5_b.",
)
@click.option("--channels", type=click.IntRange(0), default=32, help="Project conv5 to this many by PCA; 0 keeps all.")
@click.option(
    "--frames", type=click.IntRange(200), show_default="30 a face, from 1,500 to 16,000", help="Frames to render."
)
@click.option("--edge-windows/--no-edge-windows", default=True, help="Add 22 thin templates to the paper's 56.")
@click.option("--t-p", type=POSITIVE_NUMBER, default=3.0, help="The maximum size error of a positive, in cells.")
@click.option(
    "--t-n", type=POSITIVE_NUMBER, default=6.0, help="The minimum size error, on both axes, of a negative face."
)
@click.option(
    "--background",
    "max_negative_iou",
    type=options.NumberRange(0, 1),
    default=0.3,
    help="Any window under this IoU is a negative.",
)
@click.option("--cost", "c", type=POSITIVE_NUMBER, default=1.5, help="The SVM's C, times the number of features.")
@click.option("--cycles", "mining_rounds", type=click.IntRange(0, 10), default=2, help="Hard-negative mining rounds.")
@click.option(
    "--least-positives", "min_positives", type=click.IntRange(1), default=20, help="Drop templates with fewer."
)
@click.option("--device", default="auto", help="Where the backbone runs: auto, cpu, opencl or opencl:N.")
@click.option("--threads", type=click.IntRange(1, 1024), default=get_cpu_count, show_default="all cores")
@_add_common_options
def alexnet(
    data: Path,
    backbone_source: str,
    channels: int,
    frames: int | None,
    edge_windows: bool,
    device: str,
    threads: int,
    out: Path,
    overwrite: bool,
    cache_directory: Path | None,
    seed: int,
    classes: tuple[str, ...],
    images: Path | None,
    **svm_options: Any,
) -> None:
    """Fit SVM templates to the features of an AlexNet backbone.

    DATA is a labelled dataset, from which front-camera frames are rendered. The same command resumes a stopped run.
    """
    from dffdm import datasets

    _prepare_output(out, overwrite)
    trainer = extras.import_optional("dffdm.training.sliding_window.templates", "svm")
    backbone = trainer.backbones.load_backbone(backbone_source)
    cache = trainer.Cache(cache_directory) if cache_directory else trainer.Cache.for_model(out)
    recipe = trainer.TemplateRecipe(trainer.SvmRecipe(**svm_options), frames, channels, edge_windows, seed)
    model = trainer.train_templates(datasets.read(data, classes, images), backbone, recipe, cache, device, threads)
    modelfile.save(model, out, overwrite)
    if cache_directory is None:
        cache.clear()
    f1 = 100 * model.training["holdout"]["f1"]
    click.echo(f"Wrote {out}: {len(model.settings['templates'])} templates, max F1 {f1:.1f} on held-out frames")


@click.command(help="Train a linear SVM on HOG features." + PYRAMID_HELP)
@click.option("--cell", type=click.Choice([3, 4, 6]), default=3, help="The cell size in pixels; the window's is 36.")
@click.option("--variant", type=click.Choice(["uoctti", "dalal-triggs"]), default="uoctti", help="31 or 36 features.")
@_add_pyramid_options
def hog(cell: int, variant: str, **arguments: Any) -> None:
    from dffdm._detection.sliding_window.features import Hog

    _train_pyramid(extractor=Hog(cell, variant == "dalal-triggs"), **arguments)


@click.command(help="Train a linear or an RBF SVM on dense SIFT features." + PYRAMID_HELP)
@click.option("--kernel", type=click.Choice(["rbf", "linear"]), default="rbf", help="rbf has a linear prefilter.")
@click.option("--gamma", type=options.NumberRange(0, 1000, min_open=True), default=6.0, help="The RBF kernel's gamma.")
@_add_pyramid_options
def sift(**arguments: Any) -> None:
    from dffdm._detection.sliding_window.features import Sift

    _train_pyramid(extractor=Sift(), **arguments)


def _prepare_output(path: Path, overwrite: bool) -> None:
    check_output(path, overwrite=overwrite)
    path.parent.mkdir(parents=True, exist_ok=True)  # fail before the training, not after it


def _train_pyramid(
    data: Path,
    backgrounds: Path | None,
    out: Path,
    overwrite: bool,
    cache_directory: Path | None,
    classes: tuple[str, ...],
    images: Path | None,
    **recipe: Any,
) -> None:
    from dffdm import datasets

    template_path = out.with_name(f"{out.name}.png")
    for path in out, template_path:
        _prepare_output(path, overwrite)
    trainer = extras.import_optional("dffdm.training.sliding_window.pyramid", "svm")
    from dffdm.training.sliding_window.training_set import TrainingSet, find_course_directories
    from dffdm.training.sliding_window.visualization import draw_template

    if directories := (data, backgrounds) if backgrounds else find_course_directories(data):
        dataset = TrainingSet.from_directories(*directories)
    else:
        try:
            dataset = TrainingSet.from_annotations(datasets.read(data, classes, images))
        except DataError as error:
            raise DataError(f"{error}. If it is a directory of crops, pass BACKGROUNDS after it") from None
    cache = trainer.Cache(cache_directory or out.with_name("dffdm-cache"))
    *_, model = trainer.train_pyramid(dataset, trainer.PyramidRecipe(**recipe), cache)
    modelfile.save(model, out, overwrite)
    with create_output(template_path, overwrite=overwrite, sources=[out]) as temporary_path:
        draw_template(model).save(temporary_path)
    click.echo(f"Wrote {out} and {template_path}")
