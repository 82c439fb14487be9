"""The entry point of batch processing."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

from dffdm._anonymization.inputs import list_input_files
from dffdm._batch.checkpoint import Checkpoint, Result, list_model_files
from dffdm._batch.mask_reports import summarize_masks, write_masks
from dffdm._batch.outputs import create_directories, list_output_paths
from dffdm._batch.ray_runner import map_on_ray
from dffdm._batch.reports import STANDARD_OUTPUT, WRITERS
from dffdm._batch.tasks import Notify, assign_outputs, list_tasks
from dffdm._batch.worker import Worker
from dffdm._utils.outputs import check_output
from dffdm._utils.parallel import get_cpu_count, map_ordered
from dffdm._utils.resume import ResumeState
from dffdm.detector import Detector
from dffdm.errors import DffdmError, ImageError
from dffdm.hiding import Hider

REPORT_WRITERS = WRITERS | {"masks": write_masks}


class SettingsError(DffdmError, ValueError):
    """The settings of a batch are invalid."""


def detect_files(
    paths: Sequence[str],
    settings: Mapping[str, Any] = {},
    *,
    outputs: Mapping[str, Path] = {},
    reports: Mapping[str, Path] = {},
    blur_settings: Mapping[str, Any] = {},
    align_crops: bool = False,
    overwrite: bool = False,
    threads: int | None = None,
    ray_address: str | None = None,
    on_result: Callable[[Result, int], None] = lambda *_: None,
    notify: Notify = warnings.warn,
) -> int:
    """Detect the faces in image files and directories, and return the number of files that failed.

    After an interruption, the same call resumes, and passes the earlier results to `on_result` again.

    Args:
        settings: arguments of `Detector`, whose defaults for photos apply.
        outputs: the directory of "draw", "crop" and "blur", or the file if there is one input image.
        reports: the file of "csv", "coco", "parquet" and "masks"; "-" is standard output.
        blur_settings: further arguments of `Hider`.
        threads: the total for all files; None is all cores.
        ray_address: the Ray cluster to run on, or "local" for a new one.
        on_result: called in order with each file's result and the number of files.
        notify: called with each message that is not an error.
    """
    if ray_address:  # the workers have another working directory
        paths = [str(Path(path).absolute()) for path in paths]
        outputs = {kind: path.absolute() for kind, path in outputs.items()}
    tasks = list_tasks(paths, notify)
    if outputs:
        assign_outputs(tasks, paths, outputs)
    input_files = list_input_files(blur_settings, list_model_files(settings)) or []
    state = ResumeState((paths, settings, outputs, reports, blur_settings, align_crops), input_files)
    checkpoint = Checkpoint(state, overwrite)

    report_files = [path for path in reports.values() if path != STANDARD_OUTPUT]
    for path in list_output_paths(tasks, report_files, input_files):
        check_output(path, overwrite=checkpoint.may_replace(path))
    # Only a run that has read all of its inputs may replace a finished report.
    finished_reports = [path for path in report_files if path.is_file() and not checkpoint.owns_output(path)]
    if finished_reports and (missing := [path for path in paths if not Path(path).exists()]):
        raise ImageError(f"{missing[0]}: No such file or directory; {finished_reports[0]} is unchanged")

    threads = threads or get_cpu_count()
    worker_count = max(1, min(threads, len(tasks)))
    settings = {**settings, "threads": 1 if ray_address else threads // worker_count}
    worker = _create_worker(settings, blur_settings if "blur" in outputs else None, align_crops, checkpoint)
    create_directories(outputs, paths, notify)
    if ray_address:
        run = partial(map_on_ray, worker, address=ray_address, cpu_count=worker_count)
    else:
        run = partial(map_ordered, worker, workers=worker_count)

    done_count = error_count = 0
    interruption = None
    mask_counts = {}  # by file
    with ExitStack() as stack:
        results = stack.enter_context(closing(checkpoint.resume(tasks, run)))  # closed last: it waits for the workers
        writers = []
        for report_format, path in reports.items():
            if path != STANDARD_OUTPUT:
                path = stack.enter_context(checkpoint.create_output(path, [task.file for task in tasks]))
            writers.append(stack.enter_context(REPORT_WRITERS[report_format](path, bool(settings.get("details")))))
        try:
            for result in results:
                for add_result in writers:
                    add_result(result)
                done_count += 1
                error_count += bool(result.error)
                if result.masks:
                    mask_counts[result.file] = sum(map(len, result.masks))
                on_result(result, len(tasks))
                for warning in result.warnings:
                    notify(f"Warning: {warning}")
        except (KeyboardInterrupt, SystemExit, BrokenPipeError) as error:  # Ray turns SIGTERM into SystemExit
            if checkpoint.is_saved and (outputs or report_files or not isinstance(error, BrokenPipeError)):
                notify(f"Stopped after {done_count} of {len(tasks)} files. Run the same command to resume.")
            if finished_reports or not checkpoint.has_new_results:
                raise  # discards the partial reports
            interruption = error
        if report_files and error_count == len(tasks):
            raise ImageError(f"every input failed, so {report_files[0]} was not written")
    if interruption:
        raise interruption
    state.remove()
    for line in summarize_masks(mask_counts):
        notify(line)
    return error_count


def _create_worker(
    settings: dict[str, Any], blur_settings: Mapping[str, Any] | None, align_crops: bool, checkpoint: Checkpoint
) -> Worker:
    try:
        detector = Detector(photo=True, **settings)
        hider = None if blur_settings is None else Hider(**{**settings, "details": False, **blur_settings})
    except DffdmError:
        raise
    except (TypeError, ValueError) as error:
        raise SettingsError(str(error)) from error
    if align_crops and not (detector.landmark_estimator or detector.pipeline.has_landmarks):
        raise SettingsError("this model gives no landmarks for --align; add --details")
    return Worker(detector, hider, align_crops, checkpoint)
