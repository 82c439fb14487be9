"""Reads the formats with one label file for each image: Pascal VOC and iBUG. `path` is one file or a directory."""

import re
from pathlib import Path, PureWindowsPath
from xml.etree import ElementTree

import numpy as np

from dffdm._image.directories import list_files, list_images
from dffdm._utils.filenames import decode_filename, normalize_filename
from dffdm.datasets._records import Annotations, FaceRecord, ImageRecord, compute_bounds
from dffdm.datasets._text import ErrorContext, parse_bool, parse_numbers, read_bytes, read_lines
from dffdm.datasets._types import POINT_COUNT
from dffdm.errors import DataError

PTS_METADATA = re.compile(r"[{}]|(version|n_points)\s*:.*")
type ImageIndex = dict[Path, dict[str, Path]]  # by directory, then by normalized stem


def read_voc(path: Path) -> Annotations:
    images = []
    image_index: ImageIndex = {}
    for file in list_files(path, {".xml"}) if path.is_dir() else [path]:
        data = read_bytes(file)
        with ErrorContext(file):
            root = ElementTree.fromstring(data.lstrip())
            if root.tag != "annotation":
                raise DataError(f"not Pascal VOC: it starts with <{root.tag}>, not <annotation>")
            size = [root.findtext("size/width"), root.findtext("size/height")]
            image = ImageRecord(str(file), _find_image(file, root.findtext("filename", ""), image_index))
            image.size = parse_numbers(size, 2, "<size>") if all(size) else None
        for number, element in enumerate(root.findall("object"), 1):
            with ErrorContext(location := f"{file}, object {number}"):
                corners = [element.findtext(f"bndbox/{tag}") for tag in ("xmin", "ymin", "xmax", "ymax")]
                x1, y1, x2, y2 = parse_numbers(corners, 4, "xmin, ymin, xmax and ymax")
                ignore = parse_bool(element.findtext("difficult"), "<difficult>")
            labels = {"class": element.findtext("name", "face").strip()}
            image.faces.append(FaceRecord(location, (x1 - 1, y1 - 1, x2, y2), ignore, labels))  # 1-based, inclusive
        images.append(image)
    return Annotations(images, [Path()])


def read_ibug(path: Path) -> Annotations:
    images = []
    image_index: ImageIndex = {}
    for file in list_files(path, {".pts"}) if path.is_dir() else [path]:
        pairs = []
        for location, line in read_lines(file):
            if not PTS_METADATA.fullmatch(line):
                with ErrorContext(location):
                    pairs.append(parse_numbers(line.split(), 2, "a point"))
        with ErrorContext(file):
            if len(pairs) != POINT_COUNT:
                raise DataError(f"it has {len(pairs)} points, not iBUG's {POINT_COUNT}")
            name = _find_image(file, "", image_index)
        points = np.array(pairs) - 0.5  # the first pixel's center is 1 in iBUG, and 0.5 here
        face = FaceRecord(str(file), compute_bounds(points), points=points)
        directory = file.parent.relative_to(path).as_posix() if path.is_dir() else "."
        images.append(ImageRecord(str(file), name, [face], labels={"folder": decode_filename(directory)}))
    return Annotations(images, [Path()])


def _find_image(label_file: Path, stated_name: str, image_index: ImageIndex) -> str:
    """The label file's stem takes precedence, because <filename> goes stale when both files are renamed."""
    parent = label_file.absolute().parent
    for stem in (label_file.stem, PureWindowsPath(stated_name.strip()).stem):
        for directory in (parent, parent.parent / "JPEGImages", parent.parent / "images", parent.parent):
            if directory not in image_index:
                files = list_images(directory, deep=False) if directory.is_dir() else ()
                image_index[directory] = {normalize_filename(file.stem): file for file in files}
            if image := image_index[directory].get(normalize_filename(stem)):
                return str(image)
    raise DataError(f"its image {stated_name or label_file.stem} is not beside it, nor in ../JPEGImages or ../images")
