"""The input of the HOG and SIFT trainer: objects to crop, and scenes to take negatives from."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from tqdm import tqdm

from dffdm._detection.sliding_window.scanner import MIN_OBJECT_SIZE, to_gray
from dffdm._geometry import boxes
from dffdm._image import loading
from dffdm._image.directories import list_images
from dffdm._utils.arrays import Array
from dffdm.datasets import LabelledPicture
from dffdm.errors import DataError

OBJECT_SIZE, CONTEXT = 36, 24  # pixels; the context on each side is for the features' margin and for jitter
CROP_BORDER = 3  # pixels of that context that a crop file supplies; the rest is mirrored
MIN_STRIP_LENGTH = 8  # an image this many times as tall as wide is a strip of square crops
MAX_SCENE_SIZE = 1024
MAX_OBJECTS = 14_000


class Scene(NamedTuple):
    file: Path
    boxes: Array = np.empty((0, 4))  # of all objects, ignored ones included

    def load(self) -> tuple[Image.Image, Array]:
        pixels, width, height = loading.load(self.file, detail=lambda *size: MAX_SCENE_SIZE / max(size))
        gray = to_gray(pixels)
        gray.thumbnail((MAX_SCENE_SIZE, MAX_SCENE_SIZE))
        return gray, self.boxes * ((gray.width / width, gray.height / height) * 2)


class TrainingSet(NamedTuple):
    crop_files: list[Path]
    annotations: Sequence[LabelledPicture]
    scenes: list[Scene]

    @classmethod
    def from_directories(cls, crops: Path, backgrounds: Path) -> TrainingSet:
        return cls(_list_images(crops), (), list(map(Scene, _list_images(backgrounds))))

    @classmethod
    def from_annotations(cls, annotations: Sequence[LabelledPicture]) -> TrainingSet:
        shuffled = [annotations[int(index)] for index in np.random.default_rng(0).permutation(len(annotations))]
        return cls([], shuffled, [Scene(image.file, image.boxes) for image in shuffled])

    def load_objects(self) -> tuple[Array, float]:
        """Return gray patches with an object at the center of each, and the objects' median aspect ratio."""
        files = tqdm(self.crop_files, "Reading crops", leave=False, disable=None)
        objects = [crop for file in files for crop in _read_crops(file)]
        for annotation in tqdm(self.annotations, "Cropping objects", leave=False, disable=None):
            if len(objects) < MAX_OBJECTS:
                objects += _crop_objects(annotation)
        if not objects:
            raise DataError(f"the dataset has no crop, and no box of {MIN_OBJECT_SIZE} pixels or more")
        patches, aspect_ratios = zip(*objects, strict=True)
        selected = np.random.default_rng(0).permutation(patches)[:MAX_OBJECTS]
        return selected, round(float(np.median(aspect_ratios).clip(0.1, 10)), 3)


def find_course_directories(root: Path) -> tuple[Path, Path] | None:
    """The crops and backgrounds of James Hays's course dataset, whose only label file is for its test scenes."""
    crops, backgrounds = next(root.glob("caltech_faces*"), None), root / "train_non_face_scenes"
    return (crops, backgrounds) if crops and backgrounds.is_dir() else None


def crop_patch(gray: Image.Image, box: Array, size: int, context: int) -> Array:
    """Resize `box` to `size` pixels square, with `context` more on each side. The image border is replicated."""
    scale = np.tile(size / (box[2:] - box[:2]), 2)
    expanded = box + np.repeat((-context, context), 2) / scale
    clipped = boxes.clip_boxes(expanded, *gray.size)
    left, top, right, bottom = np.rint(abs(clipped - expanded) * scale).astype(int).tolist()
    size += 2 * context
    patch = gray.resize((size - left - right, size - top - bottom), Image.Resampling.BILINEAR, tuple(clipped))
    padding = (top, bottom), (left, right)
    return np.pad(np.asarray(patch), padding, "edge") if np.any(padding) else np.asarray(patch)


def _list_images(path: Path) -> list[Path]:
    files = list(list_images(path)) if path.is_dir() else [path]
    if not files:
        raise DataError(f"{path}: it holds no images")
    return files


def _read_crops(file: Path) -> Iterator[tuple[Array, float]]:
    gray = to_gray(loading.load(file).pixels)
    width, height = gray.size
    crop_height = width if height >= MIN_STRIP_LENGTH * width and height % width == 0 else height
    size = OBJECT_SIZE + 2 * CROP_BORDER
    for top in range(0, height, crop_height):
        crop = gray.crop((0, top, width, top + crop_height)).resize((size, size))
        yield np.pad(np.asarray(crop), CONTEXT - CROP_BORDER, "symmetric"), width / crop_height


def _crop_objects(annotation: LabelledPicture) -> Iterator[tuple[Array, float]]:
    areas = boxes.compute_area(annotation.faces)
    visible_areas = boxes.compute_area(boxes.clip_boxes(annotation.faces, annotation.width, annotation.height))
    usable = annotation.faces[(areas >= MIN_OBJECT_SIZE**2) & (visible_areas > areas / 2)]
    if len(usable):
        gray = to_gray(annotation.pixels())
        for box in usable:
            yield crop_patch(gray, box, OBJECT_SIZE, CONTEXT), float((box[2] - box[0]) / (box[3] - box[1]))
