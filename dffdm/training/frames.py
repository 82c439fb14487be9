"""Renders front-camera frames from annotated images: one large face, often truncated by the frame's edge, or none."""

import math
from collections.abc import Sequence
from itertools import accumulate
from random import Random

import cv2
import numpy as np

from dffdm._geometry import boxes
from dffdm._utils.arrays import Array, FloatArray, ImageArray
from dffdm.training.augmentation import PhotometricAugmenter, sample_log_uniform
from dffdm.training.images import TrainingImage, WarpedFaces

SHORT_SIDE, LONG_SIDE = 360, 640
FACE_HEIGHT_RANGE = 150, 420
MIN_SOURCE_SIZE = 40  # pixels; a smaller face is too blurred when upscaled to a frame
MIN_VISIBLE_FRACTION = 0.48
PROBABILITIES = {"landscape": 0.3, "empty": 0.3, "scene": 0.25, "truncated": 0.45, "rolled": 0.12, "occluded": 0.1}


class FrameRenderer:
    def __init__(self, images: Sequence[TrainingImage]) -> None:
        """At least one of `images` must have a face."""
        self.backgrounds = [image for image in images if not len(image.ignore)]
        faces = [(image, index) for image in images for index in np.flatnonzero(~image.ignore)]
        self.faces = [(image, index) for image, index in faces if image.sizes[index].max() >= MIN_SOURCE_SIZE] or faces
        # A camera frame includes shoulders and background, so a tight crop is drawn less often than a face in a scene.
        area_ratios = (math.prod(image.size) / float(image.sizes[index].prod()) for image, index in self.faces)
        self.cumulative_weights = list(accumulate(min(ratio / 8, 1) ** 2 for ratio in area_ratios))
        self.augment = PhotometricAugmenter(LONG_SIDE, dim_probability=0.25)

    def render(self, rng: Random) -> tuple[ImageArray, FloatArray]:
        """A frame and the visible box of its face, which is all zeros if it has none."""
        shape = (SHORT_SIDE, LONG_SIDE) if rng.random() < PROBABILITIES["landscape"] else (LONG_SIDE, SHORT_SIDE)
        frame, box = np.empty((*shape, 3), np.uint8), np.zeros(4, np.float32)
        self._fill_background(frame, rng)
        if rng.random() > PROBABILITIES["empty"]:
            box = self._paste_face(frame, rng)
        elif rng.random() < PROBABILITIES["scene"] or not self.backgrounds:
            self._paste_scene(frame, rng)
        self.augment(frame, rng)
        return frame, box

    def _fill_background(self, region: ImageArray, rng: Random) -> None:
        if not (self.backgrounds and region.size):
            region[:] = [rng.randrange(256) for _ in range(3)]
            return
        image, size = rng.choice(self.backgrounds), np.array(region.shape[1::-1])
        scale = sample_log_uniform(rng, 0.6, 1.8) * max(size / image.size)
        point = np.multiply(image.size, (rng.uniform(0.35, 0.65), rng.uniform(0.35, 0.65)))
        image.paste(region, point, size / 2, scale, rng.gauss(0, 0.15), rng, cv2.BORDER_REFLECT)

    def _paste_scene(self, frame: ImageArray, rng: Random) -> None:
        """Bodies, hands and clutter from an image of people, whose faces are erased."""
        ((image, index),) = rng.choices(self.faces, cum_weights=self.cumulative_weights)
        point = np.multiply(image.size, (rng.uniform(0.2, 0.8), rng.uniform(0.3, 0.9)))
        scale = sample_log_uniform(rng, *FACE_HEIGHT_RANGE) / image.sizes[index].max()
        warped = image.paste(frame, point, np.divide(frame.shape[1::-1], 2), scale, rng.gauss(0, 0.15), rng)
        self._erase_faces(frame, warped, rng)

    def _paste_face(self, frame: ImageArray, rng: Random) -> FloatArray:
        ((image, index),) = rng.choices(self.faces, cum_weights=self.cumulative_weights)
        scale = rng.uniform(*FACE_HEIGHT_RANGE) / image.sizes[index].max()
        face_size, frame_size = image.sizes[index] * scale, np.array(frame.shape[1::-1])
        center = face_size / 2 + (frame_size - face_size) * (rng.random(), rng.random())
        if rng.random() < PROBABILITIES["truncated"]:
            axis = rng.randrange(2)
            inset = (rng.uniform(MIN_VISIBLE_FRACTION, 0.85) - 0.5) * face_size[axis]
            center[axis] = rng.choice((inset, frame_size[axis] - inset))
        roll = rng.uniform(-0.8, 0.8) if rng.random() < PROBABILITIES["rolled"] else rng.gauss(0, 0.12)
        warped = image.paste(frame, image.centers[index], center, scale, roll, rng)
        box = warped.visible_boxes[index]
        face = _get_region(frame, box).copy()
        self._erase_faces(frame, warped, rng)
        _get_region(frame, box)[:] = face
        if rng.random() < PROBABILITIES["occluded"]:
            corner = box[:2] + (box[2:] - box[:2]) * (rng.uniform(0, 0.7), rng.uniform(0, 0.7))
            occluder = np.r_[corner, corner + (box[2:] - box[:2]) * rng.uniform(0.25, 0.5)]
            self._fill_background(_get_region(frame, occluder), rng)
        return box

    def _erase_faces(self, frame: ImageArray, warped: WarpedFaces, rng: Random) -> None:
        for box in warped.visible_boxes[warped.visible_fractions > 0.15]:
            self._fill_background(_get_region(frame, box), rng)


def _get_region(frame: ImageArray, box: Array) -> ImageArray:
    left, top, right, bottom = boxes.clip_boxes(box, frame.shape[1], frame.shape[0]).round().astype(int)
    return frame[top:bottom, left:right]
