"""The tracker's logic, on scripted detections."""

import itertools
import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dffdm import Tracker
from dffdm._tracking import clock
from dffdm.faces import Faces

WIDTH, HEIGHT = 640, 480


def make_row(x, y=240, size=100, score=0.95):
    return [x - size / 2, y - size / 2, x + size / 2, y + size / 2, score]


class ScriptedDetector:
    """A detector whose frames are the rows that it returns."""

    size = (WIDTH, HEIGHT)

    def detect(self, rows, color="rgb"):
        if not len(rows):
            return Faces.from_scored_boxes(np.zeros((0, 5), np.float32), *self.size)
        rows = np.float32(rows)
        faces = Faces.from_scored_boxes(rows, *self.size)
        if rows.shape[1] > 5:
            faces.fields["landmarks"] = rows[:, 5:].reshape(-1, 5, 2)
        return faces


def run_tracker(frames, **settings):
    tracker = Tracker(ScriptedDetector(), **settings)
    return [tracker.update(rows, index / 30) for index, rows in enumerate(frames)]


def get_ids(scene):
    return scene.faces.ids.tolist()


def get_events(scenes):
    return [tuple(event) for scene in scenes for event in scene.events]


def get_centers(scenes):
    return np.array([scene.faces.scored_boxes[0, [0, 2]].mean() for scene in scenes])


@pytest.mark.parametrize("size", [50, 300])
@pytest.mark.parametrize("noise", [0.002, 0.015])
def test_smoothing_reduces_jitter_of_still_face(size, noise):
    rows = np.array([make_row(320, size=size)] * 100)
    rows[:, :4] += np.random.default_rng(0).normal(0, noise * size, (100, 4))
    boxes = np.array([scene.faces.boxes[0] for scene in run_tracker([[row] for row in rows])])
    assert boxes[10:].std(0).mean() < rows[:, :4].std(0).mean() / 4
    np.testing.assert_allclose(boxes[-1], make_row(320, size=size)[:4], atol=noise * size)


@pytest.mark.parametrize("size", [40, 120, 400])
@pytest.mark.parametrize("speed", [0.25, 2, 8, 24])
def test_smoothing_lag_is_bounded_in_pan(size, speed):
    path = np.concatenate([np.full(60, 100.0), 100 + speed * np.arange(60)])
    scenes = run_tracker([[make_row(x, size=size)] for x in path])
    assert np.abs(get_centers(scenes) - path).max() < 0.035 * size
    assert get_events(scenes) == [("entered", 1), ("target", 1)]


@pytest.mark.parametrize("jump", [30, 300])
def test_smoothing_follows_jump_immediately(jump):
    scene = run_tracker([[make_row(150)]] * 60 + [[make_row(150 + jump)]])[-1]
    np.testing.assert_allclose(scene.target.box, make_row(150 + jump)[:4], atol=2)


def test_ids_survive_gap_and_are_not_reused():
    a, b, blank = make_row(150), make_row(450), [[]] * 3
    scenes = run_tracker([[a]] * 5 + blank + [[b, a]] * 5 + blank + [[b]] * 60 + [[a, b]])
    assert [get_ids(scenes[index]) for index in (0, 5, 8, 16, -1)] == [[1], [], [2, 1], [2], [3, 2]]
    assert get_events(scenes) == [
        ("entered", 1),
        ("target", 1),
        ("entered", 2),
        ("target", 2),
        ("left", 1),
        ("entered", 3),
    ]


def test_crossing_faces_keep_ids():
    positions = [(100 + 10 * step, 540 - 10 * step) for step in range(45)]
    scenes = run_tracker([[make_row(a), make_row(b)] if abs(a - b) > 50 else [make_row(a)] for a, b in positions])
    assert get_ids(scenes[-1]) == [1, 2]


def test_ids_survive_slicing_and_serialization():
    scene = run_tracker([[make_row(100), make_row(300), make_row(500, size=150)]])[0]
    assert isinstance(scene.faces, Faces)
    assert scene.faces[1:].ids.tolist() == [2, 3]
    assert scene.faces[np.array([True, False, True])].ids.tolist() == [1, 3]
    assert [item.id for item in scene.faces] == [1, 2, 3]
    assert scene.faces[-1].id == scene.faces.largest.id == scene.target.id == 3
    serialized = json.loads(json.dumps(scene.to_dict()))
    assert serialized["faces"] == [item.to_dict() for item in scene.faces]
    assert serialized["faces"][0] == {"id": 1, "box": [50, 190, 150, 290], "score": 0.95, "landmarks": None}


def test_landmarks_may_be_missing_on_some_frames():
    with_landmarks = [*make_row(300), 280, 220, 320, 220, 300, 240, 285, 265, 315, 265]
    scenes = run_tracker([[with_landmarks], [make_row(300)], [with_landmarks]])
    assert [get_ids(scene) for scene in scenes] == [[1]] * 3
    assert scenes[1].faces.landmarks is None
    np.testing.assert_allclose(scenes[2].faces.landmarks.ravel(), with_landmarks[5:], atol=1e-3)


def test_resolution_change_keeps_id():
    detector = ScriptedDetector()
    tracker = Tracker(detector)
    tracker.update([make_row(500)])
    detector.size = (2 * WIDTH, 2 * HEIGHT)
    scene = tracker.update([make_row(1000, 480, 200)])
    assert get_ids(scene) == [1]
    np.testing.assert_allclose(scene.faces.boxes[0], make_row(1000, 480, 200)[:4], atol=1e-3)


def test_present_stays_true_until_max_age():
    scenes = run_tracker([[]] + [[make_row(480, 120)]] * 5 + [[]] * 60, rest=(0, 0.25))
    assert [scenes[index].present for index in (0, 1, 20, -1)] == [False, True, True, False]
    assert scenes[1].gaze == scenes[20].gaze == pytest.approx((0.5, -0.5))
    assert scenes[20].target.id == 1
    assert scenes[0].gaze == scenes[-1].gaze == (0, 0.25)
    assert scenes[-1].target is None
    assert get_events(scenes[2:]) == [("left", 1), ("target", None)]


def test_low_score_face_needs_min_hits():
    low_score = [make_row(300, score=0.6)]
    scenes = run_tracker([[], low_score, [], [], low_score, low_score, [], [], low_score, low_score, low_score])
    assert [scene.present for scene in scenes] == [False] * 10 + [True]
    assert get_ids(scenes[-1]) == [1]


def test_target_is_stable_between_similar_sizes():
    swings = 0.08 * np.sin(np.arange(300) / 20)
    scenes = run_tracker(
        [[make_row(150, size=100 * (1 + swing)), make_row(450, size=100 * (1 - swing))] for swing in swings]
    )
    assert {scene.target.id for scene in scenes} == {1}


def test_larger_face_becomes_target_after_delay():
    small, both = [make_row(150)], [make_row(150), make_row(450, size=150)]
    scenes = run_tracker([small] + [both] * 3 + [small] * 10 + [both] * 15)
    assert [scenes[index].target.id for index in (3, 13, -1)] == [1, 1, 2]


@given(st.lists(st.none() | st.floats(), min_size=1, max_size=20))
def test_invalid_timestamps_do_not_affect_boxes(times):
    tracker = Tracker(ScriptedDetector())
    for before, time in zip([None, *times], times, strict=False):
        scene = tracker.update([make_row(300)], time)
        has_jumped = None not in (before, time) and time - before > 1.5
        assert len(scene.faces) == 1 and (has_jumped or "left" not in dict(scene.events))
        np.testing.assert_allclose(scene.faces.boxes[0], make_row(300)[:4], atol=1e-3)
    assert not [tracker.update([], times[-1]) for _ in range(60)][-1].present


def test_one_wrong_timestamp_deletes_no_track():
    tracker = Tracker(ScriptedDetector())
    frames = [([make_row(300)], 100), ([], -5), ([], 100.07), ([], 100.07), ([make_row(300)], 100.13)]
    assert get_events([tracker.update(*frame) for frame in frames]) == [("entered", 1), ("target", 1)]


def test_missing_timestamps_use_wall_clock(monkeypatch):
    seconds = iter(range(9))
    monkeypatch.setattr(clock, "get_wall_time", lambda: next(seconds))
    tracker = Tracker(ScriptedDetector())
    assert [tracker.update(rows).present for rows in ([make_row(300)], [], [])] == [True, True, False]


@pytest.mark.parametrize("times", [np.arange(60) / 30, np.zeros(60), -np.arange(60)])
def test_explicit_timestamps_ignore_wall_clock(times, monkeypatch):
    hours = itertools.count(0, 3600)
    monkeypatch.setattr(clock, "get_wall_time", lambda: next(hours))
    tracker = Tracker(ScriptedDetector())
    assert get_events([tracker.update([make_row(300)], time) for time in times]) == [("entered", 1), ("target", 1)]


coordinates = st.floats(-50, 700)


@given(
    st.lists(
        st.lists(st.builds(make_row, coordinates, coordinates, st.floats(0, 400), st.floats(0, 1)), max_size=4),
        max_size=25,
    )
)
def test_events_are_consistent_with_ids(frames):
    present_ids, used_ids = set(), set()
    for scene in run_tracker(frames, memory=0.1):
        for kind, track_id in scene.events:
            if kind == "entered":
                assert track_id not in used_ids
                present_ids.add(track_id)
                used_ids.add(track_id)
            elif kind == "left":
                present_ids.remove(track_id)
        assert len(set(get_ids(scene))) == len(scene.faces)
        assert set(get_ids(scene)) <= present_ids
        assert scene.present == bool(present_ids)
        assert scene.target is None or scene.target.id in present_ids
        assert max(map(abs, scene.gaze)) <= 1


@pytest.mark.parametrize(
    "setting", [{"policy": "loudest"}, {"memory": -1}, {"memory": math.nan}, {"idle_rate": 0}, {"rest": (0, 2)}]
)
def test_invalid_argument_is_named_in_error(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        Tracker(ScriptedDetector(), **setting)
