"""`dffdm bench`."""

import sys
from pathlib import Path

import click

from dffdm._benchmark import display, rows
from dffdm._cli.options import overwrite_option
from dffdm._utils import extras
from dffdm._utils.outputs import check_output
from dffdm.errors import DeviceError


@click.command()
@click.argument("saved", nargs=-1, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--model", "-m", "models", multiple=True, show_default="all shipped models", help="May be repeated.")
@click.option(
    "--device", "devices", multiple=True, show_default="all", help="cpu, opencl or opencl:N. May be repeated."
)
@click.option("--threads", type=click.IntRange(1, 1024), default=1, help="CPU threads.")
@click.option("--seconds", type=click.FloatRange(0, 600), default=0.5, help="How long to time each row.")
@click.option("--name", show_default="the CPU's name", help="The label for this machine.")
@click.option("--json", "as_json", is_flag=True, help="Print the rows as JSON, to merge with others later.")
@click.option("--markdown", is_flag=True, help="Print the table as Markdown.")
@click.option("--chart", type=click.Path(dir_okay=False, path_type=Path), help="Also draw a chart: .png, .svg or .pdf.")
@overwrite_option
def bench(
    saved: tuple[Path, ...],
    models: tuple[str, ...],
    devices: tuple[str, ...],
    threads: int,
    seconds: float,
    name: str | None,
    as_json: bool,
    markdown: bool,
    chart: Path | None,
    overwrite: bool,
) -> None:
    """Time each model on each device here, and alexnet beside the paper's phones.

    Given files SAVED with --json on any machines, merge those into one table instead of measuring.
    """
    if as_json and markdown:
        raise click.UsageError("choose one of --json and --markdown")
    if chart:
        if chart.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise click.BadParameter("must end in .png, .svg or .pdf", param_hint="--chart")
        check_output(chart, overwrite=overwrite)
        extras.import_optional("matplotlib.figure", "eval")
    merged = [row for path in saved for row in rows.read_measured(path)]
    measured = merged if saved else _run_benchmarks(models, devices, threads, seconds, name)
    measured_models = {row.model for row in measured}
    published = [row for row in rows.PUBLISHED if row.model in measured_models]
    table = [*published, *dict.fromkeys(measured)]
    click.echo(rows.format_json(table) if as_json else display.format_table(table, markdown))
    if chart:
        display.save_chart(table, chart, overwrite, saved)


def _run_benchmarks(
    models: tuple[str, ...], devices: tuple[str, ...], threads: int, seconds: float, name: str | None
) -> list[rows.Timing]:
    """A device that fails validation is reported and gets no row."""
    from tqdm import tqdm

    from dffdm._benchmark import runner

    measured = []
    for model, device, description in tqdm(runner.list_jobs(models, devices), unit="row", leave=False, disable=None):
        try:
            measured.append(runner.run_job(model, device, description, threads, seconds, name))
        except DeviceError as error:
            tqdm.write(f"{model} on {device} was not measured: {error}", sys.stderr)
    if not measured:
        raise DeviceError("nothing could be measured")
    return measured
