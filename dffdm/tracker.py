"""Multi-face tracking by detection."""

import dataclasses
import math
from functools import partial

import numpy as np

from dffdm._detection.landmarks.estimator import LandmarkEstimator
from dffdm._image import loading
from dffdm._image.loading import DecodedImage, ImageLike
from dffdm._image.yuv import ImageView, YuvImage
from dffdm._native.tracks import Track, associate, make_detections, update_tracks, write_smoothed
from dffdm._tracking.appearance import compare_appearance, update_appearances
from dffdm._tracking.blinks import BlinkDetector
from dffdm._tracking.clock import Clock
from dffdm._tracking.landmark_tracker import LandmarkTracker
from dffdm._tracking.motion_gate import MotionGate
from dffdm._tracking.scene import Event, Scene, TrackedFace, TrackedFaces
from dffdm._tracking.speaking_policy import SpeakingPolicy
from dffdm._tracking.target_selector import TargetSelector, select_largest
from dffdm.detector import Detector
from dffdm.faces import Faces

POLICIES = ("largest", "speaking")
DEFAULT_MAX_AGE = 1.5
CONFIRM_SCORE, MIN_HITS = 0.8, 3  # either confirms a tentative track
MAX_TENTATIVE_MISSES = 1  # an infrared lamp may light every other frame


class Tracker:
    """Tracks the faces of one video, whose frames it must be given in order.

    On each frame, detections are associated with tracks, by motion and appearance, and smoothed. An unmatched
    detection starts a tentative track, which gets an id when it is confirmed. An id is not recognition, and a face is
    not proof of liveness.

    Args:
        detector: None is `Detector()`. Its fallback runs only if a confirmed track is lost and no face is detected.
            With `details`, known faces are tracked by their landmarks, and the detector runs on some frames only.
        policy: the target is the "largest" face, or the one that is "speaking".
        memory: max_age, the seconds after which a lost track is deleted.
        idle_rate: detections a second while the motion gate finds no motion; None detects on every frame.
        rest: the gaze when there is no target.
    """

    def __init__(
        self,
        detector: Detector | None = None,
        *,
        policy: str = "largest",
        memory: float = DEFAULT_MAX_AGE,
        idle_rate: float | None = None,
        rest: tuple[float, float] = (0.0, 0.0),
    ) -> None:
        if detector is not None and not hasattr(detector, "detect"):
            raise TypeError(f"detector must be a Detector, such as Detector('front'), not {detector!r}")
        if not 0 <= memory < math.inf:
            raise ValueError(f"memory must be a number of seconds from 0, not {memory}")
        if idle_rate is not None and not idle_rate > 0:
            raise ValueError(f"idle_rate is in detections a second and must be above 0, not {idle_rate}")
        if len(rest) != 2 or not all(-1 <= value <= 1 for value in rest):
            raise ValueError(f"rest must be an x and a y from -1 to 1, not {rest}")
        self.detector = Detector() if detector is None else detector
        self.policy = policy
        self._fallback: Detector | None = getattr(self.detector, "fallback", None)
        self._max_age, self._rest = memory, (float(rest[0]), float(rest[1]))
        self._gate = None if idle_rate is None else MotionGate(1 / idle_rate)
        estimator: LandmarkEstimator | None = getattr(self.detector, "landmark_estimator", None)
        self._landmark_tracker = estimator and LandmarkTracker(estimator, MIN_HITS, self.detector.max_faces, self._gate)
        self._blinks = BlinkDetector()
        self._selector = TargetSelector()
        self._clock = Clock()
        self._tracks: list[Track] = []
        self._visible: list[Track] = []  # the confirmed tracks that were matched on the last frame, best first
        self._last_id = 0
        self._scene: Scene | None = None

    @property
    def policy(self) -> str:
        """It may be changed between frames."""
        return "speaking" if self._speaking else "largest"

    @policy.setter
    def policy(self, name: str) -> None:
        if name not in POLICIES:
            raise ValueError(f"policy must be {' or '.join(map(repr, POLICIES))}, not {name!r}")
        self._speaking = SpeakingPolicy() if name == "speaking" else None

    def __repr__(self) -> str:
        return f"<Tracker: policy={self.policy!r}, memory={self._max_age:g}, detector={self.detector!r}>"

    def update(self, frame: ImageLike, time: float | None = None, color: str = "rgb") -> Scene:
        """The scene after one more frame, which is anything that `Detector.detect` takes.

        `time` is in seconds. A repeated, backward or non-finite one counts as a step of 1/30 s. Only with None is the
        wall clock used: the step is then the elapsed time, and at least 1/30 s.
        """
        now, events = self._clock.advance(time), []
        if self._clock.pause > self._max_age:  # a face at the same position may now be another person's
            events = [Event("left", track.id) for track in self._tracks if track.id]
            self._tracks, self._visible, self._scene = [], [], None
        # Another kind of detector may take frames that are not images.
        use_appearance = len(self._tracks) > 1 and isinstance(self.detector, Detector)
        if self._gate or self._speaking or self._fallback or self._landmark_tracker:
            frame = pixels = loading.as_image_view(frame, color)[0]  # a file can be read only once
            color = "rgb"
            # A blink is too small for the gate, so landmarks are tracked on every frame.
            gate = None if self._landmark_tracker and self._visible else self._gate
            if gate and not gate.is_due(pixels, now) and self._scene and self._are_all_visible():
                for track in self._tracks:
                    track.last_seen = now
                return dataclasses.replace(self._scene, events=[], checked=False)
        elif use_appearance:
            pixels, width, height = loading.as_image_view(frame, color, self.detector._compute_decode_scale)
            frame, color = pixels if isinstance(pixels, YuvImage) else DecodedImage(pixels, width, height), "rgb"

        if self._landmark_tracker:
            faces = self._landmark_tracker.update(
                pixels,
                previous=_gather_detections(self._visible),
                force_detection=not self._are_all_visible(),
                detect=lambda: self._detect(pixels, color, details=False),
                now=now,
            )
        else:
            faces = self._detect(frame, color)
        events += self._update_tracks(faces, pixels if use_appearance else None, now)
        if self._landmark_tracker:
            events += [Event("blink", track_id) for track_id in self._blinks.update(self._visible, now)]

        if self._speaking:
            self._speaking.update(pixels, self._visible, now)
        previous_target = self._selector.target
        target = self._selector.update(self._speaking or select_largest, self._tracks, self._visible, now)
        if target is not previous_target:
            events.append(Event("target", None if target is None else target.id))
        self._scene = self._build_scene(faces, target, events)
        return self._scene

    def _are_all_visible(self) -> bool:
        """Whether no track is tentative or lost."""
        return len(self._visible) == len(self._tracks)

    def _detect(self, frame: ImageLike, color: str, **options: bool) -> Faces:
        if self._fallback is None:
            return self.detector.detect(frame, color, **options)
        faces = self.detector.detect(frame, color, fallback=False, **options)
        confirmed = [track for track in self._tracks if track.id]
        if faces or not confirmed:
            return faces
        # The fallback may only recover a lost track. Otherwise one false positive would keep it running.
        faces = self._fallback.detect(frame, color)
        return faces[np.array(sorted(associate(confirmed, make_detections(faces))), int)]

    def _update_tracks(self, faces: Faces, pixels: ImageView | None, now: float) -> list[Event]:
        """Associate, and then delete expired tracks and confirm tentative ones."""
        if pixels is None:
            matched = update_tracks(self._tracks, faces, now)
        else:
            matched = update_tracks(self._tracks, faces, now, partial(compare_appearance, pixels))
            update_appearances(pixels, matched)
        events = []
        for track in [track for track in self._tracks if track.misses and self._is_expired(track, now)]:
            self._tracks.remove(track)
            if track.id:
                events.append(Event("left", track.id))
        is_first_frame = self._scene is None
        for track in matched:
            if not track.id and (track.detection.score >= CONFIRM_SCORE or track.hits >= MIN_HITS or is_first_frame):
                track.id = self._last_id = self._last_id + 1
                events.append(Event("entered", track.id))
        self._visible = [track for track in matched if track.id]
        return events

    def _is_expired(self, track: Track, now: float) -> bool:
        return now - track.last_seen > self._max_age if track.id else track.misses > MAX_TENTATIVE_MISSES

    def _build_scene(self, detected: Faces, target: Track | None, events: list[Event]) -> Scene:
        faces = _build_faces(self._visible, detected)
        present = any(track.id for track in self._tracks)
        if target is None:
            return Scene(faces, None, self._rest, present, events)
        if target.misses:
            face = TrackedFace(_build_faces([target], detected), 0)
        else:
            face = TrackedFace(faces, self._visible.index(target))
        center = target.points[0] * max(faces.width, faces.height)
        x, y = 2 * center.real / faces.width - 1, 2 * center.imag / faces.height - 1
        return Scene(faces, face, (min(max(x, -1.0), 1.0), min(max(y, -1.0), 1.0)), present, events)


def _gather_detections(tracks: list[Track]) -> Faces | None:
    """The unsmoothed faces of tracks that were last matched on the same frame."""
    if not tracks:
        return None
    faces = tracks[0].detection.faces
    return faces if len(faces) == len(tracks) else faces[np.array([track.detection.index for track in tracks])]


def _build_faces(tracks: list[Track], detected: Faces) -> TrackedFaces:
    unsmoothed = _gather_detections(tracks) or detected[:0]
    fields = {name: field.copy() for name, field in unsmoothed.fields.items()}
    fields["ids"] = np.array([track.id for track in tracks], np.int64)
    faces = TrackedFaces(fields, detected.width, detected.height)
    write_smoothed(tracks, faces)
    return faces
