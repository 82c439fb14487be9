"""The high-recall search, whose operating point is stored in the model."""

import math
from functools import partial
from typing import Any

import numpy as np

from dffdm._image.loading import DecodedImage, YuvImage
from dffdm._image.yuv import rotate_90
from dffdm._utils.arrays import Array
from dffdm.detector import Detector, ModelLike
from dffdm.faces import Faces

RECOGNIZABLE_SIZE = 20  # pixels
MIN_FACE_FACTOR = 0.6  # recall is low at exactly `min_face`, so a thorough search requests smaller faces
SIZE_TOLERANCE = 0.8  # of `blur_min_face`; a box may be smaller than its face
ROTATED_MARGIN = 0.25  # a rotated face must score this fraction of the way from the model's threshold to 1
CROWD_FACE_COUNT, CROWD_SIZE_RATIO = 3, 1.5  # this many reportable faces, within this ratio of a box's size
CROWD_THRESHOLD_FACTOR = 0.4  # of `weak_mask_threshold`; a model without one has no reliable scores this low
STILL_IMAGE_MIN_SCORE_SCALE = 0.15  # a face in a video has more frames in which to reach the refinement stages
DEFAULT_FACTORS = 0.6, 0.4  # of the threshold of a model with no `mask_threshold` and `weak_mask_threshold`


class FaceSearch:
    """Its arguments are those of `Hider`. No argument of `Detector` removes a box."""

    def __init__(
        self, model: ModelLike, blur_threshold: float | None, blur_min_face: float | None, **detector_arguments: Any
    ) -> None:
        if blur_threshold is not None and not 0 <= blur_threshold <= 1:
            raise ValueError(f"blur_threshold must be from 0 to 1, not {blur_threshold}")
        if blur_min_face is not None and not 1 <= blur_min_face < math.inf:
            raise ValueError(f"blur_min_face is in pixels and must be at least 1, not {blur_min_face}")
        self._blur_min_face = blur_min_face
        runtime = {name: detector_arguments.pop(name) for name in ("device", "threads") if name in detector_arguments}
        self._default = default = Detector(model, **runtime)
        if detector_arguments.get("max_faces") or default.model.kind == "svm_templates":
            raise ValueError("max_faces, or a model that detects one face only, would leave faces unmasked")

        overrides = {name: value for name, value in detector_arguments.items() if value is not None}
        overrides.pop("details", None)
        self.reporting_detector = default.with_options(**overrides)
        self._detectors = [default]  # what is reported without `overrides` is masked with them too
        if overrides:
            if blur_threshold is None and blur_min_face is None:
                self._detectors.append(default.with_options(photo=True))
            self._detectors += [self.reporting_detector, self.reporting_detector.with_options(suppress_contained=False)]

        settings = default.model.settings
        self.threshold = settings.get("mask_threshold") or DEFAULT_FACTORS[0] * default.threshold
        self.weak_threshold = settings.get("weak_mask_threshold") or DEFAULT_FACTORS[1] * default.threshold
        has_weak_threshold = settings.get("weak_mask_threshold") is not None
        self._crowd_threshold = CROWD_THRESHOLD_FACTOR * self.weak_threshold if has_weak_threshold else self.threshold
        if blur_threshold is not None:
            if not self.weak_threshold <= blur_threshold <= self.threshold:
                self.weak_threshold = blur_threshold
            if not self._crowd_threshold <= blur_threshold <= self.threshold:
                self._crowd_threshold = blur_threshold
            self.threshold = blur_threshold

    def detect_faces(
        self, image: DecodedImage | YuvImage, *, is_video: bool = False, is_thorough: bool = True
    ) -> tuple[Faces, Faces]:
        """The faces to mask, of which several may be one person's; and those that may only continue a track.

        In a still image, a crowd takes the role of a track: a weak detection of its faces' size is masked.
        `is_thorough=False` skips rotated faces, and has a lower recall for the smallest ones.
        """
        short_side = min(image.width, image.height)
        if self._blur_min_face is None:
            min_face = min(RECOGNIZABLE_SIZE / short_side, self._default.min_face)
        else:
            min_face = min(self._blur_min_face / short_side, 1)
        detector = self._default.with_options(
            threshold=self.weak_threshold if is_video else self._crowd_threshold,
            min_face=min_face * MIN_FACE_FACTOR if is_thorough else min_face,
            suppress_contained=False,
        )
        is_cascade = detector.model.kind == "cascade"
        options = {"min_score_scale": STILL_IMAGE_MIN_SCORE_SCALE} if is_cascade and not is_video else {}
        upright = self._drop_small_faces(detector.with_options(**options).detect(image))
        is_strong = upright.scores >= self.threshold
        if not is_video:
            is_strong |= is_in_crowd(_compute_sizes(upright), upright.scores >= self._default.threshold)
        parts = [upright[is_strong]]
        if is_thorough and is_cascade:
            # Rotated faces are rare, and three more passes at `threshold` would quadruple the false positives.
            threshold = self._default.threshold + ROTATED_MARGIN * (1 - self._default.threshold)
            detector = detector.with_options(threshold=max(threshold, self.threshold), min_face=min_face)
            parts += [self._drop_small_faces(_detect_rotated(detector, image, count)) for count in (1, 2, 3)]
        parts += [detector.detect(image) for detector in self._detectors]
        return Faces.concatenate(parts), upright[~is_strong]

    def _drop_small_faces(self, faces: Faces) -> Faces:
        return faces[_compute_sizes(faces) >= SIZE_TOLERANCE * (self._blur_min_face or 0)]


def is_in_crowd(sizes: Array, is_reportable: Array) -> Array:
    """Whether each box has about the size of several reportable faces, which makes it far more likely to be one."""
    face_sizes = np.sort(sizes[is_reportable])
    first, last = np.searchsorted(face_sizes, [sizes / CROWD_SIZE_RATIO, sizes * CROWD_SIZE_RATIO])
    return last - first >= CROWD_FACE_COUNT


def _compute_sizes(faces: Faces) -> Array:
    return np.max(faces.unclipped_boxes[:, 2:] - faces.unclipped_boxes[:, :2], 1)


def _detect_rotated(detector: Detector, image: DecodedImage | YuvImage, quarter_turns: int) -> Faces:
    from dffdm._detection.cascade.pipeline import map_rotated_points  # `import dffdm` does not load the engine

    faces = detector.detect(rotate_90(image if isinstance(image, YuvImage) else image.pixels, quarter_turns))
    size = (faces.height, faces.width) if quarter_turns % 2 else (faces.width, faces.height)
    scale = np.divide((image.width, image.height), size, dtype=np.float32)  # a JPEG may have been decoded smaller
    undo_rotation = partial(map_rotated_points, quarter_turns, *size)
    return faces.transform(lambda points: undo_rotation(points) * scale, image.width, image.height)
