"""Hard-negative mining, and the patches that refinement networks are trained on."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from random import Random
from typing import NamedTuple

import cv2
import numpy as np
from tqdm import tqdm

from dffdm._detection.cascade.settings import RefinementStage
from dffdm._geometry import boxes
from dffdm._utils.arrays import Array, ImageArray
from dffdm._utils.outputs import create_output
from dffdm._utils.parallel import get_cpu_count, map_ordered
from dffdm.datasets import LabelledPicture
from dffdm.detector import Detector
from dffdm.training.augmentation import sample_log_uniform
from dffdm.training.images import TrainingImage, decode_pyramid

PATCH_CONTEXT = 2.3  # a patch's size over that of its subject, which is a face or a negative
# Coordinates are relative to the subject's center, in units of its longer side.
PATCH_LABEL = np.dtype(
    [
        ("is_face", "f4"),
        ("box_size", "f4", 2),
        ("landmarks", "f4", (5, 2)),
        ("landmark_weight", "f4"),
        ("sampling_weight", "f4"),
        ("resolution", "f4"),  # the subject's size in its image, in pixels
        ("is_face_free", "f4"),  # its image has no face, so distillation leaves its target at 0
    ]
)
MAX_NEGATIVE_IOU = 0.15
MIN_FACE_SIZE = 12  # pixels
MIN_SIZE_FOR_PARTS = 80  # pixels; a part of a smaller face is too blurred to be a useful negative
MAX_FACES, MAX_NEGATIVES = 30, 10  # of one image
MIN_RANDOM_NEGATIVES = 2000  # in a dataset, since a small one has few false positives
RANDOM_NEGATIVE_SCORE, PART_SCORE = 0.0005, 0.008  # a negative is sampled in proportion to the root of its score


class Negative(NamedTuple):
    image: TrainingImage
    center: Array
    size: float  # the longer side
    score: float


class Patches(NamedTuple):
    pixels: ImageArray  # (N, size, size, 3), memory-mapped
    labels: Array  # (N,) of PATCH_LABEL


def mine_hard_negatives(image: TrainingImage, detectors: Sequence[Detector]) -> list[Negative]:
    """The false positives of `detectors`, highest score first."""
    negatives = []
    for faces in (detector.detect(image.pyramid[0]) for detector in detectors):
        for box, score in zip(faces.fields["unclipped_boxes"], faces.scores.tolist(), strict=True):
            if _is_background(image, box):
                negatives.append(Negative(image, (box[:2] + box[2:]) / 2, float((box[2:] - box[:2]).max()), score))
    return sorted(negatives, key=lambda negative: -negative.score)


def compute_patch_size(stage: RefinementStage) -> int:
    """The side, in pixels, at which a patch is as sharp as the crops that `stage` sees at inference."""
    return round(stage.input_size * PATCH_CONTEXT / stage.context)


def mine_patches(
    annotations: Sequence[LabelledPicture], detectors: Sequence[Detector], patch_size: int, file: Path
) -> Patches:
    """Crop a patch around each face and each negative. `file` caches them: all the pixels, then all the labels."""
    if not file.exists():
        crop = partial(_crop_patches, detectors, patch_size, MIN_RANDOM_NEGATIVES / len(annotations))
        results = map_ordered(lambda annotation: list(crop(annotation)), annotations, get_cpu_count())
        labels = []
        with create_output(file, overwrite=True) as temporary, temporary.open("wb") as stream:
            for patches in tqdm(results, "Mining patches", len(annotations), leave=False, disable=None):
                stream.writelines(pixels.data for pixels, _ in patches)
                labels += [label for _, label in patches]
            stream.write(np.array(labels, PATCH_LABEL).data)
    patch_bytes = 3 * patch_size**2
    count = file.stat().st_size // (patch_bytes + PATCH_LABEL.itemsize)
    pixels = np.memmap(file, np.uint8, "c", shape=(count, patch_size, patch_size, 3))
    return Patches(pixels, np.fromfile(file, PATCH_LABEL, offset=count * patch_bytes))


def _crop_patches(
    detectors: Sequence[Detector], patch_size: int, random_count: float, annotation: LabelledPicture
) -> Iterator[tuple[Array, tuple]]:
    image, rng = TrainingImage.from_pyramid(decode_pyramid(annotation), annotation), Random(annotation.file.name)
    face_sizes = image.sizes.max(1)
    indices = np.flatnonzero(~image.ignore & (face_sizes >= MIN_FACE_SIZE)).tolist()
    indices = rng.sample(indices, min(len(indices), MAX_FACES))
    negatives = mine_hard_negatives(image, detectors)[:MAX_NEGATIVES]
    for index in indices:
        center, size, label_weight = image.centers[index], face_sizes[index], 1 - image.is_pseudo_label[index] / 2
        landmarks = (image.landmarks[index] - center) / size
        landmark_weight = np.isfinite(landmarks).all() * label_weight * min(size / 40, 1)
        context_fraction = min(min(image.size) / size / PATCH_CONTEXT, 1)  # tight crops are plentiful, and too easy
        weight = label_weight * context_fraction**2 * min(size / 28, 1) / len(indices) ** 0.2
        label = 1, image.sizes[index] / size, np.nan_to_num(landmarks), landmark_weight, weight, size, 0
        yield _crop_patch(image, center, size, patch_size), label
        if size >= MIN_SIZE_FOR_PARTS and rng.random() < 0.3:
            part_center = center + image.sizes[index] * [rng.uniform(-0.4, 0.4) for _ in "xy"]
            negatives.append(Negative(image, part_center, size * rng.uniform(0.2, 0.33), PART_SCORE))
    for _ in range(int(random_count + rng.random())):
        center, size = image.sample_point(rng), min(image.size) * sample_log_uniform(rng, 0.1, 0.7)
        if _is_background(image, np.r_[center - size / 2, center + size / 2]):
            negatives.append(Negative(image, center, size, RANDOM_NEGATIVE_SCORE))
    for _, center, size, score in negatives:
        yield _crop_patch(image, center, size, patch_size), (0, 1, 0, 0, score**0.5, size, not len(image.centers))


def _is_background(image: TrainingImage, box: Array) -> bool:
    return bool((boxes.compute_iou(box, image.boxes) < MAX_NEGATIVE_IOU).all())


def _crop_patch(image: TrainingImage, center: Array, size: float, patch_size: int) -> Array:
    """Outside the image, the patch has its mean color."""
    step = size * PATCH_CONTEXT / patch_size
    level = min(max(int(np.log2(step) + 0.4), 0), len(image.pyramid) - 1)
    step, center = step / 2**level, center / 2**level
    matrix = np.c_[np.eye(2) * step, center - step * (patch_size - 1) / 2 - 0.5]
    flags, fill = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, cv2.mean(image.pyramid[-1])
    return cv2.warpAffine(image.pyramid[level], matrix, (patch_size, patch_size), flags=flags, borderValue=fill)
