"""Plots the validation losses in MODEL's training record against the number of samples trained on.

A curve that still falls at its end calls for more steps, and a flat one for a larger network or more data.
"""

from pathlib import Path

import click
from matplotlib.figure import Figure

from dffdm import modelfile
from dffdm._utils.outputs import create_output


@click.command(help=__doc__)
@click.argument("model")
@click.argument("output", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--overwrite", is_flag=True)
def main(model: str, output: Path, overwrite: bool) -> None:
    record = modelfile.load(model).training
    histories = {
        name: stage["validation"] for name, stage in record.items() if isinstance(stage, dict) and "validation" in stage
    }
    if not histories:
        raise click.ClickException(f"{model} has no record of validation losses")
    figure = Figure((5 * len(histories), 3.5), layout="constrained")
    for axes, (name, history) in zip(
        figure.subplots(1, len(histories), squeeze=False)[0], histories.items(), strict=True
    ):
        for loss in sorted(history[0].keys() - {"samples"}):
            axes.plot(
                [point["samples"] / 1e6 for point in history], [point[loss] for point in history], "o-", label=loss
            )
        axes.set(title=name, xlabel="million samples", ylabel="validation loss", yscale="log")
        axes.legend()
    with create_output(output, overwrite=overwrite) as temporary:
        figure.savefig(temporary)


if __name__ == "__main__":
    main()
