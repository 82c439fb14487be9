"""Checks the output paths of a batch before any work, and creates its output directories."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from dffdm._batch.tasks import Notify, Outputs, Task, is_image_name, summarize_paths
from dffdm._image.directories import IMAGE_SUFFIXES, OUTPUT_MARKER, RAW_SUFFIXES, VIDEO_SUFFIXES, list_images
from dffdm._utils.filenames import normalize_filename
from dffdm._utils.outputs import OutputConflictError

CROP_STEM = re.compile(r"(.*)_face(\d+)", re.IGNORECASE | re.DOTALL)
# Empty files that keep anonymized images and visible faces in separate directories.
BLURRED_MARKER = ".dffdm-blurred"
UNBLURRED_MARKER = ".dffdm-unblurred"


def list_output_paths(tasks: Sequence[Task], reports: Sequence[Path], other_inputs: Sequence[Path]) -> list[Path]:
    """Every path that the batch may replace. Raises OutputConflictError if one is an input, or is used twice."""
    for report in reports:
        # In `--csv *.jpg` the first image becomes the report, and so is not among the inputs.
        if report.suffix.lower() in IMAGE_SUFFIXES | RAW_SUFFIXES | VIDEO_SUFFIXES:
            raise OutputConflictError(f"{report} is the name of an image or video; name the report file to write")
    images = [path for task in tasks for kind, path in task.outputs.items() if kind != "crop"]
    paths = [*reports, *images, *_find_existing_crops(tasks, images)]
    if not paths:
        return []
    inputs = [*map(str, other_inputs), *(task.file for task in tasks)]
    roles = dict.fromkeys(map(_resolve_path, inputs), "one of the inputs")
    for path in paths:
        if (key := _resolve_path(path)) in roles:
            raise OutputConflictError(f"writing {path} would replace {roles[key]}; choose another output path")
        roles[key] = "another output"
    return paths


def _find_existing_crops(tasks: Sequence[Task], planned: Sequence[Path]) -> list[Path]:
    """Set each task's `existing_crops` to the existing or planned files that have the name of one of its crops."""
    tasks = [task for task in tasks if "crop" in task.outputs]
    directories = {task.outputs["crop"].parent for task in tasks}
    numbers = defaultdict(set)
    for file in [*planned, *(file for directory in directories for file in directory.glob("*_[fF]ace*"))]:
        if match := CROP_STEM.fullmatch(file.stem):
            numbers[_resolve_path(file.with_name(f"{match[1]}{file.suffix}"))].add(int(match[2]))
    planned_keys = set(map(_resolve_path, planned)) if numbers else set()
    for task in tasks:
        crops = map(task.get_crop_path, sorted(numbers[_resolve_path(task.outputs["crop"])]))
        task.existing_crops = [crop for crop in crops if crop.is_file() or _resolve_path(crop) in planned_keys]
    return [crop for task in tasks for crop in task.existing_crops]


def create_directories(outputs: Outputs, inputs: Sequence[str], notify: Notify) -> None:
    """Create and mark the output directories, unless that would put visible faces among anonymized images."""
    check_markers(outputs)
    searched = set(map(_resolve_path, inputs))
    new_markers = []
    for kind, directory in outputs.items():
        marker = directory / (BLURRED_MARKER if kind == "blur" else UNBLURRED_MARKER)
        if is_image_name(directory):
            continue
        directory.mkdir(parents=True, exist_ok=True)
        if searched.intersection(map(_resolve_path, directory.resolve().parents)) and not any(list_images(directory)):
            (directory / OUTPUT_MARKER).touch()  # so that the next run does not take these outputs for inputs
        if not marker.exists():
            if kind == "blur" and (images := list(list_images(directory))):
                notify(f"Note: {directory} also holds images that may show faces: {summarize_paths(images)}")
            marker.touch()
            new_markers.append(marker)
    try:
        check_markers(outputs)  # of two concurrent runs, at least one sees the other's marker now
    except OutputConflictError:
        for marker in new_markers:
            marker.unlink()
        raise


def check_markers(outputs: Outputs) -> None:
    advice = "use separate directories, or delete that file if the images are gone"
    blur = outputs.get("blur")
    if blur and (marker := next(blur.rglob(UNBLURRED_MARKER), None)):
        raise OutputConflictError(f"{marker} marks output of --draw or --crop, which show faces; {advice}")
    for path in (path.resolve() for kind, path in outputs.items() if kind != "blur"):
        if blur and path.is_relative_to(blur.resolve()):
            raise OutputConflictError(f"--draw and --crop show faces, so they cannot write into {blur} with --blur")
        for directory in (path, *path.parents):
            if (marker := directory / BLURRED_MARKER).exists():
                raise OutputConflictError(f"this output shows faces, and {marker} marks blurred images; {advice}")


def _resolve_path(path: str | Path) -> str:
    return normalize_filename(os.path.realpath(path))
