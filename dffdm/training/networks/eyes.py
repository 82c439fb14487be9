"""Samples and losses for the eye network: crops of one eye, some behind drawn glasses."""

import cmath
from random import Random

import cv2
import numpy as np
from torch import Tensor
from torch.nn import functional as F

from dffdm._detection.landmarks.roi import Roi, compute_eye_rois, compute_points_roi
from dffdm._detection.landmarks.settings import (
    EYE_OPEN,
    EYE_OUTPUT_CHANNELS,
    EYE_SHAPES,
    GAZE,
    IRIS,
    EyeSettings,
    LandmarkSettings,
)
from dffdm._geometry import rotations
from dffdm._geometry.blendshapes import EYE_BLENDSHAPES
from dffdm._utils.arrays import FloatArray, ImageArray
from dffdm.training.augmentation import PhotometricAugmenter
from dffdm.training.networks import landmarks
from dffdm.training.networks.module import GraphModule
from dffdm.training.networks.sample_pool import SamplePool
from dffdm.training.networks.sampler import Batch, ImageSampler

DEFAULT_SETTINGS = EyeSettings(input_size=28, corner_scale=0.22, face_scale=0.11, open_weight=0.6)
LOSS_WEIGHTS = {"iris": 1.0, "gaze": 3.0, "open": 1.0, "blendshapes": 1.0}
POSITION_JITTER, SIZE_JITTER, ANGLE_JITTER = 0.03, 0.06, 0.06  # standard deviations


class EyeSampler(ImageSampler):
    def __init__(self, pool: SamplePool, settings: LandmarkSettings) -> None:
        assert settings.eyes
        super().__init__(pool, settings.eyes.input_size)
        self.offset_scale, self.augment = settings.offset_scale, PhotometricAugmenter(self.size, 0.08)
        faces, self.cumulative_weights = landmarks.list_labeled_faces(pool, ["irises", "eye_gaze", "eyes_open"])
        self.faces = []
        for image, index, points in faces:
            rois = compute_eye_rois(points, compute_points_roi(points, settings), settings.eyes)
            irises = landmarks.scale_points(image, image.annotation.irises[index]).tolist()
            gaze = complex(*rotations.gaze_to_direction(image.annotation.eye_gaze[index])[:2])
            self.faces.append((image, index, rois, irises, gaze))

    def render_sample(self, pixels: ImageArray, rng: Random) -> FloatArray:
        ((image, index, rois, irises, gaze),) = rng.choices(self.faces, cum_weights=self.cumulative_weights)
        eye = rng.randrange(2)
        center, top = rois[eye]
        center += top * complex(rng.gauss(0, POSITION_JITTER), rng.gauss(0, POSITION_JITTER))
        top *= cmath.exp(complex(rng.gauss(0, SIZE_JITTER), rng.gauss(0, ANGLE_JITTER)))
        landmarks.render_roi(image, Roi(center, top), eye == 1, pixels, rng)
        if rng.random() < 0.2:
            draw_glasses(pixels, rng)
        if rng.random() < 0.12:
            landmarks.reduce_resolution(pixels, rng)
        if rng.random() < 0.5:
            self.augment(pixels, rng)

        row, labels, sign = np.empty(EYE_OUTPUT_CHANNELS, np.float32), image.annotation, 1 - 2 * eye
        iris, gaze = (irises[eye] - center) / top / self.offset_scale, gaze * abs(top) / top
        row[IRIS], row[GAZE] = (sign * iris.real, iris.imag), (sign * gaze.real, gaze.imag)
        row[EYE_OPEN], row[EYE_SHAPES] = labels.eyes_open[index, eye], labels.blendshapes[index, EYE_BLENDSHAPES[eye]]
        return row[None]


def draw_glasses(pixels: ImageArray, rng: Random) -> None:
    """A round or rectangular rim, and often a reflection in the lens."""
    size = len(pixels)
    x, y = (round(size * rng.gauss(0.5, 0.08)) for _ in range(2))
    half_width, half_height = round(size * rng.uniform(0.42, 0.7)), round(size * rng.uniform(0.25, 0.55))
    color, thickness = [rng.uniform(0, 60 if rng.random() < 0.75 else 255)] * 3, rng.randint(1, 3)
    if rng.random() < 0.5:
        cv2.ellipse(pixels, (x, y), (half_width, half_height), 0, 0, 360, color, thickness, cv2.LINE_AA)
    else:
        cv2.rectangle(pixels, (x - half_width, y - half_height), (x + half_width, y + half_height), color, thickness)
    if rng.random() < 0.7:
        center = [size * rng.gauss(0.5, 0.2) for _ in range(2)]
        axes = size * rng.uniform(0.06, 0.6), size * rng.uniform(0.06, 0.35)
        glare, opacity = pixels.copy(), rng.uniform(0.15, 0.75)
        color = [rng.uniform(190, 255) for _ in range(3)]
        cv2.ellipse(glare, (center, axes, rng.uniform(0, 180)), color, cv2.FILLED, cv2.LINE_AA)
        cv2.addWeighted(glare, opacity, pixels, 1 - opacity, 0, pixels)


def compute_losses(network: GraphModule, batch: Batch) -> dict[str, Tensor]:
    """An output with no label has no loss."""
    predicted = network(batch.inputs)[0].flatten(1).float()
    is_known, expected = batch.targets.isfinite(), batch.targets.nan_to_num()
    errors = (predicted - expected) * is_known
    entropy = F.binary_cross_entropy_with_logits(predicted, expected.clamp(0, 1), is_known.float(), reduction="none")
    terms = {
        "iris": errors[:, IRIS].norm(dim=1),
        "gaze": errors[:, GAZE].norm(dim=1),
        "open": entropy[:, EYE_OPEN],
        "blendshapes": entropy[:, EYE_SHAPES],
    }
    return {name: LOSS_WEIGHTS[name] * term.mean() for name, term in terms.items()}
