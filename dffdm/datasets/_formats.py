"""Identifies a dataset's format from its file names."""

from collections.abc import Callable
from pathlib import Path

from dffdm._image.directories import list_files, list_images
from dffdm.datasets import _benchmarks, _csv, _json, _sidecars, _yolo, _yolo_layout
from dffdm.datasets._records import Annotations
from dffdm.errors import DataError

READERS: dict[str, Callable[..., Annotations]] = {
    "JSON lines": _json.read_json_lines,
    "CSV": _csv.read_csv,
    "COCO": _json.read_coco,
    "Pascal VOC": _sidecars.read_voc,
    "YOLO": _yolo.read_yolo,
    "iBUG": _sidecars.read_ibug,
    "WIDER FACE": _benchmarks.read_wider,
    "FDDB": _benchmarks.read_fddb,
    "CMU+MIT": _benchmarks.read_cmu_mit,
}
SUFFIXES = {  # the first match decides
    "FDDB": ("ellipselist.txt",),
    "WIDER FACE": ("bbx_gt.txt",),
    "CMU+MIT": ("ground_truth_bboxes.txt",),
    "JSON lines": (".jsonl", ".ndjson"),
    "CSV": (".csv", ".tsv", ".txt"),  # .txt is a spreadsheet's "Unicode text"
    "COCO": (".json",),
    "Pascal VOC": (".xml",),
    "YOLO": (".yaml", ".yml"),
    "iBUG": (".pts",),
}
SIDECAR_PATTERNS = ("[aA]nnotations/*.xml", "labels/**/*.txt", "data.yaml")
LABEL_PATTERNS = (  # the first group that matches a file decides
    ("labels.jsonl",),
    ("*ellipseList.txt", "*/*ellipseList.txt"),
    ("*bbx_gt.txt", "*/*bbx_gt.txt"),
    ("ground_truth_bboxes.txt", "*/ground_truth_bboxes.txt"),
    SIDECAR_PATTERNS,
    ("*.jsonl", "*.ndjson", "*.[cC][sS][vV]", "*.tsv", "*.json", "[aA]nnotations/*.json"),
)


def identify_format(path: Path) -> tuple[str, list[Path]]:
    """Return the format's name and its reader's arguments."""
    if not path.exists():
        raise DataError("no such file or directory")
    if not path.is_dir():
        return _identify_file(path), [path]
    for patterns in LABEL_PATTERNS:
        files = sorted({file for pattern in patterns for file in path.glob(pattern) if not file.name.startswith(".")})
        if not files:
            continue
        if patterns is SIDECAR_PATTERNS:
            break  # JSON and CSV files beside such a dataset are other tools' logs
        format_name = _identify_file(files[0])
        if format_name == "WIDER FACE":
            files = [file for file in files if any(map(Path.is_dir, _benchmarks.list_wider_directories(file)))] or files
        if len(files) > 1 and format_name != "FDDB":
            raise DataError(f"it holds several label files; name one of {', '.join(map(str, files[:5]))}")
        return format_name, files
    if _yolo_layout.find_config(path):
        return "YOLO", [path]
    for format_name in ("iBUG", "Pascal VOC"):
        if any(list_files(path, SUFFIXES[format_name])):
            return format_name, [path]
    if any(map(_yolo_layout.find_label_file, list_images(path))):
        return "YOLO", [path]
    raise DataError(f"found no labels there; the formats are {', '.join(READERS)}")


def _identify_file(file: Path) -> str:
    for format_name, suffixes in SUFFIXES.items():
        if file.name.lower().endswith(suffixes):
            return format_name
    raise DataError(f"not a label file ({', '.join(READERS)}); for YOLO, give the directory or data.yaml")
