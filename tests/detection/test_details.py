"""Points, pose, eyes and mouth: that they are right, and the same by every way of getting them."""

import csv
import json
import pickle

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.ndimage import map_coordinates

import dffdm
from dffdm._cli import main
from dffdm._detection.landmarks import reference
from dffdm._geometry import face_points, rotations
from dffdm._image import resampling
from dffdm.export import export

EYES = [(204, 101), (247, 104)]  # the astronaut's


@pytest.fixture(scope="module")
def detector():
    return dffdm.Detector(details=True)


def get_eye_centers(face):
    return face_points.extract_landmarks(face.points)[:2]


def assert_details_close(actual, expected, pixels=1.0, degrees=1.0, probability=0.1):
    limits = {"points": pixels, "poses": degrees, "eyes_open": probability, "mouth_open": probability}
    limits |= {"irises": pixels, "eye_gaze": 3 * degrees, "blendshapes": 1.5 * probability}
    for name, limit in limits.items():
        np.testing.assert_allclose(actual[name], expected[name], atol=limit, err_msg=name)


def test_details_are_none_by_default(astronaut):
    faces = dffdm.detect(astronaut)
    assert faces.points is faces.poses is faces.eyes_open is faces.mouth_open is faces[0].distance() is None
    assert faces.irises is faces.eye_gaze is faces.blendshapes is faces[0].blendshapes is None
    assert faces[0].to_dict().keys() == {"box", "score", "landmarks"}


def test_details_of_smiling_face_with_open_eyes(detector, astronaut, hopper):
    smiling, stern = detector.detect(astronaut)[0], detector.detect(hopper)[0]
    assert np.abs(get_eye_centers(smiling) - EYES).max() < 3
    assert np.abs(smiling.pose).max() < 15
    assert min(*smiling.eyes_open, *stern.eyes_open) > 0.5
    assert stern.mouth_open < 0.1 < smiling.mouth_open < 0.6


def test_no_face_gives_empty_arrays(detector):
    faces = detector.detect(np.zeros((90, 90, 3), np.uint8))
    assert (faces.points.shape, faces.poses.shape, faces.eyes_open.shape) == ((0, 68, 2), (0, 3), (0, 2))
    assert (faces.irises.shape, faces.eye_gaze.shape, faces.blendshapes.shape) == ((0, 2, 2), (0, 2), (0, 52))


@pytest.mark.parametrize("model", ["ssd", "alexnet", "hog", "sift"])
def test_details_with_each_detector(model, detector, hopper):
    actual, expected = (each.detect(hopper)[:1].fields for each in (dffdm.Detector(model, details=True), detector))
    assert_details_close(actual, expected, pixels=7, degrees=3)


def test_details_with_fallback(detector, hopper):
    faces = dffdm.Detector(threshold=1, fallback=dffdm.Detector("hog", threshold=0.5), details=True).detect(hopper)
    assert_details_close(faces.fields, detector.detect(hopper).fields, pixels=7, degrees=3)


@pytest.mark.parametrize("model", ["front", "ssd"])
@pytest.mark.parametrize("degrees", [-35, 20, 90, 160, 255])
def test_pose_rotates_with_image(model, degrees, detector, astronaut):
    head = Image.fromarray(astronaut[:240, 105:345])
    upright = detector.detect(head)[0]
    face = dffdm.Detector(model, rotations=True, details=True).detect(head.rotate(-degrees, Image.BICUBIC))[0]
    rotation = np.exp(1j * np.radians(degrees))
    expected = (face_points.as_complex(upright.points) - (120 + 120j)) * rotation + (120 + 120j)
    assert np.abs(face_points.as_complex(face.points) - expected).mean() < 1.5
    assert (
        np.abs(
            rotations.euler_to_matrix(face.pose)
            - rotations.make_roll_matrix(rotation) @ rotations.euler_to_matrix(upright.pose)
        ).max()
        < 0.06
    )


def test_mirrored_image_gives_mirrored_details(detector, astronaut):
    face, mirrored = detector.detect(astronaut)[0], detector.detect(astronaut[:, ::-1])[0]
    assert np.abs(mirrored.points[face_points.MIRRORED] * (-1, 1) + (512, 0) - face.points).mean() < 1
    np.testing.assert_allclose(mirrored.pose * (-1, 1, -1), face.pose, atol=3)


@pytest.mark.parametrize(
    "degrade",
    [lambda p: p // 8, lambda p: p[..., 1], lambda p: p[:, :252], lambda p: p[:150]],
    ids=["dim", "grey", "side", "chin"],
)
def test_dim_gray_and_truncated_faces(degrade, detector, astronaut):
    assert np.abs(get_eye_centers(detector.detect(degrade(astronaut))[0]) - EYES).max() < 4


def test_downscaled_jpeg_gives_points_in_source_coordinates(astronaut, tmp_path):
    Image.fromarray(astronaut).resize((4096, 4096)).save(tmp_path / "large.jpg")
    assert np.abs(get_eye_centers(dffdm.Detector(details=True).detect(tmp_path / "large.jpg")[0]) / 8 - EYES).max() < 3


def test_distance(detector, hopper):
    near = detector.detect(hopper)[0]
    far = detector.detect(np.pad(hopper[::2, ::2], ((150, 150), (128, 128), (0, 0))))[0]
    eye_corners = np.linalg.norm(near.points[45] - near.points[36])
    assert near.distance() == pytest.approx(0.09 * 300 / np.tan(np.radians(30)) / eye_corners, rel=0.15)
    assert far.distance() / near.distance() == pytest.approx(2, rel=0.06)
    assert near.distance(90) < near.distance(60)
    with pytest.raises(ValueError, match="field_of_view"):
        near.distance(180)


def test_native_estimator_matches_reference(detector, crowd):
    faces, estimator = detector.detect(crowd), detector.landmark_estimator
    shifted = np.roll(crowd, 9, 1)
    tracked = estimator.track(shifted, faces)
    assert len(faces) > 8
    for index, face in enumerate(faces):
        expected = reference.estimate(estimator.backend, estimator.settings, crowd, face, estimator.eye_backend)
        assert_details_close(
            faces[index : index + 1].fields, {name: [value] for name, value in expected.items()}, 1.5, 2, 0.15
        )
        expected = reference.track(
            estimator.backend, estimator.settings, shifted, face.points, 3, estimator.eye_backend
        )
        assert_details_close(
            tracked[index : index + 1].fields, {name: [value] for name, value in expected.items()}, 1.5, 2, 0.15
        )
    assert np.median(tracked.unclipped_boxes - faces.unclipped_boxes, 0) == pytest.approx([9, 0, 9, 0], abs=1.5)


@pytest.mark.opencl
def test_on_opencl(detector, hopper):
    on_device = dffdm.Detector(device="opencl", details=True)
    assert on_device.landmark_estimator.backend.device.startswith("opencl")
    assert on_device.landmark_estimator.eye_backend.device.startswith("opencl")
    assert_details_close(on_device.detect(hopper).fields, detector.detect(hopper).fields, pixels=2)


@pytest.mark.parametrize("model", ["front", "alexnet"])
def test_exported(model, astronaut, hopper):
    onnxruntime = pytest.importorskip("onnxruntime")
    session, detector = onnxruntime.InferenceSession(export(model, details=True)), dffdm.Detector(model, details=True)
    names = [output.name for output in session.get_outputs()]
    rolled = np.array(Image.fromarray(hopper).rotate(20))
    for pixels in rolled, np.hstack([astronaut[:300, 80:380], hopper[60:360, 110:410]]), np.zeros_like(rolled):
        actual, faces = dict(zip(names, session.run(None, {"image": pixels}), strict=True)), detector.detect(pixels)
        actual = {name: field[actual["boxes"][:, 0].argsort()] for name, field in actual.items()}
        assert_details_close(actual, faces[faces.boxes[:, 0].argsort()].fields, pixels=3, degrees=2)


@given(st.floats(-7, 7), st.floats(20, 300), st.floats(200, 300))
def test_crop_square_matches_bilinear_sampling(angle, length, middle):
    y, x = np.mgrid[:512, :512] + 0.5
    pixels = np.uint8(np.stack([x / 2.1, y / 2.1, 128 + 100 * np.sin((x + y) / 40)], -1) + 0.5)
    center, top = complex(middle + 20, 260), length * np.exp(1j * angle)
    cells = (np.arange(48) + 0.5) / 48 - 0.5
    positions = center + top * (cells + 1j * cells[:, None]) - (0.5 + 0.5j)
    expected = [
        map_coordinates(np.float32(plane), [positions.imag, positions.real], order=1)
        for plane in pixels.T.swapaxes(1, 2)
    ]
    assert np.percentile(np.abs(resampling.crop_square(pixels, center, top, 48) - np.stack(expected, -1)), 97) < 2.5


def test_crop_square_does_not_alias_when_downsampling():
    stripes = np.broadcast_to(np.uint8(np.arange(2000) % 2 * 255)[:, None, None], (2000, 2000, 3))
    assert np.abs(resampling.crop_square(stripes, 1000 + 1000j, 1000 + 400j, 96) - 127.5).max() < 30


def test_pickling_and_wrong_models(detector, hopper):
    assert_details_close(
        pickle.loads(pickle.dumps(detector)).detect(hopper).fields, detector.detect(hopper).fields, 0, 0, 0
    )
    with pytest.raises(dffdm.ModelError, match="needs a landmark model"):
        dffdm.Detector(details="front")
    with pytest.raises(dffdm.ModelError, match="give it as `details`"):
        dffdm.Detector("details")


@pytest.mark.parametrize("model", ["front", "hog"])
def test_detect_command_outputs_details(model, hopper, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(hopper).save("a.png")
    face = dffdm.detect("a.png", model, details=True)[0]

    def run(options):
        result = CliRunner().invoke(main, f"detect a.png -m {model} --threads 1 {options}", catch_exceptions=False)
        assert result.exit_code == 0
        return result.output

    assert json.loads(run("--details --json --csv a.csv --draw drawn"))["faces"][0] == face.to_dict()
    with open("a.csv", encoding="utf-8-sig") as file:  # noqa: PTH123
        row = next(csv.DictReader(file))
    assert [float(row[name]) for name in ("yaw", "right_eye_open", "point_67_y")] == pytest.approx(
        [face.pose[0], face.eyes_open[1], face.points[67, 1]], abs=0.01
    )
    assert "pitch" in run("--details") and "pitch" not in run("--csv -")
    x, y = face.points[8].astype(int)
    assert (np.array(Image.open("drawn/a.png"))[y - 2 : y + 3, x - 2 : x + 3] == (255, 214, 0)).all(2).any()
