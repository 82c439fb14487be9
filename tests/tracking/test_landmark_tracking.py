"""The tracker with details, and across pauses."""

import numpy as np
import pytest
from PIL import Image

import dffdm
from dffdm._tracking import clock


@pytest.fixture(scope="module")
def make_frame(astronaut, hopper):
    heads = {"a": Image.fromarray(astronaut[:230, 130:330]), "b": Image.fromarray(hopper[40:440, 90:430]).reduce(2)}

    def make(**positions):
        frame = Image.new("RGB", (640, 360), (120, 115, 110))
        for name, left in positions.items():
            frame.paste(heads[name], (left, 60))
        return np.array(frame)

    return make


class CountingDetector(dffdm.Detector):
    calls = 0

    def detect(self, *arguments, **options):
        self.calls += 1
        return super().detect(*arguments, **options)


class ScriptedDetector:
    def detect(self, rows, color="rgb"):
        return dffdm.Faces.from_scored_boxes(np.float32(rows).reshape(-1, 5), 640, 360)


FACE = [100, 100, 200, 200, 0.9]


def run_tracker(tracker, frames, rate=30):
    return [tracker.update(frame, index / rate) for index, frame in enumerate(frames)]


def test_moving_face_needs_few_detections(make_frame):
    frames, detector = [make_frame(a=6 * step) for step in range(48)], CountingDetector(details=True)
    scenes = run_tracker(dffdm.Tracker(detector), frames)
    assert detector.calls <= 7
    for scene, frame in list(zip(scenes, frames, strict=True))[5::7]:
        untracked = detector.detect(frame)[0]
        assert scene.faces.ids.tolist() == [1]
        assert (
            np.abs(scene.target.points - untracked.points).mean() < 2
            and np.abs(scene.target.box - untracked.box).max() < 9
        )


@pytest.mark.parametrize("rate", [15, 30, 60])
@pytest.mark.parametrize("arrival", [1, 4, 9])
def test_new_face_enters_within_third_of_second(arrival, rate, make_frame):
    frames = [make_frame(a=20)] * arrival + [make_frame(a=20, b=400)] * (rate // 3)
    faces = run_tracker(dffdm.Tracker(dffdm.Detector(details=True)), frames, rate)[-1].faces
    assert sorted(faces.ids) == [1, 2] and faces.points.shape == (2, 68, 2)


def test_absent_face_is_lost_immediately_and_held(make_frame):
    *_, before, after = run_tracker(
        dffdm.Tracker(dffdm.Detector(details=True)), [make_frame(a=20)] * 3 + [make_frame()]
    )
    assert not after.faces and after.faces.points.shape == (0, 68, 2)
    assert before.to_dict()["held"] is None and after.to_dict()["held"] == before.target.to_dict()


def test_undetected_face_is_tracked_for_one_second(make_frame):
    class FirstFrameDetector(CountingDetector):
        def detect(self, *arguments, **options):
            return super().detect(*arguments, **options)[: int(self.calls == 1)]

    counts = [
        len(scene.faces)
        for scene in run_tracker(dffdm.Tracker(FirstFrameDetector(details=True)), [make_frame(a=20)] * 45)
    ]
    assert counts[:30] == [1] * 30 and counts[-1] == 0


def test_motion_gate_skips_only_detections(make_frame):
    detector, frames = CountingDetector(details=True), [make_frame(a=20)] * 43 + [make_frame(a=20, b=400)] * 10
    scenes = run_tracker(dffdm.Tracker(detector, idle_rate=0.5), frames)
    assert detector.calls <= 4 and all(scene.checked for scene in scenes) and len(scenes[-1].faces) == 2


def test_max_faces_limits_tracked_faces(make_frame):
    for first in "a", "b":
        frames = [make_frame(**{first: {"a": 20, "b": 400}[first]})] * 2 + [make_frame(a=20, b=400)] * 12
        assert {
            len(scene.faces) for scene in run_tracker(dffdm.Tracker(dffdm.Detector(details=True, max_faces=1)), frames)
        } == {1}


def test_jump_or_resolution_change_loses_no_frame(make_frame):
    frames = [make_frame(a=20)] * 2 + [make_frame(a=400)] * 2 + [make_frame(a=400)[::2, ::2]] * 2
    assert [len(scene.faces) for scene in run_tracker(dffdm.Tracker(dffdm.Detector(details=True)), frames)] == [1] * 6


def test_smoothing_reduces_point_jitter(make_frame):
    rng, detector = np.random.default_rng(0), dffdm.Detector(details=True)
    frames = [np.uint8((make_frame(a=200) + rng.normal(0, 5, (360, 640, 3))).clip(0, 255)) for _ in range(40)]
    tracked = [scene.target for scene in run_tracker(dffdm.Tracker(detector), frames)][15:]
    untracked = [detector.detect(frame)[0] for frame in frames[15:]]
    for name in "points", "pose":
        actual, baseline = (np.std([getattr(face, name) for face in faces], 0).mean() for faces in (tracked, untracked))
        assert actual < baseline / 3


def test_smoothing_preserves_three_frame_blink(make_frame):
    face = dffdm.Detector(details=True).detect(make_frame(a=20))
    lids = np.zeros((1, 68, 2), np.float32)
    lids[0, [37, 38, 43, 44]] = face.points[0, [41, 40, 47, 46]] - face.points[0, [37, 38, 43, 44]]
    closed = dffdm.Faces(face.fields | {"eyes_open": face.eyes_open * 0, "points": face.points + lids}, 640, 360)

    class ReplayDetector:
        def detect(self, faces, color):
            return faces

    targets = [
        scene.target for scene in run_tracker(dffdm.Tracker(ReplayDetector()), [face] * 30 + [closed] * 3 + [face] * 3)
    ]
    assert [bool(each.eyes_open.max() < 0.5) for each in targets[29:]] == [False, True, True, True, False, False, False]
    assert np.abs(targets[32].points - closed.points[0]).max() < 0.25 * lids.max()


@pytest.mark.parametrize(
    "settings", [{}, {"idle_rate": 1}, {"detector": dffdm.Detector(details=True)}], ids=list(map(str, range(3)))
)
def test_long_pause_deletes_tracks(settings, make_frame):
    run_tracker(tracker := dffdm.Tracker(**settings), [make_frame(a=200)] * 30)
    assert tracker.update(make_frame(b=210), 3600).events == [("left", 1), ("entered", 2), ("target", 2)]


def test_suspend_is_pause_without_timestamps(monkeypatch):
    run_tracker(tracker := dffdm.Tracker(ScriptedDetector()), [FACE] * 30)
    later = clock.get_wall_time() + 3600
    monkeypatch.setattr(clock, "get_wall_time", lambda: later)
    assert tracker.update(FACE).faces.ids.tolist() == [2]


def test_slow_polling_keeps_ids():
    assert {scene.target.id for scene in run_tracker(dffdm.Tracker(ScriptedDetector()), [FACE] * 5, rate=0.2)} == {1}


def test_low_score_face_on_alternate_frames_is_confirmed():
    scenes = run_tracker(dffdm.Tracker(ScriptedDetector()), [[], [*FACE[:4], 0.6]] * 10)
    assert [event for scene in scenes for event in scene.events] == [("entered", 1), ("target", 1)]


def test_policy_may_change_between_frames(make_frame):
    run_tracker(tracker := dffdm.Tracker(), [frame := make_frame(a=20, b=400)] * 3)
    tracker.policy = "speaking"
    assert tracker.update(frame).events == [] and tracker.policy == "speaking"
