"""`dffdm guard` on generated clips, in which Grace Hopper is the owner."""

import json
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import av
import numpy as np
import pytest
from click.testing import CliRunner
from clips import write_clip
from PIL import Image, ImageDraw
from scipy import ndimage
from synthetic_recognizers import write_recognizer

import dffdm
from dffdm._cli import guard as guard_command
from dffdm._cli import main
from dffdm._guard import Guard
from dffdm._video.reading import VideoFile
from dffdm.recognizer import FaceVerifier

FRAME_RATE = 10


def draw_closed_eyes(portrait):
    image = Image.fromarray(portrait)
    draw = ImageDraw.Draw(image)
    for eye in dffdm.detect(portrait, details=True)[0].points[36:48].reshape(2, 6, 2):
        (x, y), width = eye.mean(0), np.ptp(eye[:, 0])
        skin = tuple(portrait[int(y + 0.8 * width), int(x)].tolist())
        draw.ellipse((x - 0.7 * width, y - 0.4 * width, x + 0.7 * width, y + 0.35 * width), skin)
        draw.arc((x - 0.55 * width, y - 0.3 * width, x + 0.55 * width, y + 0.25 * width), 10, 170, (50, 30, 25), 3)
    return np.array(image)


@pytest.fixture(scope="module")
def views(hopper, astronaut):
    """The stranger's face has the same position as the owner's."""
    owner_face = dffdm.detect(hopper)[0]
    heads = {
        "owner": owner_face.align(hopper, 160),
        "eyes_closed": owner_face.align(draw_closed_eyes(hopper), 160),
        "stranger": dffdm.detect(astronaut)[0].align(astronaut, 160),
        "nobody": np.full((160, 160, 3), 90, np.uint8),
    }
    heads["blurred"] = ndimage.gaussian_filter(heads["stranger"], (5, 5, 0))
    heads["occluded"] = heads["owner"].copy()
    heads["occluded"][120:, 40:120] = 200, 140, 110
    halves = {name: np.pad(head, ((40, 40), (40, 40), (0, 0)), constant_values=90) for name, head in heads.items()}
    singles = {name: np.hstack([half, halves["nobody"]]) for name, half in halves.items()}
    return singles | {"both": np.hstack([halves["owner"], halves["stranger"]])}


@pytest.fixture(scope="module")
def model(tmp_path_factory, views):
    crops = [dffdm.detect(views[name], details=True)[0].align(views[name]) for name in ("owner", "stranger")]
    return write_recognizer(tmp_path_factory.mktemp("guard") / "model.onnx", mean_face=np.mean(crops, 0))


@pytest.fixture
def lock_log(tmp_path):
    return tmp_path / "lock.log"


@pytest.fixture
def run_guard(tmp_path, views, model, lock_log):
    def run_guard(*segments, owner="owner", options=()):
        """Each segment is a view's name and its seconds."""
        frames = [views[name] for name, seconds in segments for _ in range(round(seconds * FRAME_RATE))]
        clip = write_clip(tmp_path / "clip.mp4", frames, [index * 1000 // FRAME_RATE for index in range(len(frames))])
        arguments = ["guard", clip, "--lock", f'echo locked>> "{lock_log}"']
        if owner:
            Image.fromarray(views[owner]).save(tmp_path / "owner.png")
            arguments += ["--owner", tmp_path / "owner.png", "--recognizer", model]
        return CliRunner().invoke(main, [*map(str, arguments), *options], catch_exceptions=False)

    return run_guard


def assert_events(result, expected, exit_code=0):
    """`expected` has a state and a time for each event."""
    assert result.exit_code == exit_code, result.output
    events = [json.loads(line) for line in result.stdout.splitlines()]
    assert [event["event"] for event in events] == [state for state, _ in expected]
    assert [event["time"] for event in events] == pytest.approx([time for _, time in expected], abs=0.45)
    assert all(event["lock"] == (event["event"] not in ("owner", "present")) for event in events)


def test_owner_leaves_and_returns(run_guard, lock_log):
    result = run_guard(("owner", 1), ("nobody", 2), ("owner", 1), options=["--left-after=1"])
    assert_events(result, [("owner", 0.2), ("left", 2.5), ("owner", 3.3)])
    assert lock_log.read_text().split() == ["locked"]


def test_onlooker_is_reported_after_grace_time(run_guard):
    result = run_guard(("owner", 1), ("both", 0.6), ("owner", 1.4), ("both", 3), ("owner", 1))
    assert_events(result, [("owner", 0.2), ("onlooker", 5.2), ("owner", 6.5)])


@pytest.mark.parametrize("view", ["eyes_closed", "occluded", "blurred", "nobody"])
@pytest.mark.parametrize("start_time", [0, 1])
def test_no_lock_while_owner_is_temporarily_unrecognizable(run_guard, lock_log, view, start_time):
    result = run_guard(("owner", start_time), (view, 3), ("owner", 1))
    assert [json.loads(line)["event"] for line in result.stdout.splitlines()] == ["owner"]
    assert not lock_log.exists()


def test_looking_away_is_reported_on_request_but_blink_is_not(run_guard):
    segments = ("owner", 1), ("eyes_closed", 0.3), ("owner", 0.7), ("eyes_closed", 2), ("owner", 0.5)
    result = run_guard(*segments, options=["--looking-away-after=1"])
    assert_events(result, [("owner", 0.2), ("looking_away", 3), ("owner", 4)])


@pytest.mark.parametrize("gap", [0, 0.2, 1])
def test_stranger_in_owners_position_is_reported_within_two_seconds(run_guard, gap):
    result = run_guard(("owner", 1.1), ("nobody", gap), ("stranger", 2))
    assert_events(result, [("owner", 0.2), ("stranger", 2.4 + gap)])


@pytest.mark.parametrize(
    ("similarity", "owner_seconds", "expected"),
    [
        (0.35, 1, [("owner", 0.2), ("unverified", 2.8)]),
        (0.25, 1, [("owner", 0.2), ("stranger", 2.3)]),
        (0.25, 0, [("unverified", 1.5)]),
    ],
)
def test_face_slightly_under_threshold(run_guard, monkeypatch, similarity, owner_seconds, expected):
    def embed_face(verifier, image, face):
        """The owner's embedding, or one with exactly `similarity` to it."""
        owner, actual = verifier.embeddings[0], verifier.recognizer(image, face)
        orthogonal = actual - (actual @ owner) * owner
        other = similarity * owner + (1 - similarity**2) ** 0.5 * orthogonal / np.linalg.norm(orthogonal)
        return owner if actual @ owner > 0 else other

    monkeypatch.setattr(FaceVerifier, "embed_face", embed_face)
    assert_events(run_guard(("owner", owner_seconds), ("stranger", 2.5), options=["--unverified-after=1.5"]), expected)


def test_single_mismatch_is_ignored(run_guard):
    result = run_guard(*[("owner", 0.4), ("stranger", 0.1)] * 5, options=["--stranger-after=0"])
    assert_events(result, [("owner", 0.2)])


@pytest.mark.parametrize(
    ("view", "expected"), [("stranger", ("stranger", 1.2)), ("nobody", ("left", 2)), ("blurred", ("unverified", 2.2))]
)
def test_owner_is_not_assumed_at_start(run_guard, view, expected):
    assert_events(run_guard((view, 2.5), options=["--left-after=2", "--unverified-after=2.2"]), [expected])


def test_presence_needs_no_recognizer(run_guard, monkeypatch):
    monkeypatch.delattr(guard_command, "Recognizer")
    result = run_guard(("owner", 1), ("stranger", 2), ("nobody", 2), owner=None, options=["--left-after=1"])
    assert_events(result, [("present", 0), ("left", 4.5)])


def test_recognizer_is_idle_on_still_scene(run_guard, monkeypatch):
    calls, embed = [], dffdm.Recognizer._embed
    monkeypatch.setattr(dffdm.Recognizer, "_embed", lambda *arguments: calls.append(1) or embed(*arguments))
    assert_events(run_guard(("owner", 6)), [("owner", 0.2)])
    assert len(calls) <= 6


@pytest.mark.parametrize(("view", "face_count"), [("nobody", 0), ("both", 2)])
def test_unusable_owner_photo_is_error_and_does_not_lock(run_guard, lock_log, view, face_count):
    result = run_guard(("owner", 0.5), owner=view)
    assert result.exit_code == 1
    assert f"owner.png must show exactly one face to enroll, but has {face_count}" in result.stderr
    assert not lock_log.exists()


def test_recognizer_option_requires_owner(run_guard):
    result = run_guard(("owner", 0.1), owner=None, options=["--recognizer=sface"])
    assert result.exit_code == 2
    assert "require --owner" in result.stderr


def test_empty_lock_command_is_rejected(run_guard):
    result = run_guard(("owner", 0.1), owner=None, options=["--lock", ""])
    assert result.exit_code == 2
    assert "--lock is empty" in result.stderr


def test_failed_lock_command_is_reported(run_guard):
    result = run_guard(("nobody", 0.2), options=["--left-after=0", "--lock", f'"{sys.executable}" -c "exit(3)"'])
    assert "--lock exited with status 3" in result.stderr


def test_suspend_counts_as_leaving(views):
    guard = Guard(dffdm.Detector(details=True), None, {})
    events = [event for now in (0, 0.1, 3600) for event in guard.update(views["owner"], now)]
    assert events == [(0, "present"), (3600, "left"), (3600, "present")]


@pytest.mark.parametrize("failure", ["disconnects", "hangs"])
def test_camera_failure_locks(run_guard, views, lock_log, monkeypatch, failure):
    clock, has_locked = SimpleNamespace(time=lambda: 0), threading.Event()
    run_command = guard_command._EventReporter._run_command

    class FailingCamera(VideoFile):
        def __iter__(self):
            yield av.VideoFrame.from_ndarray(views["owner"])
            clock.time = lambda: 6 if failure == "hangs" else 1
            assert failure == "disconnects" or has_locked.wait(30)

    def open_camera(name, *_):
        camera = FailingCamera(Path(name))
        camera.is_live = True
        return camera

    def run_and_signal(_reporter, command):
        run_command(command)
        has_locked.set()

    monkeypatch.setattr("dffdm._video.pipeline.open_source", open_camera)
    monkeypatch.setattr(guard_command, "time", clock)
    monkeypatch.setattr(guard_command._EventReporter, "_run_command", run_and_signal)
    result = run_guard(("owner", 0.1), owner=None)
    assert_events(result, [("present", 0), ("left", 6 if failure == "hangs" else 1)], exit_code=1)
    assert "the camera stopped" in result.stderr
    assert lock_log.read_text().split() == ["locked"]
