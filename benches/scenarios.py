"""Kinds of image in which a detector must find every face, or none. The portraits and photos are the caller's."""

import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np
from PIL import Image

from dffdm import datasets
from dffdm._geometry import boxes
from dffdm._utils.arrays import Array, ImageArray

type Detect = Callable[[ImageArray | bytes], Array]  # to rows of x1, y1, x2, y2 and a score
CAMERA, PHOTO = 0.1, 0.03  # the defaults' `min_face`
TINY = 0.005  # a `min_face` that reaches the limit of 10 pixels in a photo of up to 2,000
TINY_FACE_HEIGHTS = 10, 20  # pixels
FRAME_SIZE = 1280, 720
MATCH_IOU, FALSE_POSITIVE_IOU = 0.4, 0.15  # lenient, since detectors differ in their style of box
LAST_TRAINING_SUBJECT, SIDE_AZIMUTHS = 28, range(50, 96)  # of Yale B
NO_BOXES = np.empty((0, 4))


class Portrait(NamedTuple):
    image: Image.Image
    box: Array


class Case(NamedTuple):
    image: ImageArray | bytes
    expected: Array
    ignored: Array = NO_BOXES


class Outcome(NamedTuple):
    """A detector's scores on some cases, from which its errors at any threshold follow."""

    face_scores: Array  # of each expected face's best match, or 0
    false_positive_scores: Array
    image_scores: Array  # of each image's best false positive, or 0

    def compute_recall(self, threshold: float) -> float:
        return float(np.mean(self.face_scores >= threshold))

    def count_false_positives(self, threshold: float) -> int:
        return int(np.sum(self.false_positive_scores >= threshold))

    def count_false_images(self, threshold: float) -> int:
        return int(np.sum(self.image_scores >= threshold))

    def find_threshold(self, false_positive_count: int) -> float:
        """The lowest that gives no more false positives than this."""
        scores = np.sort(np.r_[self.false_positive_scores, np.zeros(false_positive_count + 1)])
        return float(scores[-1 - false_positive_count]) + 1e-7


def match_boxes(detected: Array, case: Case) -> tuple[Array, Array]:
    """(detections, expected faces): whether they match; and (detections,): whether each is a false positive."""
    is_match = boxes.compute_iou(detected[:, None], case.expected) >= MATCH_IOU
    ious = boxes.compute_iou(detected[:, None], np.concatenate([case.expected, case.ignored]))
    return is_match, (ious < FALSE_POSITIVE_IOU).all(1)


def run_cases(detect: Detect, cases: Iterable[Case]) -> Outcome:
    face_scores, false_scores = [], []
    for case in cases:
        rows = detect(case.image)
        is_match, is_false = match_boxes(rows[:, :4], case)
        face_scores.append((is_match * rows[:, 4:5]).max(0, initial=0))
        false_scores.append(rows[is_false, 4])
    image_scores = np.array([scores.max(initial=0) for scores in false_scores])
    return Outcome(np.concatenate(face_scores), np.concatenate(false_scores), image_scores)


def paste_portrait(portrait: Portrait, height: float, frame: Image.Image, tile: Sequence[int], rng: Random) -> Array:
    """Paste it with its face of that height near the middle of `tile`, and return the face's box."""
    scale, (left, top, right, bottom) = height / (portrait.box[3] - portrait.box[1]), tile
    scaled = portrait.image.resize([round(side * scale) for side in portrait.image.size], Image.Resampling.LANCZOS)
    tile_size = np.array([right - left, bottom - top])
    center = tile_size / 2 + np.maximum(tile_size - height, 0) * [rng.uniform(-0.2, 0.2) for _ in "xy"]
    shift = np.rint(center - (portrait.box[:2] + portrait.box[2:]) / 2 * scale).astype(int)
    region = frame.crop((left, top, right, bottom))
    region.paste(scaled, shift.tolist())
    frame.paste(region, (left, top))
    return portrait.box * scale + np.tile(np.add(shift, (left, top)), 2)


class SceneComposer:
    """Pastes portraits on plain colors and on `backgrounds`, which have no faces."""

    def __init__(self, portraits: Sequence[Portrait], backgrounds: Sequence[Image.Image]) -> None:
        self.portraits, self.backgrounds, self.rng = portraits, backgrounds, Random(0)

    def make_galleries(self) -> list[Case]:
        return [self._make_grid(FRAME_SIZE, count, count, (80, 100)) for count in (3, 4) for _ in range(12)]

    def make_onlookers(self) -> Iterator[Case]:
        for onlooker in self.portraits:
            frame = self._make_background(FRAME_SIZE)
            owner_box = paste_portrait(self.rng.choice(self.portraits), 320, frame, (0, 0, 860, 720), self.rng)
            onlooker_box = paste_portrait(onlooker, 90, frame, (860, 60, 1280, 480), self.rng)
            yield Case(np.array(frame), onlooker_box[None], owner_box[None])

    def make_small_face_frames(self) -> list[Case]:
        return [self._make_grid(FRAME_SIZE, 1, 1, (1.1 * CAMERA * FRAME_SIZE[1],) * 2) for _ in range(150)]

    def make_small_face_jpegs(self) -> Iterator[Case]:
        for _ in range(8):
            case = self._make_grid((4000, 3000), 5, 4, (1.1 * PHOTO * 3000,) * 2)
            Image.fromarray(case.image).save(file := io.BytesIO(), "JPEG", quality=90)
            yield case._replace(image=file.getvalue())

    def make_panoramas(self) -> list[Case]:
        return [self._make_grid((16000, 1000), 40, 1, (42, 42)) for _ in range(4)]

    def _make_background(self, size: tuple[int, int]) -> Image.Image:
        if self.rng.random() < 0.5:
            return Image.new("RGB", size, (self.rng.randrange(20, 220),) * 3)
        return self.rng.choice(self.backgrounds).resize(size, Image.Resampling.BILINEAR)

    def _make_grid(self, size: tuple[int, int], columns: int, rows: int, heights: tuple[float, float]) -> Case:
        frame, width, height = self._make_background(size), size[0] // columns, size[1] // rows
        expected = []
        for x, y in np.ndindex(columns, rows):
            tile = x * width, y * height, (x + 1) * width, (y + 1) * height
            portrait, face_height = self.rng.choice(self.portraits), self.rng.uniform(*heights)
            expected.append(paste_portrait(portrait, face_height, frame, tile, self.rng))
        return Case(np.array(frame), np.array(expected))


def load_cases(photos: Iterable[datasets.LabelledPicture], min_face: float) -> Iterator[Case]:
    """The faces above `min_face` are expected, unless their labels say to ignore them."""
    for photo in photos:
        is_large = boxes.to_xywh(photo.boxes)[:, 2:].max(1, initial=0) >= min_face * min(photo.width, photo.height)
        is_expected = is_large & ~photo.ignore
        yield Case(photo.pixels(), photo.boxes[is_expected], photo.boxes[~is_expected])


def load_tiny_face_cases(photos: Iterable[datasets.LabelledPicture]) -> Iterator[Case]:
    for photo in photos:
        heights = boxes.to_xywh(photo.boxes)[:, 3]
        is_expected = (heights >= TINY_FACE_HEIGHTS[0]) & (heights < TINY_FACE_HEIGHTS[1]) & ~photo.ignore
        yield Case(photo.pixels(), photo.boxes[is_expected], photo.boxes[~is_expected])


def load_side_lit_cases(directory: Path) -> Iterator[Case]:
    """The subjects of Yale B whom no shipped model is trained on, each in a dark frame of 640x480."""
    for file in sorted(directory.rglob("*A*E*.pgm")):
        subject, azimuth = map(int, re.findall(r"B(\d+)_P00A.(\d+)", file.name)[0])
        if subject > LAST_TRAINING_SUBJECT and azimuth in SIDE_AZIMUTHS:
            frame = Image.new("L", (640, 480), 20)
            frame.paste(Image.open(file), (236, 144))
            yield Case(np.array(frame.convert("RGB")), np.array([[231, 113, 409, 358]]))


def make_scenarios(
    composer: SceneComposer, photos: Sequence[datasets.LabelledPicture], **face_free: Sequence[datasets.LabelledPicture]
) -> dict[tuple[str, float], list[Case]]:
    """By title, and by the `min_face` of the default that they are for."""
    scenarios: dict[tuple[str, float], Iterable[Case]] = {
        ("a call's gallery", CAMERA): composer.make_galleries(),
        ("an onlooker behind the owner", CAMERA): composer.make_onlookers(),
        ("a face a tenth above min_face", CAMERA): composer.make_small_face_frames(),
        ("faces a tenth above min_face, 12 MP", PHOTO): composer.make_small_face_jpegs(),
        ("a panorama", PHOTO): composer.make_panoramas(),
    }
    for title, images in {"group photos": photos, **face_free}.items():
        scenarios |= {(title, min_face): load_cases(images, min_face) for min_face in (CAMERA, PHOTO)}
    return {key: list(cases) for key, cases in scenarios.items()}
