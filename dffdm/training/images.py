"""Annotated images held as pyramids, and the affine warps that make training samples from them."""

import math
import mmap
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

import cv2
import numpy as np
from tqdm import tqdm

from dffdm._geometry import boxes
from dffdm._geometry.face_points import MIRRORED_LANDMARKS
from dffdm._utils.arrays import Array, FloatArray, ImageArray
from dffdm._utils.parallel import get_cpu_count, map_ordered
from dffdm.datasets import LabelledPicture

type Point = Sequence[float] | Array
MIN_PYRAMID_SIZE = 24  # pixels on the short side
MAX_IMAGE_SIZE, MAX_FACE_SIZE = 1024, 200  # an image is downscaled until it and its smallest face are no larger
LOG_ASPECT_DEVIATION = 0.05


class WarpedFaces(NamedTuple):
    """An image's faces in a frame's coordinates. Some may be outside the frame."""

    boxes: FloatArray  # (N, 4), unclipped
    visible_boxes: FloatArray  # (N, 4), clipped to the frame
    landmarks: FloatArray  # (N, 5, 2)

    @property
    def visible_fractions(self) -> Array:
        return boxes.compute_area(self.visible_boxes) / boxes.compute_area(self.boxes)


@dataclass(frozen=True, eq=False)
class TrainingImage:
    pyramid: list[ImageArray]  # each level is half the size of the last; coordinates are pixels of level 0
    annotation: LabelledPicture
    centers: FloatArray  # (N, 2)
    sizes: FloatArray  # (N, 2)
    landmarks: FloatArray  # (N, 5, 2), NaN if unknown
    ignore: Array  # (N,)
    is_pseudo_label: Array  # (N,)

    @classmethod
    def from_pyramid(cls, pyramid: list[ImageArray], annotation: LabelledPicture) -> TrainingImage:
        scale = np.divide(pyramid[0].shape[1::-1], (annotation.width, annotation.height), dtype=np.float32)
        low, high = annotation.boxes[:, :2] * scale, annotation.boxes[:, 2:] * scale
        is_pseudo_label = np.array([face.get("labelled_by") == "model" for face in annotation.face_labels], bool)
        centers, sizes = (low + high) / 2, np.maximum(high - low, 1)
        return cls(
            pyramid, annotation, centers, sizes, annotation.landmarks * scale, annotation.ignore, is_pseudo_label
        )

    @property
    def source(self) -> str:
        """The name of the dataset that it belongs to, which is that of its directory."""
        return self.annotation.file.parent.name

    @property
    def size(self) -> tuple[int, int]:
        return self.pyramid[0].shape[1], self.pyramid[0].shape[0]

    @property
    def boxes(self) -> FloatArray:
        return np.concatenate([self.centers - self.sizes / 2, self.centers + self.sizes / 2], 1)

    def sample_point(self, rng: Random) -> Array:
        return np.multiply(self.size, (rng.uniform(0.2, 0.8), rng.uniform(0.2, 0.8)))

    def paste(
        self,
        frame: ImageArray,
        point: Point,
        target: Point,
        scale: float,
        roll: float,
        rng: Random,
        border: int = cv2.BORDER_TRANSPARENT,
    ) -> WarpedFaces:
        """Draw the image on `frame` with `point` at `target`, rotated by `roll` radians and randomly mirrored."""
        aspect, flip = math.exp(rng.gauss(0, LOG_ASPECT_DEVIATION)), rng.choice((-1, 1))
        cos, sin = scale * math.cos(roll), scale * math.sin(roll)
        linear = np.array([[cos * aspect * flip, -sin * aspect], [sin / aspect * flip, cos / aspect]], np.float32)
        shift = np.asarray(target, np.float32) - linear @ np.asarray(point, np.float32)
        self.warp(frame, linear, shift, rng, border)

        centers = self.centers @ linear.T + shift
        half_sizes = np.sqrt(self.sizes**2 @ (linear**2).T) / 2  # the bounds of the box's inscribed ellipse
        warped = np.concatenate([centers - half_sizes, centers + half_sizes], 1)
        landmarks = self.landmarks[:, MIRRORED_LANDMARKS] if flip < 0 else self.landmarks
        return WarpedFaces(warped, boxes.clip_boxes(warped, frame.shape[1], len(frame)), landmarks @ linear.T + shift)

    def warp(self, frame: ImageArray, linear: Array, shift: Array, rng: Random, border: int) -> None:
        """Draw each point p of the image at `linear @ p + shift`. The random pyramid level varies the sharpness."""
        level = int(rng.uniform(0, 0.9) - math.log2(math.hypot(*linear[:, 0])))
        level = min(max(level, 0), len(self.pyramid) - 1)
        matrix = np.empty((2, 3), np.float32)
        matrix[:, :2] = linear * 2**level
        matrix[:, 2] = shift + (matrix[:, 0] + matrix[:, 1]) / 2 - 0.5  # OpenCV's origin is a pixel's center
        cv2.warpAffine(self.pyramid[level], matrix, frame.shape[1::-1], frame, cv2.INTER_LINEAR, border)


def load_images(annotations: Sequence[LabelledPicture]) -> list[TrainingImage]:
    """Decode each image once, into a memory-mapped temporary file, so that a dataset may exceed the memory."""
    if not annotations:
        return []
    with tempfile.TemporaryFile() as file:
        pyramids = map_ordered(decode_pyramid, annotations, get_cpu_count())
        layouts = [
            [(level.shape, file.tell(), file.write(level.data)) for level in pyramid]
            for pyramid in tqdm(pyramids, "Reading images", len(annotations), leave=False, disable=None)
        ]
        file.flush()
        store = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
    views = ([store[start : start + size].reshape(shape) for shape, start, size in layout] for layout in layouts)
    return list(map(TrainingImage.from_pyramid, views, annotations, strict=True))


def decode_pyramid(annotation: LabelledPicture) -> list[ImageArray]:
    pixels = annotation.pixels()
    face_sizes = boxes.to_xywh(annotation.faces)[:, 2:].max(1)
    face_scale = MAX_FACE_SIZE / max(face_sizes.min(), 1) if len(face_sizes) else 1
    return build_pyramid(pixels, min(1, MAX_IMAGE_SIZE / max(pixels.shape), face_scale))


def build_pyramid(pixels: ImageArray, scale: float = 1) -> list[ImageArray]:
    size = max(round(pixels.shape[1] * scale), 1), max(round(pixels.shape[0] * scale), 1)
    pyramid: list[Array] = [cv2.resize(np.ascontiguousarray(pixels), size, interpolation=cv2.INTER_AREA)]
    while min(pyramid[-1].shape[:2]) >= 2 * MIN_PYRAMID_SIZE:
        pyramid.append(cv2.resize(pyramid[-1], None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))
    return pyramid
