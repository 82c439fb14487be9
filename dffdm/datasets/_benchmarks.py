"""Reads WIDER FACE, FDDB and the CMU+MIT scenes of James Hays's course, as they are distributed."""

import io
import math
from collections.abc import Callable, Iterator
from itertools import islice, product
from pathlib import Path

from dffdm._image.directories import list_images
from dffdm._utils import extras
from dffdm._utils.filenames import normalize_filename
from dffdm.datasets._records import (
    Annotations,
    FaceRecord,
    ImageRecord,
    convert_xywh,
    list_ancestors,
    list_default_directories,
)
from dffdm.datasets._text import ErrorContext, parse_numbers, read_bytes, read_lines
from dffdm.errors import DataError

WIDER_ATTRIBUTES = ("blur", "expression", "illumination", "invalid", "occlusion", "pose")
WIDER_SUBSETS = ("easy", "medium", "hard")
WIDER_SIZES = {"val": 3226, "train": 12880}
FDDB_SIZE = 2845
CMU_MIT_SIZE = 130


def list_wider_directories(path: Path) -> list[Path]:
    """List where the distribution puts the images of this label file's split."""
    split = f"WIDER_{_get_wider_split(path)}"
    return [base / name / "images" for base in list_ancestors(path) for name in (split, f"{split}/{split}")]


def read_wider(path: Path) -> Annotations:
    images, split = list(_read_blocks(path, _parse_wider_face)), _get_wider_split(path)
    for image in images:
        image.labels["event"] = image.name.rpartition("/")[0]
    for base, name in product(list_ancestors(path), ("ground_truth", "eval_tools/ground_truth", "")):
        files = {subset: base / name / f"wider_{subset}_{split}.mat" for subset in WIDER_SUBSETS}
        if all(file.is_file() for file in files.values()):
            for subset, file in files.items():
                _mark_subset(images, subset, file)
            break
    directories = list_wider_directories(path) + list_default_directories(path)
    return Annotations(images, directories, benchmark_size=WIDER_SIZES.get(split, 0), allow_invalid_boxes=True)


def _get_wider_split(path: Path) -> str:
    return path.name.removeprefix("wider_face_").partition("_")[0]


def _parse_wider_face(location: str, fields: list[str]) -> FaceRecord:
    values = parse_numbers(fields, 4 if len(fields) == 4 else 10, "a face")
    labels = dict(zip(WIDER_ATTRIBUTES, map(int, values[4:]), strict=False))
    return FaceRecord(location, convert_xywh(*values[:4]), bool(labels.get("invalid")), labels)


def _mark_subset(images: list[ImageRecord], subset: str, file: Path) -> None:
    """Give each face the boolean label `subset`: whether the list in `file` has it."""
    scipy_io, data = extras.import_optional("scipy.io", "eval"), read_bytes(file)
    with ErrorContext(file):
        try:
            lists = scipy_io.loadmat(io.BytesIO(data), variable_names=("file_list", "gt_list"))
        except Exception as error:  # SciPy's own types, and zlib's
            raise DataError(f"corrupt, or not a MATLAB file ({error})") from error
        numbers_by_stem = {
            str(name[0]): set(numbers.ravel().tolist())
            for names, event in zip(lists["file_list"].ravel(), lists["gt_list"].ravel(), strict=True)
            for name, numbers in zip(names.ravel(), event.ravel(), strict=True)
        }
        for image in images:
            members = numbers_by_stem[Path(image.name).stem]
            for number, face in enumerate(image.faces, 1):
                face.labels[subset] = number in members


def read_fddb(*paths: Path) -> Annotations:
    images = []
    for path in paths:
        for image in _read_blocks(path, _parse_ellipse):
            if not image.name.lower().endswith(".jpg"):
                image.name += ".jpg"
            image.labels["fold"] = path.stem.removeprefix("FDDB-fold-").removesuffix("-ellipseList")
            images.append(image)
    directories = [base / name for base in list_ancestors(paths[0]) for name in ("originalPics", "", "images")]
    return Annotations(images, directories, benchmark_size=FDDB_SIZE)


def _parse_ellipse(location: str, fields: list[str]) -> FaceRecord:
    major, minor, angle, x, y, _ = parse_numbers(fields, 6, "an ellipse")
    half_width = math.hypot(major * math.cos(angle), minor * math.sin(angle))
    half_height = math.hypot(major * math.sin(angle), minor * math.cos(angle))
    box = (x - half_width, y - half_height, x + half_width, y + half_height)
    return FaceRecord(location, box, labels={"ellipse": (major, minor, angle, x, y)})


def read_cmu_mit(path: Path) -> Annotations:
    directory = path.parent / "test_jpg" if (path.parent / "test_jpg").is_dir() else path.parent
    files = list_images(directory, deep=False)
    images = {normalize_filename(file.name): ImageRecord(str(path), file.name) for file in files}
    for location, line in read_lines(path):
        name, *corners = line.rsplit(maxsplit=4)
        with ErrorContext(location):
            x1, y1, x2, y2 = parse_numbers(corners, 4, "the box")
        image = images.setdefault(normalize_filename(name), ImageRecord(location, name))
        image.faces.append(FaceRecord(location, (x1 - 1, y1 - 1, x2, y2)))  # 1-based, inclusive
    annotations = Annotations(list(images.values()), [directory], benchmark_size=CMU_MIT_SIZE)
    if not annotations.faces:
        raise DataError(f"{path}: it lists no faces")
    annotations.note_unannotated(sum(not image.faces for image in images.values()), "annotation")
    return annotations


def _read_blocks(path: Path, parse_face: Callable[[str, list[str]], FaceRecord]) -> Iterator[ImageRecord]:
    """A block is an image's name, its face count, and one line for each face."""
    lines = read_lines(path)
    for location, name in lines:
        if set(name.split()) == {"0"}:
            continue  # WIDER follows a count of 0 with a row of zeros
        image = ImageRecord(location, name)
        count_location, count = next(lines, (location, "nothing"))
        if not (count.isdecimal() and len(count) < 10):
            raise DataError(f"{count_location}: expected the number of faces in {name[:100]}, not {count[:60]!r}")
        for face_location, line in islice(lines, int(count)):
            with ErrorContext(face_location):
                image.faces.append(parse_face(face_location, line.split()))
        if len(image.faces) < int(count):
            raise DataError(f"{count_location}: the file ends after {len(image.faces)} of these {count} faces")
        yield image
