"""Irises, gaze and blendshapes: their values and signs, the tracker's smoothing and blinks, and older models."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import map_coordinates

import dffdm
from dffdm._geometry import face_points, rotations
from dffdm._geometry.blendshapes import EYE_BLENDSHAPES, MIRRORED_BLENDSHAPES
from dffdm._native.tracks import update_tracks, write_smoothed
from dffdm._tracking.blinks import BlinkDetector
from dffdm.export import export

OLD_MODEL = Path(__file__).parents[1] / "released/details_format_2.safetensors"
UNSUPPORTED = {"cheekPuff", "jawForward", "jawLeft", "jawRight", "mouthClose", "tongueOut"}


@pytest.fixture(scope="module")
def detector():
    return dffdm.Detector(details=True)


def shift_irises(pixels, face, distance):
    """Move the inside of each eye `distance` pixels to the right."""
    y, x = np.mgrid[: pixels.shape[0], : pixels.shape[1]].astype(float)
    weights = sum(np.exp(-(((x - cx) / 8) ** 4 + ((y - cy) / 5) ** 4)) for cx, cy in face.irises)
    return np.stack([map_coordinates(pixels[..., c], [y, x - distance * weights], order=1) for c in range(3)], -1)


def close_eyes(pixels, face, eyes=(0, 1)):
    """Paint skin and a lash line over each of `eyes`."""
    pixels = pixels.astype(float)
    y, x = np.mgrid[: pixels.shape[0], : pixels.shape[1]]
    for cx, cy in face_points.extract_landmarks(face.points)[list(eyes)]:
        lid = np.exp(-((((x - cx) / 13) ** 2 + ((y - cy) / 7) ** 2) ** 3))[..., None]
        pixels += lid * (0.85 * pixels[int(cy) + 14, int(cx)] - pixels)
        pixels *= 1 - 0.8 * np.exp(-(((x - cx) / 10) ** 6) - ((y - cy - 4 + (x - cx) ** 2 / 40) / 1.3) ** 2)[..., None]
    return pixels.astype(np.uint8)


def test_blendshape_names():
    names = dffdm.BLENDSHAPE_NAMES
    assert len(set(names)) == 52
    assert names[MIRRORED_BLENDSHAPES[names.index("mouthLeft")]] == "mouthRight"
    parts = "Blink", "LookDown", "LookIn", "LookOut", "LookUp"
    for columns, side in zip(EYE_BLENDSHAPES, ("Right", "Left"), strict=True):
        assert [names[column] for column in columns] == [f"eye{part}{side}" for part in parts]


def test_smile_with_teeth_together_does_not_open_jaw(detector, astronaut, hopper):
    smiling, stern = (detector.detect(pixels)[0].blendshapes for pixels in (astronaut, hopper))
    assert min(smiling["mouthSmileLeft"], smiling["mouthSmileRight"]) > 0.7
    assert max(smiling["jawOpen"], stern["mouthSmileLeft"], stern["mouthSmileRight"]) < 0.15


def test_only_unsupported_blendshapes_are_zero(detector, crowd):
    peaks = detector.detect(crowd).blendshapes.max(0)
    assert {name for name, peak in zip(dffdm.BLENDSHAPE_NAMES, peaks, strict=True) if peak == 0} == UNSUPPORTED


def test_irises_and_gaze_follow_shifted_eyes(detector, astronaut):
    face = detector.detect(astronaut)[0]
    assert np.abs(face.irises - [(204, 101.5), (247, 104)]).max() < 1.5
    assert np.abs(face.eye_gaze).max() < 10
    left, right = (detector.detect(shift_irises(astronaut, face, distance))[0] for distance in (-3, 3))
    np.testing.assert_allclose(right.irises - left.irises, [[6, 0]] * 2, atol=2)
    assert left.eye_gaze[0] > face.eye_gaze[0] > right.eye_gaze[0]
    assert left.eye_gaze[0] - right.eye_gaze[0] > 10
    for name in ("eyeLookOutLeft", "eyeLookInRight"):
        assert right.blendshapes[name] > 2 * left.blendshapes[name]
    for name in ("eyeLookInLeft", "eyeLookOutRight"):
        assert left.blendshapes[name] > 2 * right.blendshapes[name]


def test_gaze_rotates_and_mirrors_with_image(detector, astronaut):
    pixels = shift_irises(astronaut, detector.detect(astronaut)[0], -3)[:240, 105:345]
    face, mirrored = detector.detect(pixels)[0], detector.detect(pixels[:, ::-1])[0]
    np.testing.assert_allclose(mirrored.eye_gaze * (-1, 1), face.eye_gaze, atol=4)
    np.testing.assert_allclose(mirrored.irises[::-1] * (-1, 1) + (240, 0), face.irises, atol=0.7)
    rotated = dffdm.detect(np.rot90(pixels, -1), rotations=True, details=True)[0]
    expected = rotations.make_roll_matrix(1j) @ rotations.gaze_to_direction(face.eye_gaze)
    np.testing.assert_allclose(rotations.gaze_to_direction(rotated.eye_gaze), expected, atol=0.07)


def test_left_is_the_persons_in_blendshapes(detector, astronaut):
    face = detector.detect(close_eyes(astronaut, detector.detect(astronaut)[0], eyes=[0]))[0]
    assert face.eyes_open[0] < 0.5 < face.eyes_open[1]
    assert face.blendshapes["eyeBlinkRight"] > 0.7 and face.blendshapes["eyeBlinkLeft"] < 0.2


def test_irises_of_downscaled_jpeg_are_in_its_own_pixels(detector, astronaut, tmp_path):
    Image.fromarray(astronaut).resize((4096, 4096)).save(tmp_path / "large.jpg")
    actual = detector.detect(tmp_path / "large.jpg")[0].irises / 8
    np.testing.assert_allclose(actual, detector.detect(astronaut)[0].irises, atol=1)


def test_old_model_gives_none(astronaut):
    face = dffdm.Tracker(dffdm.Detector(details=OLD_MODEL)).update(astronaut).target
    assert face.points.shape == (68, 2)
    assert face.irises is face.eye_gaze is face.blendshapes is face.to_dict()["blendshapes"] is None
    onnx = pytest.importorskip("onnx")
    outputs = {output.name for output in onnx.load_from_string(export("front", details=OLD_MODEL)).graph.output}
    assert "points" in outputs and not outputs & {"irises", "eye_gaze", "blendshapes"}


@pytest.mark.parametrize(
    ("name", "noise", "step"), [("irises", 0.3, 6), ("eye_gaze", 0.8, 20), ("blendshapes", 0.02, 0.6)]
)
def test_tracker_smooths_noise_and_follows_step(name, noise, step, detector, astronaut):
    faces, tracks, rng, outputs = detector.detect(astronaut)[:1], [], np.random.default_rng(0), []
    truth = faces.fields[name]
    for index in range(63):
        frame = faces[np.array([0])]
        frame.fields[name] += rng.normal(step * (index >= 60), noise, truth.shape)
        write_smoothed(update_tracks(tracks, frame, index / 30), frame)
        outputs.append(frame.fields[name] - truth)
    assert np.diff(outputs[20:60], axis=0).std() < noise / 3
    assert np.mean(outputs[-1]) == pytest.approx(step, rel=0.15)


def test_tracker_reports_blink(detector, astronaut):
    tracker, closed = dffdm.Tracker(detector), close_eyes(astronaut, detector.detect(astronaut)[0])
    frames = [astronaut] * 3 + [closed] * 3 + [astronaut] * 2
    events = [tracker.update(frame, index / 30).events for index, frame in enumerate(frames)]
    assert events[1:] == [[]] * 5 + [[("blink", 1)], []]


@pytest.mark.parametrize(
    ("states", "expected"),
    [
        ("occo", [3]),
        ("ococo", [2, 4]),
        ("owwo", []),
        ("cco", []),
        ("o" + "c" * 6 + "o", []),
        ("ochcho", [5]),
        ("oc-o", []),
    ],
    ids=["blink", "two blinks", "wink", "closed on entry", "long closure", "hysteresis", "track lost"],
)
def test_blink_detector(states, expected, detector, astronaut):
    faces, tracks, blinks, actual = detector.detect(astronaut)[:1], [], BlinkDetector(), []
    for index, state in enumerate(states):
        faces.eyes_open[0] = {"o": (1, 1), "w": (0, 1), "h": (0.6, 0.6)}.get(state, (0, 0))
        visible = update_tracks(tracks, faces[:0] if state == "-" else faces, index / 10)
        actual += [index] * len(blinks.update(visible, index / 10))
    assert actual == expected
