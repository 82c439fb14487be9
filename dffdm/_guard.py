"""Continuous authentication: a state machine that reports who is in front of a camera."""

import math
import statistics
import threading
from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

from dffdm._image.yuv import ImageView
from dffdm._tracking.motion_gate import MotionGate
from dffdm._tracking.scene import TrackedFace
from dffdm._utils.arrays import FloatArray
from dffdm.detector import Detector
from dffdm.recognizer import FaceVerifier
from dffdm.tracker import Tracker

# The seconds for which each alert's condition must hold, in order of priority.
DEFAULT_GRACE_TIMES = {"left": 5.0, "stranger": 1.0, "unverified": 60.0, "onlooker": 2.0, "looking_away": math.inf}
MIN_FRAME_INTERVAL = 0.09  # seconds; a camera's other frames are skipped
MAX_TRACK_AGE = 0.5  # seconds for which a lost face keeps its identity
IDLE_DETECTION_RATE = 1
MIN_RECHECK_INTERVAL, MAX_RECHECK_INTERVAL = 0.4, 10.0  # seconds, for a face that changes and one that does not
GATE_CROP_SIZE = 24
WINDOW_SIZE = 3  # similarities whose median is compared with the thresholds
# Occlusion lowers the owner's similarity, so a stranger's must be under a fraction of the match threshold. On CFP, 95%
# of impostors are under the first and 99% under the second, which applies once there is a session embedding.
INITIAL_REJECT_RATIO, SESSION_REJECT_RATIO = 0.4, 0.6
MAX_ATTENTIVE_ANGLE = 30  # degrees of yaw or pitch


class GuardEvent(NamedTuple):
    time: float
    state: str  # "owner", "present" if no owner is enrolled, or a key of DEFAULT_GRACE_TIMES

    @property
    def is_alert(self) -> bool:
        return self.state in DEFAULT_GRACE_TIMES


class _OwnerGallery:
    """The enrolled photos, and the owner's latest recognized frame, for robustness to pose and occlusion."""

    def __init__(self, verifier: FaceVerifier) -> None:
        self._verifier, self._threshold = verifier, verifier.recognizer.threshold
        self._session_embedding: FloatArray | None = None

    def match_face(self, pixels: ImageView, face: TrackedFace, is_owner_track: bool) -> float | None:
        """The highest similarity, or None for low quality."""
        if (embedding := self._verifier.embed_face(pixels, face)) is None:
            return None
        similarity = float((self._verifier.embeddings @ embedding).max())
        # Only a match to an enrolled photo updates the session embedding, so it cannot drift to another person.
        if is_owner_track and similarity >= self._threshold:
            self._session_embedding = embedding
        elif self._session_embedding is not None:
            similarity = max(similarity, float(self._session_embedding @ embedding))
        return similarity

    def classify_similarity(self, similarity: float) -> str:
        ratio = INITIAL_REJECT_RATIO if self._session_embedding is None else SESSION_REJECT_RATIO
        if similarity < ratio * self._threshold:
            return "stranger"
        return "owner" if similarity >= self._threshold else "unknown"


class _TrackIdentity:
    """The accumulated evidence on one track. `label` is "owner", "stranger" or "unknown"."""

    def __init__(self, gallery: _OwnerGallery) -> None:
        self.label = "unknown"
        self._gallery, self._gate = gallery, MotionGate(MAX_RECHECK_INTERVAL)
        self._similarities: deque[float] = deque(maxlen=WINDOW_SIZE)
        self._next_check_time, self._needs_sample = -math.inf, True

    def update(self, pixels: ImageView, face: TrackedFace, now: float) -> None:
        if not self._needs_sample:
            if now < self._next_check_time:
                return
            self._next_check_time = now + MIN_RECHECK_INTERVAL
            if not self._gate.is_due(face.align(pixels, GATE_CROP_SIZE), now):
                return
        similarity = self._gallery.match_face(pixels, face, self.label == "owner")
        if similarity is None:
            self._needs_sample = True
            return
        self._similarities.append(similarity)
        is_window_full = len(self._similarities) == WINDOW_SIZE
        if is_window_full:
            self.label = self._gallery.classify_similarity(statistics.median(self._similarities))
        self._needs_sample = not is_window_full or self._gallery.classify_similarity(similarity) != self.label


class Guard:
    """Reports each change of state. Its methods may be called from different threads.

    Args:
        detector: it must have `details`.
        verifier: the enrolled owner. With None, any face counts as the user's.
        grace_times: changes to DEFAULT_GRACE_TIMES. An infinite one disables its alert.
    """

    def __init__(self, detector: Detector, verifier: FaceVerifier | None, grace_times: Mapping[str, float]) -> None:
        self._tracker = Tracker(detector, memory=MAX_TRACK_AGE, idle_rate=IDLE_DETECTION_RATE)
        self._gallery = _OwnerGallery(verifier) if verifier else None
        self._grace_times = DEFAULT_GRACE_TIMES | dict(grace_times)
        self._identities: dict[int, _TrackIdentity | None] = {}  # by track id, visible or briefly lost
        self._onset_times: dict[str, float] = {}  # of the conditions that hold
        self._frame_time: float | None = None
        self._state: str | None = None
        self._lock = threading.RLock()

    def update(self, pixels: ImageView, now: float, is_camera: bool = False) -> list[GuardEvent]:
        """Process a frame. `now` is in seconds from the start; for a camera it must include any suspend."""
        with self._lock:
            if self._frame_time is not None and 0 <= now - self._frame_time < MIN_FRAME_INTERVAL:
                return []
            events = self.check_timeout(now)
            self._frame_time = now
            scene = self._tracker.update(pixels, None if is_camera else now)
            for kind, track_id in scene.events:
                if kind == "left" and track_id is not None:
                    del self._identities[track_id]
            users = []
            for face in scene.faces:
                if face.id not in self._identities:
                    self._identities[face.id] = _TrackIdentity(self._gallery) if self._gallery else None
                if identity := self._identities[face.id]:
                    identity.update(pixels, face, now)
                if identity is None or identity.label != "stranger":
                    users.append(face)
            return events + self._update_state(self._get_conditions(users), now)

    def check_timeout(self, now: float) -> list[GuardEvent]:
        """Report "left" if there has been no frame for its grace time, as after a suspend or from a hung camera."""
        with self._lock:
            if now - (self._frame_time or 0) <= max(self._grace_times["left"], 2 * MAX_TRACK_AGE):
                return []
            return self.end_stream(now)

    def end_stream(self, now: float) -> list[GuardEvent]:
        """Report "left", since the user can no longer be seen."""
        with self._lock:
            return self._set_state("left", now)

    def _get_conditions(self, users: list[TrackedFace]) -> dict[str, bool]:
        labels = [identity.label if identity else "owner" for identity in self._identities.values()]
        has_user = "owner" in labels
        return {
            "left": not labels,
            "stranger": not has_user and "stranger" in labels,
            "unverified": not has_user,
            "onlooker": has_user and len(labels) > 1,
            "looking_away": not any(map(_is_attentive, users)),
        }

    def _update_state(self, conditions: dict[str, bool], now: float) -> list[GuardEvent]:
        active = [name for name, holds in conditions.items() if holds and self._grace_times[name] < math.inf]
        # The minimum restarts a grace time after the wall clock is set back.
        self._onset_times = {name: min(self._onset_times.get(name, now), now) for name in active}
        if not self._onset_times:
            return self._set_state("owner" if self._gallery else "present", now)
        expired = [name for name, onset in self._onset_times.items() if now - onset >= self._grace_times[name]]
        return self._set_state(expired[0], now) if expired else []

    def _set_state(self, state: str, now: float) -> list[GuardEvent]:
        previous, self._state = self._state, state
        return [] if state == previous else [GuardEvent(now, state)]


def _is_attentive(face: TrackedFace) -> bool:
    return bool(abs(face.pose[:2]).max() < MAX_ATTENTIVE_ANGLE and face.eyes_open.max() > 0.5)
