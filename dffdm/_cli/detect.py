"""`dffdm detect`."""

import io
import json
import sys
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import Any

import click

from dffdm._batch.checkpoint import Result
from dffdm._batch.pipeline import SettingsError, detect_files
from dffdm._batch.reports import STANDARD_OUTPUT, WRITERS
from dffdm._cli.options import OutputPath, blur_options, detector_options, is_option_given, overwrite_option
from dffdm._utils.filenames import escape_unprintable
from dffdm._utils.outputs import OutputConflictError
from dffdm.detector import PHOTO_MIN_FACE

DIRECTORY = OutputPath(file_okay=False)
TEXT_FILE = OutputPath(dir_okay=False, allow_dash=True)
RAY_OUTPUT = Path("faces.parquet")


@click.command()
@click.argument("paths", nargs=-1, metavar="PATH...")
@detector_options(min_face=PHOTO_MIN_FACE, threads=None)
@click.option("--json", "as_json", is_flag=True, help="Print a line of JSON for each image instead of the table.")
@click.option("--csv", type=TEXT_FILE, help="Write a row for each face; - is standard output.")
@click.option("--coco", type=TEXT_FILE, help="Write COCO JSON; - is standard output.")
@click.option("--parquet", type=OutputPath(dir_okay=False), help="Write a row for each file.")
@click.option("--draw", type=OutputPath(), help="Save annotated images in this directory, or one image as this file.")
@click.option("--crop", type=DIRECTORY, help="Save each face.")
@click.option("--align", is_flag=True, help="With --crop: 112x112 on ArcFace's template, as recognition models take.")
@click.option("--blur", type=OutputPath(), help="Like --draw, but anonymize the faces.")
@blur_options
@overwrite_option
@click.option(
    "--ray",
    is_flag=False,
    flag_value="local",
    metavar="[ADDRESS]",
    help=f"Run on a Ray cluster, or on a new local one. With no other report, write {RAY_OUTPUT}.",
)
def detect(
    paths: tuple[str, ...],
    settings: dict[str, Any],
    blur_settings: dict[str, Any],
    as_json: bool,
    align: bool,
    overwrite: bool,
    ray: str | None,
    **output_paths: Path | None,
) -> None:
    """Detect the faces in images and directories.

    A file that cannot be read gets one line on standard error. The others are processed, and the exit status is 1.
    """
    reports = {name: path for name in WRITERS if (path := output_paths[name])}
    if "save_boxes" in blur_settings:
        reports["masks"] = blur_settings.pop("save_boxes")
    outputs = {name: path for name in ("draw", "crop", "blur") if (path := output_paths[name])}
    if ray and ray not in ("local", "auto") and Path(ray).exists():  # as in `--ray photos`
        paths, ray = (ray, *paths), "local"
    if not paths:
        raise click.UsageError("give an image or a directory")
    if align and "crop" not in outputs:
        raise click.UsageError("--align requires --crop")
    stdout_reports = {name for name, path in reports.items() if path == STANDARD_OUTPUT}
    if stdout_reports - {"csv", "coco"} or as_json + len(stdout_reports) > 1:
        raise click.UsageError("only one of --json, --csv and --coco can go to standard output")
    if stdout_reports and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    if ray and not (as_json or reports):
        reports["parquet"] = RAY_OUTPUT
        click.echo(f"Writing {RAY_OUTPUT}", err=True)
    if not is_option_given("min_face"):  # `detect_files` has the same default, and the hider has its own
        del settings["min_face"]
    threads = settings.pop("threads")

    as_table = not (as_json or reports.keys() - {"masks"})
    with _ResultPrinter(as_json, as_table=as_table, details="details" in settings) as printer:
        try:
            error_count = detect_files(
                paths,
                settings,
                outputs=outputs,
                reports=reports,
                blur_settings=blur_settings,
                align_crops=align,
                overwrite=overwrite,
                threads=threads,
                ray_address=ray,
                on_result=printer.print_result,
                notify=printer.print_message,
            )
        except (SettingsError, OutputConflictError) as error:
            raise click.UsageError(escape_unprintable(str(error))) from error
    if error_count:
        sys.exit(1)


class _ResultPrinter(ExitStack):
    """Prints results and messages above a progress bar."""

    def __init__(self, as_json: bool, as_table: bool, details: bool) -> None:
        super().__init__()
        self._as_json, self._as_table, self._details = as_json, as_table, details
        self._progress_bar: Any = None
        titles = ["score", "x1", "y1", "x2", "y2"] + ["yaw", "pitch", "roll", "eyes", "mouth"] * details
        self._row_format = "{:>5}" + " {:>6}" * (len(titles) - 1) + "  {}"
        self._no_face = "no face".rjust(7 * len(titles) - 2)
        self._pending_lines = [self._row_format.format(*titles, "file")] * as_table  # printed with the first row

    def print_message(self, message: str) -> None:
        with self._progress_bar.external_write_mode() if self._progress_bar else nullcontext():
            click.echo(escape_unprintable(message), err=True)

    def print_result(self, result: Result, file_count: int) -> None:
        if not self._progress_bar and file_count > 1 and sys.stderr.isatty():
            from tqdm import tqdm  # takes as long as several photos

            self._progress_bar = self.enter_context(tqdm(total=file_count, unit=" images", leave=False))
        if result.error:
            self.print_message(f"Error: {result.error}")
        elif self._as_json or self._as_table:
            for record in result.records:
                self._pending_lines += [json.dumps(record)] if self._as_json else self._format_rows(record)
            overlaps_bar = self._progress_bar and sys.stdout.isatty()
            with self._progress_bar.external_write_mode() if overlaps_bar else nullcontext():
                click.echo("\n".join(self._pending_lines))
            self._pending_lines.clear()
        if self._progress_bar:
            self._progress_bar.update()

    def _format_rows(self, record: dict[str, Any]) -> list[str]:
        name = escape_unprintable(record["file"]) + (f" (frame {record['frame']})" if "frame" in record else "")
        rows = []
        for face in record["faces"]:
            cells = [f"{face['score']:.2f}", *(f"{value:z.0f}" for value in (*face["box"], *face.get("pose", ())))]
            if self._details:
                cells += [f"{min(face['eyes_open']):.2f}", f"{face['mouth_open']:.2f}"]
            rows.append(self._row_format.format(*cells, name))
        return rows or [f"{self._no_face}  {name}"]
