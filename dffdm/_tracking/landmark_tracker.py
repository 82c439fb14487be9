"""Tracks known faces with the landmark estimator, and runs the detector only as often as new faces require."""

from collections.abc import Callable

import numpy as np

from dffdm._detection.landmarks.estimator import LandmarkEstimator
from dffdm._geometry.boxes import compute_iou
from dffdm._image.yuv import ImageView
from dffdm._native.tracks import Track, associate, make_detections
from dffdm._tracking.motion_gate import MotionGate
from dffdm.faces import Faces

MAX_ENTRY_LATENCY = 1 / 3  # seconds until a new face is confirmed
MAX_UNDETECTED_AGE = 1.0  # seconds for which a face is tracked without a detection
MAX_MATCH_DISTANCE = 0.5  # face sizes
MAX_OVERLAP_IOU = 0.3  # between a detection and an unmatched face that is kept
DUPLICATE_IOU = 0.7
DETECTOR_FIELDS = "unclipped_boxes", "scores", "detected_at"  # for the others, the tracked values are less noisy


class LandmarkTracker:
    def __init__(
        self, estimator: LandmarkEstimator, min_hits: int, max_faces: int | None, gate: MotionGate | None
    ) -> None:
        self._estimator, self._min_hits, self._max_faces, self._gate = estimator, min_hits, max_faces, gate
        self._detected_at = self._updated_at = -np.inf

    def update(
        self, pixels: ImageView, previous: Faces | None, force_detection: bool, detect: Callable[[], Faces], now: float
    ) -> Faces:
        """This frame's faces, with details. `previous` are those of the previous frame."""
        confirmation_time = self._min_hits * (now - self._updated_at)
        is_due = now - self._detected_at + confirmation_time > MAX_ENTRY_LATENCY
        self._updated_at, tracked = now, None
        if previous and (previous.height, previous.width) == pixels.shape[:2] and not _may_occlude(previous):
            tracked = self._estimator.track(pixels, previous)
            presence, min_presence = tracked.fields["presence"], self._estimator.settings.min_presence
            if min(presence.tolist()) < min_presence:
                tracked = tracked[presence >= min_presence]
            elif not force_detection and (not is_due or (self._gate and not self._gate.is_due(pixels, now))):
                return tracked
        detected, self._detected_at = detect(), now
        detected.fields["detected_at"] = np.full(len(detected), now)
        return self._merge(pixels, detected, tracked, now) if tracked else self._estimator.estimate(pixels, detected)

    def _merge(self, pixels: ImageView, detected: Faces, tracked: Faces, now: float) -> Faces:
        tracks = [Track(detection, now) for detection in make_detections(tracked)]
        matches = associate(tracks, make_detections(detected), MAX_MATCH_DISTANCE)
        detected_indices = np.array(sorted(matches), int)
        tracked_indices = np.array([matches[index].detection.index for index in sorted(matches)], int)
        matched = tracked[tracked_indices]
        matched.fields |= {name: detected.fields[name][detected_indices] for name in DETECTOR_FIELDS}
        if len(matched) == len(detected) == len(tracked):  # as on most frames
            return matched

        new = self._estimator.estimate(pixels, detected[np.setdiff1d(np.arange(len(detected)), detected_indices)])
        boxes = tracked.unclipped_boxes
        is_undetected = (compute_iou(detected.unclipped_boxes[:, None], boxes) <= MAX_OVERLAP_IOU).all(0)
        is_undetected[tracked_indices] = False
        is_recent = now - tracked.fields["detected_at"] < MAX_UNDETECTED_AGE
        # Two faces that have converged on one would stay together.
        is_duplicate = np.tril(compute_iou(boxes[:, None], boxes), -1).max(1) > DUPLICATE_IOU
        faces = Faces.concatenate([matched, new, tracked[is_undetected & is_recent & ~is_duplicate]])
        return faces[np.argsort(-faces.scores, kind="stable")[: self._max_faces]]


def _may_occlude(faces: Faces) -> bool:
    """Whether two boxes overlap. The landmarks of an occluded face drift onto the face in front."""
    boxes = faces.unclipped_boxes
    return len(boxes) > 1 and bool(np.count_nonzero(compute_iou(boxes[:, None], boxes)) > len(boxes))
