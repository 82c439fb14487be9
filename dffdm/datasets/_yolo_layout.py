"""Locates a YOLO dataset's config file (data.yaml), splits, images and label files."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from dffdm._image.directories import IMAGE_SUFFIXES, list_files, list_images
from dffdm._utils import extras
from dffdm.datasets._records import list_ancestors
from dffdm.datasets._text import ErrorContext, read_lines, read_text
from dffdm.errors import DataError

SPLIT_NAME = re.compile(
    r"(?:obj_|wider_|autosplit_|images_)?(?:e(?=val))?(train|val|test)(?:ing|id|idation|uation)?"
    r"[-_ ]?(?:\d*|data|dataset|set|split|images|imgs)",
    re.IGNORECASE,
)
CONFIG_KEY = re.compile(r"""^["']?(names|nc)["']?\s*:""", re.MULTILINE)  # absent from a trainer's args.yaml
LABEL_LINE = re.compile(r"\d+(\.0*)?(\s+[-+.\de]+){4,}")
type Config = dict[str, Any]


def find_config(directory: Path) -> Path | None:
    if (default := directory / "data.yaml").is_file():
        return default
    yaml_files = list_files(directory, {".yaml", ".yml"}, deep=False)
    files = [file for file in yaml_files if CONFIG_KEY.search(read_text(file))]
    if len(files) > 1:
        raise DataError(f"several files describe a YOLO dataset; name one of {', '.join(map(str, files[:5]))}")
    return files[0] if files else None


def find_parent_config(directory: Path) -> Path | None:
    """Find the config file of the dataset of which `directory` is one split."""
    name = directory.absolute().name
    if SPLIT_NAME.fullmatch(name) or name == "images":
        return next(filter(None, map(find_config, list_ancestors(directory))), None)
    return None


def read_config(file: Path) -> Config:
    yaml, text = extras.import_optional("yaml", "eval"), read_text(file)
    with ErrorContext(file):
        try:
            document = yaml.load(text, yaml.BaseLoader)  # every scalar is a string, so a class "no" is not False
        except yaml.YAMLError as error:
            raise DataError(f"not valid YAML ({' '.join(str(error).split())[:200]})") from None
        if not isinstance(document, dict):
            raise DataError("not a YOLO dataset config, which has the keys train, val and names")
    return {key: value for key, value in document.items() if value and value not in ("null", "~")}


def find_label_file(image: Path) -> Path | None:
    return next(filter(os.path.isfile, _list_label_candidates(image)), None)


def get_split_sources(config: Config) -> dict[str, list[str]]:
    """Return each split's sources: directories, images, or files that list images."""
    sources = {split: config.get(split) for split in ("train", "val", "test")}
    sources["val"] = sources["val"] or config.get("validation") or config.get("valid")
    return {split: value if isinstance(value, list) else [value] for split, value in sources.items() if value}


def expand_sources(config_file: Path, config: Config, sources: list[str]) -> list[Path]:
    images: list[Path] = []
    for source in sources:
        with ErrorContext(config_file):
            root = config.get("path", config_file.parent.absolute())
            path = _resolve_path(source, config_file.parent, config_file.parent / root, Path(root))
        if path.is_dir():
            images += _scan_directory(path)
        elif path.suffix.lower() in IMAGE_SUFFIXES:
            images.append(path)
        else:
            images += _read_image_list(path)
    return images


def infer_splits(root: Path) -> dict[str, list[Path]]:
    """Group images by lists such as Darknet's train.txt and test.txt, or else by their directories' names."""
    image_stems = {image.stem for image in list_images(root, deep=False)}  # test1.txt may label test1.jpg
    text_files = (file for file in list_files(root, {".txt"}, deep=False) if file.stem not in image_stems)
    list_by_split = {split: file for file in text_files if (split := _match_split([file.stem]))}
    if len(list_by_split) > 1:
        return {split: _read_image_list(file) for split, file in list_by_split.items()}
    splits: dict[str, list[Path]] = {}
    for image in _scan_directory(root / "images" if (root / "images").is_dir() else root):
        splits.setdefault(_match_split(image.relative_to(root).parent.parts), []).append(image)
    if unassigned := splits.pop("", None):
        splits.setdefault("train" if splits else "all", []).extend(unassigned)
    return splits


def _match_split(names: Iterable[str]) -> str:
    return next((match[1].lower() for match in map(SPLIT_NAME.fullmatch, names) if match), "")


def _list_label_directories(directory: Path) -> list[Path]:
    """Labels are under labels/ instead of images/, or beside the images."""
    before, separator, after = f"{os.path.normpath(directory.absolute())}{os.sep}".rpartition(f"{os.sep}images{os.sep}")
    return [Path(before or os.sep, "labels", after), directory] if separator else [directory]


def _list_label_candidates(image: Path) -> list[Path]:
    return [directory / f"{image.stem}.txt" for directory in _list_label_directories(image.parent)]


def _resolve_path(name: str, base: Path, *roots: Path) -> Path:
    """A path is often from the machine that made the dataset, so its suffixes are also tried under `base`."""
    path = Path(name.replace("\\", "/"))
    suffixes = [Path(*path.parts[start:]) for start in range(1, len(path.parts))]
    candidates = [root / path for root in (*roots, base)]
    candidates += [base / suffix for suffix in suffixes if suffix != Path("images")]  # images/ holds every split
    if resolved := next(filter(os.path.exists, candidates), None):
        return Path(os.path.normpath(resolved))
    raise DataError(f"{name[:200]!r} is not in {base.absolute()}")


def _read_image_list(file: Path) -> list[Path]:
    images = []
    for location, name in read_lines(file):
        with ErrorContext(location):
            images.append(_resolve_path(name, file.parent))
    return images


def _scan_directory(directory: Path) -> list[Path]:
    """List the images under `directory`. A label file without an image is an error."""
    images = list(list_images(directory))
    expected = {os.path.realpath(file) for image in images for file in _list_label_candidates(image)}
    for label_directory in filter(os.path.isdir, _list_label_directories(directory)):
        for file in list_files(label_directory, {".txt"}):
            if os.path.realpath(file) not in expected and any(
                LABEL_LINE.fullmatch(line) for _, line in read_lines(file)
            ):
                raise DataError(f"{file}: its image is missing; restore it, or remove this label file")
    return images
