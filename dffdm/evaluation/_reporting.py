"""Formats a report as a table, as JSON data or as plots."""

import math
from itertools import product
from typing import Any

from dffdm._utils import extras, tables
from dffdm._utils.filenames import escape_unprintable
from dffdm._utils.outputs import PathLike, check_output, create_output
from dffdm.errors import DataError
from dffdm.evaluation._protocols import PROTOCOLS
from dffdm.evaluation._runner import Report, Result

PERCENT = "{:.1%}"
METRICS = {  # title and format
    "max_f1": ("max F1", PERCENT),
    "max_accuracy": ("max accuracy", PERCENT),
    "recall_at_95": ("recall at 95% precision", PERCENT),
    "mean_iou": ("mean IoU of true positives", "{:.3f}"),
    "best_threshold": ("threshold of max F1", "{:.2f}"),
    "ap": ("AP", PERCENT),
    "easy_ap": ("easy AP", PERCENT),
    "medium_ap": ("medium AP", PERCENT),
    "hard_ap": ("hard AP", PERCENT),
    "discrete_recall": ("discrete recall", PERCENT),
    "continuous_recall": ("continuous recall", PERCENT),
    "pose_error": ("pose error, degrees", "{:.2f}"),
    "yaw_error": ("  yaw", "{:.2f}"),
    "pitch_error": ("  pitch", "{:.2f}"),
    "roll_error": ("  roll", "{:.2f}"),
    "frontal_pose_error": ("  within 45 degrees of yaw", "{:.2f}"),
    "point_error": ("point error, of the eye distance", "{:.2%}"),
    "point_failures": ("  faces over 8%", PERCENT),
    "eyes_right": ("eye state accuracy", PERCENT),
    "iris_error": ("median error of the worse iris", "{:.3f}"),
    "gaze_error": ("gaze error, degrees", "{:.2f}"),
    "blendshape_error": ("mean blendshape error", "{:.3f}"),
    "threshold": ("threshold", "{:.2f}"),
    "found": ("recall at the threshold", PERCENT),
    "false_per_picture": ("false positives per image", "{:.3f}"),
    "eye_error": ("median error of the worse eye", "{:.3f}"),
    "milliseconds": ("mean ms per image", "{:.2f}"),
    "right": ("accuracy at max F1", PERCENT),
}


def get_metrics(result: Result) -> dict[str, float]:
    return {**result.score.metrics, "threshold": result.threshold, "milliseconds": 1000 * result.seconds}


def format_metric(name: str, value: float | None) -> str:
    return METRICS[name][1].format(value) if value is not None and math.isfinite(value) else "-"


def format_heading(report: Report) -> list[str]:
    images = report.data.pictures
    counts = f"{len(images):,} images, {sum(len(image.faces) for image in images):,} faces"
    protocol = f"Protocol {report.protocol}: {PROTOCOLS[report.protocol].summary}."
    return [f"{report.data.format}, {counts}. {protocol}", *map(escape_unprintable, report.data.notes)]


def table(report: Report) -> str:
    """Format an aligned Markdown table, with a column for each detector."""
    results = report.results.values()
    metrics = [get_metrics(result) for result in results]
    rows = [["", *report.results]]
    for name, (title, _) in METRICS.items():
        if any(name in values for values in metrics):
            rows.append([title, *(format_metric(name, values.get(name)) for values in metrics)])
    for name, (columns, sizes) in product(_list_slice_metrics(report), report.slice_sizes.items()):
        rows.append([f"{METRICS[name][0]}, by {columns}:", *[""] * len(results)])
        for value, size in sizes.items():
            cells = (format_metric(name, result.slices[name][columns][value]) for result in results)
            rows.append([f"  {value} ({size})", *cells])
    return tables.format_markdown_table(rows)


def as_dict(report: Report) -> dict[str, Any]:
    """Convert to JSON types. An undefined metric is None."""

    def to_json(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: to_json(item) for name, item in value.items()}
        return float(value) if math.isfinite(value) else None

    slice_metric = _list_slice_metrics(report)[0]
    return {
        "format": report.data.format,
        "protocol": report.protocol,
        "pictures": len(report.data.pictures),
        "faces": sum(len(image.faces) for image in report.data.pictures),
        "notes": list(report.data.notes),
        "slice_figure": slice_metric,
        "slice_sizes": report.slice_sizes,
        "models": {
            name: to_json(
                {**get_metrics(result), "slices": result.slices[slice_metric], "slices_by_figure": result.slices}
            )
            for name, result in report.results.items()
        },
    }


def _list_slice_metrics(report: Report) -> list[str]:
    """They depend on the labels alone, so they are the same for every detector."""
    return list(next(iter(report.results.values())).slices)


def plot(report: Report, path: PathLike, *, overwrite: bool = False) -> None:
    """Save one panel for each of the protocol's curves, with a line for each detector."""
    check_output(path, overwrite=overwrite)
    panels = list(zip(*(result.score.series for result in report.results.values()), strict=True))
    if not panels:
        raise DataError(f"the {report.protocol} protocol has no curves to plot")
    figure = extras.import_optional("matplotlib.figure", "eval").Figure((4.5 * len(panels), 4.2), layout="constrained")
    for axes, panel in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        lines = [axes.plot(series.x, series.y)[0] for series in panel]
        axes.set(title=panel[0].title, xlabel=panel[0].x_label, ylabel=panel[0].y_label)
        axes.grid(alpha=0.3)
    names = list(map(escape_unprintable, report.results))
    for label in figure.legend(lines, names, loc="outside lower center", ncols=2 * len(panels)).get_texts():
        label.set_parse_math(False)
    sources = [*report.data.sources, *(image.file for image in report.data.pictures)]
    with create_output(path, overwrite=overwrite, sources=sources) as temporary:
        figure.savefig(temporary, dpi=120)
