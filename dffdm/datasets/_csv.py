"""Reads CSV with one row for each face, as programs and spreadsheets write it."""

import csv
import io
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np

from dffdm._geometry.blendshapes import BLENDSHAPE_NAMES
from dffdm.datasets import _keypoints
from dffdm.datasets._classes import NON_FACE, matches_class
from dffdm.datasets._records import Annotations, FaceRecord, ImageRecord, convert_xywh, list_default_directories
from dffdm.datasets._text import ErrorContext, parse_bool, read_text
from dffdm.errors import DataError
from dffdm.faces import EYE_COLUMNS, GAZE_COLUMNS, IRIS_COLUMNS, LANDMARK_COLUMNS, POINT_COLUMNS, POSE_COLUMNS

# The columns of an incomplete group are only labels.
GROUPS = (POSE_COLUMNS, EYE_COLUMNS, POINT_COLUMNS, IRIS_COLUMNS, GAZE_COLUMNS, BLENDSHAPE_NAMES)
DETAIL_FIELDS = (*LANDMARK_COLUMNS, *chain(*GROUPS))
# Names are compared in lower case, and without spaces or punctuation.
SYNONYMS = {
    "file": ("filename", "filepath", "path", "image", "imagename", "imagepath", "imagefile", "picture", "photo"),
    "x1": ("x", "xmin", "left", "bboxx", "startx", "xstart"),
    "y1": ("y", "ymin", "top", "bboxy", "starty", "ystart"),
    "x2": ("xmax", "right", "endx", "xend"),
    "y2": ("ymax", "bottom", "endy", "yend"),
    "w": ("boxwidth", "bboxwidth", "bboxw"),
    "h": ("boxheight", "bboxheight", "bboxh"),
    "width": ("imagewidth",),
    "height": ("imageheight",),
    "ignore": ("difficult",),
    "class": ("label", "labelname", "classname"),
    **dict.fromkeys(DETAIL_FIELDS, ()),
    "left_eye_x": ("leftx",),
    "left_eye_y": ("lefty",),
    "right_eye_x": ("rightx",),
    "right_eye_y": ("righty",),
}
FIELDS = {name.replace("_", "").lower(): field for field, synonyms in SYNONYMS.items() for name in (field, *synonyms)}
BOX_LAYOUTS = (("x1", "y1", "x2", "y2"), ("x1", "y1", "w", "h"), ("x1", "y1", "width", "height"))
BOX_FIELDS = {"x1", "y1", "x2", "y2", "w", "h"}
NUMERIC = {*BOX_FIELDS, "width", "height", *DETAIL_FIELDS}.difference(EYE_COLUMNS)
LABEL_FIELDS = {None, "class", *POSE_COLUMNS, *EYE_COLUMNS}
ZERO_BASED_CORNERS = {"x0": "x1", "y0": "y1", "x1": "x2", "y1": "y2"}
COORDINATE = re.compile(r"(c|mid|tl|br|min|max)[xy]|[xy](\d|c|mid|tl|br|left|right|top|bottom)")
NULL_WORDS = ("", "na", "n/a", "nan", "null", "none", "-")
OPENNESS = {"open": 1, "true": 1, "yes": 1, "y": 1, "closed": 0, "false": 0, "no": 0, "n": 0}
MAX_HEADER_ROW = 20
SENTINEL = "\uffff"  # appended to the text; it ends up in a cell only if a quote is left open
AMBIGUOUS_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 is 1.234 or 1234, depending on the locale
NUMBER_PATTERNS = {
    decimal: re.compile(rf"[-+]?(\d*|\d{{1,3}}([{group} ']\d{{3}})+)([{decimal}]\d*)?([eE][-+]?\d{{1,2}})?")
    for decimal, group in (".,", ",.")
}
type Records = Iterator[tuple[int, list[str]]]  # the first line number and cells of each non-blank record
type Cells = dict[str, str]
type Layout = tuple[str, ...]


def read_csv(path: Path, *, split_frames: bool = False) -> Annotations:
    """With `split_frames`, each frame of a file is a separate image, whose only label is "frame"."""
    delimiter, header, records = _find_header(path, f"{read_text(path)}\n{SENTINEL}")
    fields = _map_header(header)
    layout = _select_box_layout(path, header, fields)
    rows = {f"{path}, line {line}": cells for line, cells in records if cells != header}
    numbers = (cell for cells in rows.values() for field, cell in zip(fields, cells, strict=False) if field in NUMERIC)
    separator = _infer_decimal_separator(numbers, delimiter)

    images_by_frame: defaultdict[str, dict[str, ImageRecord]] = defaultdict(dict)
    for location, row in rows.items():
        with ErrorContext(location):
            cells, labels = _split_row(header, fields, row)
            frame = "0"
            if split_frames:
                frame = {name.lower(): value for name, value in labels.items()}.get("frame") or "0"
                labels = {"frame": frame}
            _add_row(images_by_frame[frame], location, cells, labels, layout, separator)
    images = [image for frame_images in images_by_frame.values() for image in frame_images.values()]
    notes = [] if layout else ["It has no box columns, so each image is taken to hold a face."]
    annotations = Annotations(images, list_default_directories(path), bool(layout), notes=notes)
    _keypoints.normalize_left_right(annotations)
    return annotations


def _normalize_column(name: str) -> str:
    return re.sub(r"[\W_]|\((px|pixels|deg|degrees)\)", "", name.lower())


def _map_header(header: list[str]) -> list[str | None]:
    """Return each column's field, or None for a column that is only a label."""
    keys = [_normalize_column(name) for name in header]
    if "x0" in keys or "y0" in keys:
        keys = [ZERO_BASED_CORNERS.get(key, key) for key in keys]
    fields = [FIELDS.get(key) for key in keys]
    incomplete = {field for group in GROUPS if not set(group) <= set(fields) for field in group}
    return [None if field in incomplete else field for field in fields]


def _read_records(path: Path, text: str, delimiter: str) -> Records:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for record in reader:
            cells = [cell.strip() for cell in record]
            if any(cells) and cells != [SENTINEL]:
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise DataError(f"{path}, line {line}: {error}; is a quote left open?") from None


def _find_header(path: Path, text: str) -> tuple[str, list[str], Records]:
    """Return the delimiter, the header (the first row that names the most fields) and the records under it."""
    candidates = []
    for delimiter in ",;\t|":
        records = islice(_read_records(path, text[:100_000], delimiter), MAX_HEADER_ROW)
        for index, (line, cells) in enumerate(records):
            if "file" in (fields := set(_map_header(cells)) - {None}):
                candidates.append((len(fields), -line, delimiter, index))
    if not candidates:
        raise DataError(f"{path}: no header row names the image column; start with a row like file,x1,y1,x2,y2")
    *_, delimiter, index = max(candidates, key=lambda candidate: candidate[:2])
    records = islice(_read_records(path, text, delimiter), index, None)
    return delimiter, next(records)[1], records


def _select_box_layout(path: Path, header: list[str], fields: list[str | None]) -> Layout:
    """Return the four box fields, or () for a table without boxes."""
    columns: dict[str, str] = {}
    unknown_keys = []
    for name, field in zip(header, fields, strict=True):
        if field is None:
            unknown_keys.append(_normalize_column(name))
        elif field in columns:
            raise DataError(f"{path}: the columns {columns[field]!r} and {name!r} mean the same; rename or remove one")
        else:
            columns[field] = name
    layout = next((layout for layout in BOX_LAYOUTS if set(layout) <= set(columns)), ())
    has_unknown_coordinates = any(map(COORDINATE.fullmatch, unknown_keys))
    if not layout:
        has_box_names = BOX_FIELDS & set(columns) or re.search("box|cent[er]", " ".join(header).lower())
        is_ambiguous = bool(has_box_names) or has_unknown_coordinates
    elif "width" in layout:
        is_ambiguous = has_unknown_coordinates  # width and height may then be the image's
    else:
        is_ambiguous = "x2" in layout and "x3" in unknown_keys  # a polygon, whose first corners are not opposite
    if is_ambiguous:
        raise DataError(f"{path}: a box needs the columns x1,y1,x2,y2 or x,y,w,h, and it has {','.join(header)[:200]}")
    return layout


def _split_row(header: list[str], fields: list[str | None], cells: list[str]) -> tuple[Cells, Cells]:
    """Return the row's cells by field, and its labels by column name."""
    if any(cells[len(header) :]):
        raise DataError(f"{len(cells)} cells under {len(header)} columns; put quotes around a cell's commas")
    if SENTINEL in cells[-1]:
        raise DataError("a quote is left open")
    columns = list(zip(header, fields, cells + [""] * len(header), strict=False))
    labels = {name: cell for name, field, cell in columns if name and field in LABEL_FIELDS}
    return {field: cell for _, field, cell in columns if field}, labels


def _infer_decimal_separator(cells: Iterable[str], delimiter: str) -> str | None:
    """Return the separator of the unambiguous numbers if they agree, else "either"; None for a plain CSV."""
    unambiguous = (cell for cell in cells if re.search("[.,]", cell) and not AMBIGUOUS_NUMBER.fullmatch(cell))
    separators = {max(".,", key=cell.rfind) for cell in unambiguous}
    if len(separators) == 1:
        return separators.pop()
    return "either" if separators or delimiter != "," else None


def _parse_number(cell: str, field: str, separator: str | None) -> float | None:
    text = unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-").replace("\u2019", "'").lstrip("'")
    if text.lower() in NULL_WORDS:
        return None
    if field in EYE_COLUMNS and text.lower() in OPENNESS:
        return OPENNESS[text.lower()]
    if separator not in NUMBER_PATTERNS:
        if AMBIGUOUS_NUMBER.fullmatch(text) and (separator or "," in text):
            raise DataError(f"{field} is {cell}, whose separator may be for decimals or thousands; write it as 1234.5")
        separator = "," if text.rfind(",") > text.rfind(".") else "."
    if not (NUMBER_PATTERNS[separator].fullmatch(text) and re.match(r"[-+]?[.,]?\d", text)):
        raise DataError(f"{field} must be a number, not {cell[:60]!r}")
    return float(re.sub(rf"[^-+\deE{separator}]", "", text).replace(",", "."))


def _add_row(
    images: dict[str, ImageRecord], location: str, cells: Cells, labels: Cells, layout: Layout, separator: str | None
) -> None:
    if not (name := cells["file"]):
        raise DataError("the image's name is empty; repeat it on each of its rows")
    values = {field: _parse_number(cell, field, separator) for field, cell in cells.items() if field in NUMERIC}
    image = images.setdefault(name, ImageRecord(location, name, labels=labels))
    if image.labels.get("frame") != labels.get("frame"):
        raise DataError(f"{name} has rows for several frames, and only a file's first can be labelled; keep those rows")
    image.labels = {column: value for column, value in image.labels.items() if labels[column] == value}
    width, height = values.get("width"), values.get("height")
    if width and height and "width" not in layout:
        image.size = width, height

    box = [value for field in layout if (value := values[field]) is not None]
    if not layout:
        box = [np.nan] * 4
    elif not any(box):
        return  # an image with no face
    elif len(box) < len(layout):
        raise DataError("a part of the box is missing; give all four numbers, or none for an image with no face")
    elif "x2" not in layout:
        box = list(convert_xywh(*box))
    face = FaceRecord(location, box, parse_bool(cells.get("ignore"), "ignore"), dict(labels))
    face.landmarks = np.array([values.get(field) for field in LANDMARK_COLUMNS], float).reshape(5, 2)
    if any(values.get(field) is not None for field in POSE_COLUMNS):
        face.pose = _keypoints.parse_pose([values[field] for field in POSE_COLUMNS])
    if any(values.get(field) is not None for field in POINT_COLUMNS):
        face.points = np.array([values[field] for field in POINT_COLUMNS], float).reshape(-1, 2)
    if any(cells.get(field) for field in EYE_COLUMNS):
        openness = [_parse_number(cells[field], field, separator) for field in EYE_COLUMNS]
        face.eyes_open = _keypoints.parse_eyes_open(openness)
    if any(values.get(field) is not None for field in IRIS_COLUMNS):
        face.irises = np.array([values[field] for field in IRIS_COLUMNS], float).reshape(2, 2)
    if any(values.get(field) is not None for field in GAZE_COLUMNS):
        face.eye_gaze = _keypoints.parse_eye_gaze([values[field] for field in GAZE_COLUMNS])
    if any(values.get(field) is not None for field in BLENDSHAPE_NAMES):
        face.blendshapes = _keypoints.parse_blendshapes({field: values[field] for field in BLENDSHAPE_NAMES})
    class_name = cells.get("class")
    if class_name and (layout or matches_class(NON_FACE, class_name)):  # without boxes it is usually an identity
        face.labels["class"] = class_name
    image.faces.append(face)
