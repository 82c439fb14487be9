"""The parts of the tracker that depend on pixels, with the real detector."""

import io

import numpy as np
import pytest
from PIL import Image, ImageDraw

from dffdm import Detector, Faces, Tracker


@pytest.fixture(scope="module")
def portrait(astronaut):
    return astronaut[:240, 64:384]


def track_with_noise(frames, tracker, noise=5):
    samples = np.random.default_rng(0).normal(0, noise, 2 * frames[0].size).round().astype(np.int16)
    for index, frame in enumerate(frames):
        noisy = frame + samples[997 * index :][: frame.size].reshape(frame.shape)
        yield tracker.update(noisy.clip(0, 255).astype(np.uint8), index / 30)


def test_still_face_box_is_stable_under_noise(portrait):
    boxes = np.array([scene.faces.boxes[0] for scene in track_with_noise([portrait] * 100, Tracker())])
    assert boxes[5:].std(0).max() < 0.15


def test_pan_is_tracked(astronaut):
    frames = [astronaut[:240, left : left + 320] for left in range(0, 160, 8)]
    detector = Detector()
    lags = [
        (scene.faces.boxes - detector.detect(frame).boxes)[0, ::2].mean()
        for scene, frame in zip(track_with_noise(frames, Tracker(detector), noise=0), frames, strict=True)
    ]
    assert np.abs(lags).max() < 0.05 * 90


@pytest.mark.parametrize("settings", [{}, {"idle_rate": 4, "policy": "speaking"}])
def test_input_types_give_same_scene(portrait, settings):
    file = io.BytesIO()
    Image.fromarray(portrait).save(file, "png")
    expected = Tracker().update(portrait).to_dict()
    assert expected["target"] == 1
    assert Tracker(**settings).update(portrait[..., ::-1], color="bgr").to_dict() == expected
    assert Tracker(**settings).update(io.BytesIO(file.getvalue())).to_dict() == expected


@pytest.mark.parametrize("noise", [0, 8])
def test_motion_gate_skips_still_frames_and_passes_motion(portrait, noise):
    empty = np.full_like(portrait, 90)
    frames = [empty] * 60 + [portrait] * 60 + [np.roll(portrait, 8, 1)] * 3 + [empty] * 60
    scenes = list(track_with_noise(frames, Tracker(idle_rate=4), noise))
    assert 7 <= sum(scene.checked for scene in scenes[:60]) <= 9
    assert 7 <= sum(scene.checked for scene in scenes[60:120]) <= 11
    assert all(scenes[index].checked for index in (60, 120, 123))
    assert all(len(scene.faces) == 1 for scene in scenes[62:123])
    assert [event.kind for scene in scenes for event in scene.events] == ["entered", "target", "left", "target"]


class ConstantDetector(Detector):
    """Returns the portrait's face and a false positive for any frame."""

    calls = 0

    def detect(self, image, color="rgb"):
        self.calls += 1
        return Faces.from_scored_boxes(np.float32([[114, 62, 206, 178, 0.9], [270, 0, 320, 50, 0.9]]), 320, 240)


def test_fallback_only_recovers_lost_track(portrait):
    fallback, empty = ConstantDetector(), np.zeros_like(portrait)
    scenes = list(
        track_with_noise([empty] * 5 + [portrait] * 5 + [empty] * 60, Tracker(Detector(fallback=fallback)), noise=0)
    )
    assert fallback.calls == 60
    assert not scenes[4].present
    assert scenes[-1].faces.ids.tolist() == [1]


def append_smaller_copy(portrait, opening=0.0, shift=0.0):
    small = Image.fromarray(portrait)
    ImageDraw.Draw(small).ellipse((143, 145, 177, 145 + 14 * opening), fill=(70, 20, 20))
    small = small.transform(small.size, Image.AFFINE, (1.4, 0, shift - 64, 0, 1.4, -48), Image.BICUBIC)
    return np.hstack([portrait, small])


@pytest.mark.parametrize("noise", [2, 12])
def test_speaking_policy_prefers_moving_mouth_until_timeout(portrait, noise):
    talking = [append_smaller_copy(portrait, abs(np.sin(index / 2.5))) for index in range(40)]
    frames = [talking[0]] * 20 + talking + [talking[0]] * 200
    on_the_right = [scene.gaze[0] > 0 for scene in track_with_noise(frames, Tracker(policy="speaking"), noise)]
    assert not any(on_the_right[:20])
    assert all(on_the_right[45:150])
    assert not on_the_right[-1]
    assert all(scene.gaze[0] < 0 for scene in track_with_noise(talking, Tracker(), noise))


@pytest.mark.parametrize(("amplitude", "period"), [(25, 6), (12, 4)])
def test_speaking_policy_ignores_head_motion(portrait, amplitude, period):
    frames = [append_smaller_copy(portrait, shift=amplitude * np.sin(index / period)) for index in range(60)]
    scenes = list(track_with_noise(frames, Tracker(policy="speaking")))
    assert len(scenes[-1].faces) == 2
    assert all(scene.gaze[0] < 0 for scene in scenes)
