"""Samples and losses for the landmark network: crops around faces with points or poses, and around no face."""

import cmath
import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from random import Random
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from dffdm._detection.landmarks import settings as channels
from dffdm._detection.landmarks.roi import Roi, compute_box_roi, compute_points_roi
from dffdm._detection.landmarks.settings import LandmarkSettings
from dffdm._engine.graph import Graph
from dffdm._engine.operations import Conv
from dffdm._geometry import face_points, rotations
from dffdm._image import resampling
from dffdm._utils.arrays import Array, FloatArray, ImageArray
from dffdm.datasets import LabelledPicture
from dffdm.errors import DataError, require
from dffdm.training.augmentation import PhotometricAugmenter, sample_key
from dffdm.training.images import TrainingImage
from dffdm.training.networks.module import GraphModule
from dffdm.training.networks.sample_pool import SamplePool
from dffdm.training.networks.sampler import Batch, ImageSampler

POINTS_WEIGHT = channels.OUTPUT_CHANNELS  # the targets' last column; the others are the network's outputs
LOSS_WEIGHTS = {"points": 1.0, "pose": 0.8, "eyes": 0.25, "mouth": 0.15, "presence": 0.15}
CROP_PROBABILITIES = {"tracked": 0.62, "detected": 0.26, "rotated": 0.03, "off target": 0.03, "background": 0.06}
# The standard deviations of a crop's position, logarithmic size and angle.
CROP_JITTER = {
    "tracked": (0.022, 0.04, 0.06),
    "detected": (0.06, 0.12, 0.2),
    "rotated": (0.06, 0.12, 0.6),
    "off target": (0.05, 0.2, 0.3),
}
PUBLISHER_OVERSAMPLING, RARE_OVERSAMPLING = 4, 2.5  # of a publisher's points, and of closed eyes or an open mouth
LIP_GAP_RANGE = 0.04, 0.55  # closed and wide open, over the distance from the eyes to the upper lip
BIAS_BATCHES, BIAS_BATCH_SIZE = 48, 64
MIN_EYE_WIDTH_RATIO = 0.8  # eyes are swapped only between frontal faces


class LabeledFace(NamedTuple):
    image: TrainingImage
    roi: Roi
    points: Array  # complex
    rotation: Array
    eyes_open: Array
    mouth_open: float
    points_weight: float

    @property
    def can_swap_eyes(self) -> bool:
        widths = [abs(self.points[eye][3] - self.points[eye][0]) for eye in face_points.EYES]
        return self.points_weight >= 1 and min(widths) > MIN_EYE_WIDTH_RATIO * max(widths) > 0


class LandmarkSampler(ImageSampler):
    def __init__(self, pool: SamplePool, settings: LandmarkSettings) -> None:
        super().__init__(pool, settings.input_size)
        self.settings, self.augment, self.mirrors = settings, PhotometricAugmenter(self.size, 0.1), True
        self.faces, weights = [], []
        for image in pool.images:
            for index in np.flatnonzero(~image.ignore).tolist():
                face = _read_face(image, index, settings)
                if np.isfinite(face.points).any() or np.isfinite(face.rotation).all():
                    self.faces.append(face)
                    is_publishers = np.isfinite(face.points).all() and not image.is_pseudo_label[index]
                    is_rare = (face.eyes_open < 0.5).any() or face.mouth_open > 0.6
                    weights.append(PUBLISHER_OVERSAMPLING**is_publishers * RARE_OVERSAMPLING**is_rare)
        self.cumulative_weights = list(accumulate(weights))
        frontal = [face for face in self.faces if face.can_swap_eyes]
        self.eye_sources = [[face for face in frontal if (face.eyes_open == state).all()] for state in (0, 1)]
        y, x = np.mgrid[-1:1:32j, -1:1:32j]
        self.eye_alpha = ((1 - np.hypot(x, y)) * 3).clip(0, 1).astype(np.float32)

    def render_sample(self, pixels: ImageArray, rng: Random) -> FloatArray:
        row, kind = np.full(POINTS_WEIGHT + 1, np.nan, np.float32), sample_key(CROP_PROBABILITIES, rng)
        row[channels.PRESENCE], row[POINTS_WEIGHT] = kind not in ("off target", "background"), 0
        if kind == "background":
            self.pool.fill_background(pixels, rng)
        else:
            (face,) = rng.choices(self.faces, cum_weights=self.cumulative_weights)
            face = self._render_face(face, jitter_roi(face.roi, kind, rng), pixels, rng)
            if all(self.eye_sources) and rng.random() < 0.14 and face.can_swap_eyes:
                self._swap_eyes(face, pixels, rng)
        if row[channels.PRESENCE]:
            row[channels.POINTS] = (face.points / self.size - (0.5 + 0.5j)).view(float) / self.settings.offset_scale
            row[channels.ROTATION], row[channels.EYES] = face.rotation.ravel(), face.eyes_open
            row[channels.MOUTH], row[POINTS_WEIGHT] = face.mouth_open, face.points_weight
        self._augment_crop(pixels, rng)
        return row[None]

    def _render_face(self, face: LabeledFace, roi: Roi, pixels: ImageArray, rng: Random) -> LabeledFace:
        """Draw `roi`, randomly mirrored, and return the labels in its coordinates."""
        flip = np.diag([rng.choice((-1, 1)) if self.mirrors else 1, 1, 1])
        transform = flip @ rotations.make_roll_matrix(1 / roi.top)
        render_roi(face.image, roi, flip[0, 0] < 0, pixels, rng)
        points, eyes_open = (face.points - roi.center) / roi.top, face.eyes_open.copy()
        if flip[0, 0] < 0:
            points, eyes_open = -points[face_points.MIRRORED].conj(), eyes_open[::-1]
        points = (points + 0.5 + 0.5j) * self.size
        return face._replace(points=points, rotation=transform @ face.rotation @ flip, eyes_open=eyes_open)

    def _swap_eyes(self, face: LabeledFace, pixels: ImageArray, rng: Random) -> None:
        """Closed eyes come from few datasets, and winks from hardly any. Open eyes keep a swap from being a cue."""
        source = rng.choice(rng.choice(self.eye_sources))
        for index in [rng.randrange(2)] if rng.random() < 0.5 else (0, 1):
            points, source_points = face.points[face_points.EYES[index]], source.points[face_points.EYES[index]]
            center, axis = (points[0] + points[3]) / 2, points[3] - points[0]
            similarity = axis / (source_points[3] - source_points[0])
            half_width, half_height = round(abs(axis)), round(0.65 * abs(axis))
            left, top = round(center.real) - half_width, round(center.imag) - half_height
            patch = pixels[max(top, 0) : top + 2 * half_height, max(left, 0) : left + 2 * half_width]
            if not half_height or patch.shape[:2] != (2 * half_height, 2 * half_width):
                continue
            shift, eye = points[0] - source_points[0] * similarity - complex(left, top), np.empty_like(patch)
            linear = rotations.make_roll_matrix(similarity)[:2, :2] * abs(similarity)
            source.image.warp(eye, linear, np.array([shift.real, shift.imag]), rng, cv2.BORDER_REPLICATE)
            alpha = cv2.resize(self.eye_alpha, patch.shape[1::-1])
            skin_mask = (alpha < 0.7).view(np.uint8)
            tint = np.add(cv2.mean(patch, skin_mask)[:3], 4) / np.add(cv2.mean(eye, skin_mask)[:3], 4)
            patch[:] = patch + (np.minimum(eye * tint, 255) - patch) * alpha[..., None]
            points[:] = points[0] + (source_points - source_points[0]) * similarity
            face.eyes_open[index] = source.eyes_open[index]

    def _augment_crop(self, pixels: ImageArray, rng: Random) -> None:
        face_size = self.size / self.settings.context
        if rng.random() < 0.55:
            self.pool.obscure_face(pixels, (self.size / 2, self.size / 2), face_size, rng)
        if rng.random() < 0.08:
            reduce_resolution(pixels, rng)
        if rng.random() < 0.7:
            self.augment(pixels, rng)
        if rng.random() < 0.09:  # the image ends beside or within the face, and the mean color follows
            rotated = np.rot90(pixels, rng.randrange(4))
            edge = max(int(self.size / 2 - face_size * rng.uniform(-0.05, 0.6)), 0)
            rotated[:edge] = resampling.compute_standardization(rotated[edge:])[0]


def render_roi(image: TrainingImage, roi: Roi, is_mirrored: bool, pixels: ImageArray, rng: Random) -> None:
    similarity, sign = len(pixels) / roi.top, -1 if is_mirrored else 1
    linear = np.array([[sign * similarity.real, -sign * similarity.imag], [similarity.imag, similarity.real]])
    shift = len(pixels) / 2 - linear @ (roi.center.real, roi.center.imag)
    image.warp(pixels, linear, shift, rng, cv2.BORDER_REPLICATE)


def reduce_resolution(pixels: ImageArray, rng: Random) -> None:
    small_size = rng.randrange(len(pixels) // 4, len(pixels) * 3 // 4)
    cv2.resize(cv2.resize(pixels, (small_size,) * 2, interpolation=cv2.INTER_AREA), pixels.shape[:2], pixels)


def scale_points(image: TrainingImage, points: Array) -> Array:
    """Convert labeled points to complex numbers in the pixels of `image`, which may have been downscaled."""
    return face_points.as_complex(points.astype(float) * image.size / (image.annotation.width, image.annotation.height))


def read_weight(image: TrainingImage, index: int, name: str) -> float:
    weight = image.annotation.face_labels[index].get(name, 1)
    if not (isinstance(weight, int | float) and 0 <= weight <= 100):
        raise DataError(f"{image.annotation.file}: {name} must be a number from 0 to 100, not {weight!r}")
    return weight


def jitter_roi(roi: Roi, kind: str, rng: Random) -> Roi:
    position, size, angle = CROP_JITTER[kind]
    offset = complex(rng.gauss(0, position), rng.gauss(0, position))
    if kind == "off target":
        offset += cmath.rect(rng.uniform(0.6, 0.9), rng.uniform(0, math.tau))
    similarity = cmath.exp(complex(rng.gauss(0, size), rng.gauss(0, angle)))
    return Roi(roi.center + offset * roi.top, roi.top * similarity)


def _read_face(image: TrainingImage, index: int, settings: LandmarkSettings) -> LabeledFace:
    labels = image.annotation
    points = scale_points(image, labels.points[index])
    rotation = rotations.euler_to_matrix(labels.poses[index])
    if np.isfinite(points).all():
        roi = compute_points_roi(points, settings)
    else:
        down = complex(*np.nan_to_num(rotation[:2, 1])) or 1j
        roi = compute_box_roi(image.boxes[index], down / abs(down) / 1j, settings)
    upper_lip, lower_lip = points[face_points.UPPER_LIP].mean(), points[face_points.LOWER_LIP].mean()
    eye_center = face_points.extract_landmarks(points)[:2].mean()
    mouth_open = np.interp(abs(lower_lip - upper_lip) / max(abs(upper_lip - eye_center), 1e-6), LIP_GAP_RANGE, (0, 1))
    weight = read_weight(image, index, "points_weight")
    return LabeledFace(image, roi, points, rotation, labels.eyes_open[index], float(mouth_open), weight)


def compute_losses(network: GraphModule, batch: Batch) -> dict[str, Tensor]:
    """An output with no label has no loss."""
    predicted = network(batch.inputs)[0].flatten(1).float()
    expected, weights = batch.targets[:, :POINTS_WEIGHT], batch.targets[:, POINTS_WEIGHT]
    is_known, expected = expected.isfinite(), expected.nan_to_num()
    errors, logits = (predicted - expected) * is_known, predicted.clone()
    logits[:, channels.EYES] -= math.log(RARE_OVERSAMPLING)  # without this prior correction, narrow eyes read as closed
    entropy = F.binary_cross_entropy_with_logits(logits, expected.clamp(0, 1), is_known.float(), reduction="none")
    terms = {
        "points": errors[:, channels.POINTS].unflatten(1, (-1, 2)).norm(dim=2) * weights[:, None],
        "pose": errors[:, channels.ROTATION].norm(dim=1),
        "eyes": entropy[:, channels.EYES],
        "mouth": entropy[:, channels.MOUTH] * weights,
        "presence": entropy[:, channels.PRESENCE],
    }
    return {name: LOSS_WEIGHTS[name] * term.mean() for name, term in terms.items()}


@torch.no_grad()
def remove_point_bias(graph: Graph, sampler: LandmarkSampler) -> Graph:
    """iBUG's labels lie about 1% of the eye distance to the right of their mirror images, which mirroring hides."""
    network, sampler.mirrors, points = GraphModule(graph), False, channels.POINTS
    batches = (sampler.sample_batch(BIAS_BATCH_SIZE, f"bias {index}") for index in range(BIAS_BATCHES))
    errors = [network(batch.inputs)[0].flatten(1)[:, points] - batch.targets[:, points] for batch in batches]
    *body, head = graph.operations
    assert isinstance(head, Conv)
    bias = head.bias.copy()
    bias[points] -= torch.cat(errors).nanmedian(0).values.nan_to_num().numpy()
    return replace(graph, operations=(*body, replace(head, bias=bias)))


def list_labeled_faces(
    pool: SamplePool, fields: Sequence[str]
) -> tuple[list[tuple[TrainingImage, int, Array]], list[float]]:
    """The image, index and points of each face with a label in `fields`, and the cumulative `sample_weight`."""
    faces = [
        (image, index, scale_points(image, image.annotation.points[index]))
        for image in pool.images
        for index in np.flatnonzero(find_labeled_faces(image.annotation, fields)).tolist()
    ]
    weights = list(accumulate(read_weight(image, index, "sample_weight") for image, index, _ in faces))
    require(weights and weights[-1] > 0, "every labeled face has a sample_weight of 0", DataError)
    return faces, weights


def find_labeled_faces(image: LabelledPicture, fields: Sequence[str]) -> Array:
    """The mask of the faces that have all 68 points and a label in one of `fields`."""
    return image.has_labels(*fields) & np.isfinite(image.points).all((1, 2)) & ~image.ignore
