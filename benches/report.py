"""Times dffdm beside its baselines, and writes the table into docs/results.md and the chart to docs/speed.png.

The workloads are in workloads.py. `pytest benches` runs the other benchmarks.
"""

import itertools
import re
import tempfile
import time
from pathlib import Path

import click
import numpy as np
import workloads
from matplotlib.figure import Figure
from scenes import SHARED

from dffdm._benchmark.display import format_number
from dffdm._utils import tables

type Timings = dict[str, dict[str, float]]  # milliseconds, by workload and implementation

DOCS = Path(__file__).resolve().parents[1] / "docs"
BATCH_SIZE = 100
CHARTED_WORKLOADS = workloads.ONE_FACE, workloads.FRONT_CAMERA_SET, workloads.ALEXNET
GENERATED_SECTION = re.compile(r"(<!-- benches/report.py -->\n).*?(<!-- end -->)", re.DOTALL)


def time_workload(workload: workloads.Workload, round_count: int) -> dict[str, float]:
    """The implementations alternate on batches of inputs, so that the machine's drift affects them equally."""
    seconds = {name: np.empty((round_count, len(workload.inputs))) for name in workload.functions}
    batches = itertools.batched(enumerate(workload.inputs), BATCH_SIZE, strict=False)
    for round_index, batch, name in itertools.product(range(round_count), batches, workload.functions):
        function = workload.functions[name]
        for input_index, value in batch:
            start = time.perf_counter()
            function(value)
            seconds[name][round_index, input_index] = time.perf_counter() - start
    # The median over rounds discards the first round's planning and compilation.
    summaries = {name: workload.summarize(np.median(times, 0)) for name, times in seconds.items()}
    return {name: 1000 * float(summary) / workload.images_per_input for name, summary in summaries.items()}


def format_table(groups: dict[str, Timings]) -> str:
    """Within a group, workloads and baselines are sorted from the fastest."""
    rows = [["Group", "Workload", "dffdm, ms", "Baselines, ms"]]
    for group, timings in groups.items():
        for index, (workload, times) in enumerate(sorted(timings.items(), key=lambda item: item[1]["dffdm"])):
            names = sorted(times.keys() - {"dffdm"}, key=times.__getitem__)
            baselines = "; ".join(f"{name}: {format_number(times[name])}" for name in names)
            rows.append(["" if index else group, workload, f"**{format_number(times['dffdm'])}**", baselines])
    return re.sub(r"-{4,}", "---", re.sub(" +", " ", tables.format_markdown_table(rows, len(rows[0]))))


def save_chart(timings: Timings, path: Path) -> None:
    figure = Figure((13.5, 2.6), layout="constrained")
    for axes, workload in zip(figure.subplots(1, len(CHARTED_WORKLOADS)), CHARTED_WORKLOADS, strict=True):
        times = dict(sorted(timings[workload].items(), key=lambda item: -item[1]))
        colors = ["#2563eb" if name == "dffdm" else "#9ca3af" for name in times]
        bars = axes.barh(list(times), list(times.values()), color=colors)
        axes.bar_label(bars, [format_number(value) for value in times.values()], padding=3)
        axes.set(title=workload, xlabel="ms")
        axes.margins(x=0.18)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)


@click.command(help=__doc__)
@click.option("--rounds", "round_count", default=3, type=click.IntRange(1), help="Passes over each workload's inputs.")
@click.option(
    "--docs", default=DOCS, type=click.Path(exists=True, file_okay=False, path_type=Path), help="Holds results.md."
)
def main(round_count: int, docs: Path) -> None:
    page = docs / "results.md"
    if not page.is_file() or not GENERATED_SECTION.search(page.read_text("utf-8")):
        raise click.UsageError(f"{page} must contain the markers <!-- benches/report.py --> and <!-- end -->")
    if not SHARED.is_dir():
        raise click.UsageError(f"{SHARED} is missing; set DFFDM_SHARED to the directory that results.md describes")
    groups: dict[str, Timings] = {}
    with tempfile.TemporaryDirectory() as directory:
        for group, generate_workloads in workloads.GROUPS.items():
            click.echo(f"Timing: {group}", err=True)
            generated = generate_workloads(SHARED, Path(directory))
            groups[group] = {workload.name: time_workload(workload, round_count) for workload in generated}
    click.echo(table := format_table(groups))
    text = GENERATED_SECTION.sub(lambda match: f"{match[1]}{table}\n{match[2]}", page.read_text("utf-8"))
    page.write_text(text, "utf-8")
    save_chart({name: times for timings in groups.values() for name, times in timings.items()}, docs / "speed.png")


if __name__ == "__main__":
    main()
