"""`dffdm train front`, `ssd`, `details` and `trunk`."""

from pathlib import Path
from typing import Any

import click

from dffdm._cli import options
from dffdm._utils import extras
from dffdm._utils.outputs import check_output
from dffdm._utils.parallel import get_cpu_count


def _make_command(name: str, summary: str) -> click.Command:
    count, default = click.IntRange(1), "the recipe's"

    @click.command(name, help=f"{summary}\n\nDATA is a labelled dataset. If it is stopped, the same command resumes.")
    @click.argument("data", type=click.Path(exists=True, path_type=Path))
    @click.option(
        "--out",
        "-o",
        "output",
        type=options.OutputPath(dir_okay=False),
        default=f"my-{name}.safetensors",
        help="The model file to write.",
    )
    @options.overwrite_option
    @click.option("--from", "initial_model", metavar="MODEL", help="Fine-tune this model, by name or path.")
    @click.option("--steps", type=count, help="Steps in each stage.", show_default=default)
    @click.option(
        "--batch", "batch_size", type=click.IntRange(2, 4096), help="Samples in each step.", show_default=default
    )
    @click.option(
        "--rate",
        "learning_rate",
        type=options.NumberRange(0, 1, min_open=True),
        help="Peak learning rate.",
        show_default=default,
    )
    @click.option(
        "--validation",
        "validation_fraction",
        type=options.NumberRange(0, 0.5),
        default=0.05,
        help="The fraction held out.",
    )
    @click.option("--seed", type=click.IntRange(0), default=0, help="The same seed gives the same model.")
    @click.option("--device", type=click.Choice(["auto", "cpu", "cuda"]), default="auto", help="Where to train.")
    @click.option("--threads", type=count, default=get_cpu_count, show_default="all cores", help="CPU threads.")
    @options.data_options
    def command(data: Path, output: Path, classes: tuple[str, ...], images: Path | None, **arguments: Any) -> None:
        from dffdm import datasets

        check_output(output, overwrite=arguments["overwrite"])
        annotations = datasets.read(data, classes, images)
        recipes = extras.import_optional("dffdm.training.networks.recipes", "train")
        getattr(recipes, f"train_{name}")(recipes.Job(annotations, output, **arguments))
        click.echo(f"Wrote {output}")

    return command


front = _make_command("front", "Train the default cascade: a proposal network, then its refinement networks.")
front.params += [
    click.Option(
        ["--only", "networks"], multiple=True, metavar="NETWORK", help="With --from, train only this network."
    ),
    click.Option(["--teacher"], metavar="MODEL", help="Distill this model's last refinement network."),
]
ssd = _make_command("ssd", "Train MobileNet with SSD default boxes.")
details = _make_command("details", "Train the networks that estimate points, pose, blendshapes, irises and gaze.")
details.params.append(
    click.Option(
        ["--only", "networks"],
        multiple=True,
        type=click.Choice(["landmarks", "blendshapes", "eyes"]),
        help="With --from, train only this network. `landmarks` includes `blendshapes`, which reads its features.",
    )
)
trunk = _make_command("trunk", "Train the AlexNet backbone that `train alexnet` fits its SVMs to.")
