import re
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from graphs import CASES
from PIL import Image
from systems import not_on_windows

from dffdm import Detector, modelfile
from dffdm._cli import main
from dffdm._engine.onnx.expressions import Writer
from dffdm._engine.onnx.writing import to_onnx
from dffdm._geometry import boxes
from dffdm._image import resampling
from dffdm.export import _resampling, export
from dffdm.network import Network

MODELS = "front", "ssd", "alexnet"


def open_session(content):
    onnxruntime = pytest.importorskip("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(content, options)


@cache
def load_detector_and_session(model, **settings):
    content = export(model, **settings)
    onnx.checker.check_model(content, full_check=True)
    return Detector(model, "cpu", **settings), open_session(content)


def assert_same_faces(pixels, model, min_iou=0.93, score_tolerance=0.04, **settings):
    detector, session = load_detector_and_session(model, **settings)
    faces = detector.detect(pixels)
    actual_boxes, scores, *landmarks = session.run(None, {"image": pixels})
    assert actual_boxes.shape == faces.boxes.shape
    assert list(scores) == sorted(scores, reverse=True)
    assert len(landmarks) == (faces.landmarks is not None)
    for face in faces:
        ious = boxes.compute_iou(actual_boxes, face.box[None]).ravel()
        assert ious.max() > min_iou
        assert scores[ious.argmax()] == pytest.approx(face.score, abs=score_tolerance)
        for actual_landmarks in landmarks:
            assert (
                np.abs(actual_landmarks[ious.argmax()] - face.landmarks).max()
                < (1 - min_iou) / 3 * np.ptp(face.box.reshape(2, 2), 0).max()
            )
    return faces


@pytest.mark.parametrize("model", MODELS)
def test_export_matches_detector(model, astronaut, hopper):
    enlarged = np.array(Image.fromarray(hopper).resize((1081, 1267)))
    for pixels in hopper, enlarged, astronaut[:241, 130:317], hopper[60:400, 215:] // 4:
        assert len(assert_same_faces(pixels, model)) == 1


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("size", [(1, 1), (15, 800), (480, 640)])
def test_blank_image_gives_empty_arrays(model, size):
    assert not assert_same_faces(np.full((*size, 3), 128, np.uint8), model)


@pytest.mark.parametrize("model", ["front", "ssd"])
def test_small_faces_at_more_scales(model, hopper):
    canvas = np.full((900, 1200, 3), 128, np.uint8)
    canvas[:600, :512], canvas[100:300, 900:1071] = hopper, Image.fromarray(hopper).reduce(3)
    assert len(assert_same_faces(canvas, model, min_face=0.03)) == 2


@pytest.mark.parametrize("model", ["front", "ssd"])
def test_crowded_and_nested_faces(model, crowd, nested):
    assert len(assert_same_faces(crowd, model, min_face=0.05)) > 15
    assert len(assert_same_faces(nested, model, min_face=0.05)) == 1


def test_crowd_at_default_min_face_differs_only_in_boxes_of_undersized_faces(crowd):
    """float32 weights change 0.06% of the resized values by 1, which can move a proposal across a stage's limits."""
    detector, session = load_detector_and_session("front")
    expected, actual = detector.detect(crowd).boxes, session.run(None, {"image": crowd})[0]
    ious = boxes.compute_iou(expected[:, None], actual).max(1)
    is_undersized = (expected[:, 2:] - expected[:, :2]).max(1) < detector.min_face * 720
    assert len(actual) == len(expected) > 20
    assert ious[~is_undersized].min() > 0.93 and ious.min() > 0.5


@pytest.mark.parametrize("size", [(97, 61), (1283, 719), (2701, 403)], ids=["area", "sampled", "long rows"])
def test_exported_resize_samples_the_same_pixels(size):
    pixels = np.random.default_rng(0).integers(0, 256, (*size[::-1], 3), np.uint8)
    writer = Writer()
    image = writer.input("image", np.uint8, ["height", "width", 3])
    resized = _resampling.resize(image, writer.constant(56.0), writer.constant(40.0), None, bounded=True)
    session = open_session(writer.model({"resized": (resized, [1, 3, 40, 56])}).SerializeToString())
    actual = session.run(None, {"image": pixels})[0][0].transpose(1, 2, 0)
    np.testing.assert_allclose(actual, resampling.resize(pixels, 56, 40, bounded=True), atol=1)


def test_uncalibrated_refinement_stage_is_exported(hopper):
    """The last stage refines every candidate here and alone sets its score, so that no score is near a limit."""
    front = modelfile.load(Path(__file__).parents[1] / "released/front_format_2.safetensors")
    *first_stages, last_stage = front.settings["refinement_stages"]
    stages = [*first_stages, last_stage | {"accept_score": 1, "score_weight": 1}]
    model = replace(front, settings=front.settings | {"refinement_stages": stages})
    images = [np.ascontiguousarray(hopper[::4, left::4]) for left in range(240, 300, 6)]
    tolerance = 0.04 / last_stage["score_weight"]  # the default tolerance, at a weight of 1
    scores = [assert_same_faces(pixels, model, min_iou=0.85, score_tolerance=tolerance).scores[0] for pixels in images]
    default_scores = [Detector(front, "cpu").detect(pixels).scores[0] for pixels in images]
    assert np.abs(np.subtract(scores, default_scores)).max() > 0.08


def test_calibrated_refinement_stage_is_exported(hopper):
    """A low bias keeps the score away from 1, where an error in the calibration would not show."""
    front = modelfile.load("front")
    stage = front.settings["refinement_stages"][0]
    calibration = {
        "network_weight": 0.2,
        "previous_weight": 0.1,
        "size_weight": 0.5,
        "resolution_weight": 0.8,
        "bias": -1,
    }
    stages = [stage | {"accept_score": 1, "min_score": 0.9, "calibration": calibration}]
    model = replace(front, settings=front.settings | {"refinement_stages": stages})
    (face,) = assert_same_faces(np.array(Image.fromarray(hopper).reduce(6)), model)
    assert 0.4 < face.score < 0.9


@pytest.mark.parametrize("refine", [False, True])
def test_landmarks_with_and_without_refining(refine, hopper):
    front = modelfile.load("front")
    assert assert_same_faces(hopper, replace(front, settings=front.settings | {"refine_landmarks": refine}))


@pytest.mark.parametrize("fixed", [False, True])
def test_exported_graph_matches_reference(fixed):
    graph, sizes = CASES["alexnet"]
    x = np.random.default_rng(0).standard_normal((1, 3, *sizes[0]), np.float32)
    session = open_session(to_onnx(graph, sizes[0] if fixed else None).SerializeToString())
    for actual, expected in zip(session.run(None, {"input": x}), Network(graph, "reference")(x), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.parametrize(
    ("arguments", "written"),
    [
        ("", "front.onnx"),
        ("a.onnx", "a.onnx"),
        ("front a.onnx", "a.onnx"),
        ("--model front a.onnx", "a.onnx"),
        ("front -o new/", "new/front.onnx"),
    ],
)
def test_export_command_accepts_each_argument_form(arguments, written, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert CliRunner().invoke(main, f"export {arguments}").exit_code == 0
    assert [output.name for output in onnx.load(written).graph.output] == ["boxes", "scores", "landmarks"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("hog", "no network"),
        ("nothing", "no such model"),
        ("mine mine --overwrite", "would be lost"),
        ("front mine", "would be lost"),
        ("front a b", "too many"),
        ("--threshold nan", "not a number"),
    ],
)
def test_export_command_rejects_invalid_arguments_and_writes_nothing(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine").write_bytes(content := modelfile.locate_model("front").read_bytes())
    result = CliRunner().invoke(main, f"export {arguments}")
    assert result.exit_code and message in result.output
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [content]


def test_command_replaces_output_only_with_overwrite(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("front.onnx").write_bytes(b"old")
    result = CliRunner().invoke(main, "export")
    assert result.exit_code and "--overwrite" in result.output and Path("front.onnx").read_bytes() == b"old"
    assert CliRunner().invoke(main, "export --overwrite").exit_code == 0
    assert onnx.load("front.onnx").graph.input[0].name == "image"


@not_on_windows
def test_output_is_as_private_as_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine").write_bytes(modelfile.locate_model("front").read_bytes())
    Path("mine").chmod(0o600)
    assert CliRunner().invoke(main, "export mine").exit_code == 0
    assert Path("mine.onnx").stat().st_mode & 0o777 == 0o600


def test_manual_example_runs(hopper, tmp_path, monkeypatch):
    pytest.importorskip("onnxruntime")
    page = (Path(__file__).parents[2] / "docs/export.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    Path("front.onnx").write_bytes(export())
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(hopper)).save("me.jpg", exif=exif)
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names := {})
    assert boxes.compute_iou(names["boxes"][0], Detector().detect(hopper).boxes[0]) > 0.9
