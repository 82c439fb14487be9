"""Formats timings as a table or a bar chart."""

from collections.abc import Sequence
from pathlib import Path

from dffdm._benchmark.rows import Timing
from dffdm._utils import tables
from dffdm._utils.outputs import create_output

LABELS = ("source", "machine", "device", "model")
METRIC_HEADINGS = {
    "threads": "threads",
    "frame_ms": "frame ms",
    "convolution_ms": "convolution",
    "pooling_ms": "pooling",
    "lrn_ms": "LRN",
    "svm_ms": "SVM",
    "nms_ms": "NMS",
    "cpu_ms": "CPU ms",
    "joules": "joules",
    "cold_start_ms": "cold start ms",
    "peak_mb": "peak MB",
    "error": "error",
}
LEGEND = (
    "One frame of 360x640. Stages are in ms and timed apart; the rest of a frame is resizing, features and decoding.\n"
    "CPU ms is CPU time per frame, a proxy for energy. Error is against the NumPy reference."
)


def format_table(rows: list[Timing], markdown: bool) -> str:
    metrics = [name for name in METRIC_HEADINGS if any(getattr(row, name) is not None for row in rows)]
    cells = [[*LABELS, *(METRIC_HEADINGS[name] for name in metrics)]]
    cells += [
        [getattr(row, name) for name in LABELS] + [format_number(getattr(row, name)) for name in metrics]
        for row in rows
    ]
    formatter = tables.format_markdown_table if markdown else tables.format_plain_table
    return f"{formatter(cells, len(LABELS))}\n\n{LEGEND}"


def format_number(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def save_chart(rows: list[Timing], path: Path, overwrite: bool, sources: Sequence[Path]) -> None:
    from matplotlib.figure import Figure

    rows = sorted(rows, key=lambda row: row.frame_ms)
    figure = Figure((11, 1.2 + 0.3 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for source, color in (("measured", "#2563eb"), ("published", "#9ca3af")):
        if times := {index: row.frame_ms for index, row in enumerate(rows) if row.source == source}:
            bars = axes.barh(list(times), list(times.values()), color=color, label=source, log=True)
            axes.bar_label(bars, [format_number(value) for value in times.values()], padding=3)
    threads = [f", {row.threads} threads" if row.threads and row.threads > 1 else "" for row in rows]
    names = [f"{r.model}: {r.machine[:40]}, {r.device[:40]}{suffix}" for r, suffix in zip(rows, threads, strict=True)]
    axes.set_yticks(range(len(rows)), names, parse_math=False)
    axes.set_xlabel("ms for a frame of 360x640")
    axes.margins(x=0.15, y=0.01)
    axes.legend(loc="lower right")
    with create_output(path, overwrite=overwrite, sources=sources) as temporary:
        figure.savefig(temporary, dpi=110)
