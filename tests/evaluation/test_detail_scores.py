import json

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import dffdm
from dffdm import datasets, evaluation
from dffdm._cli.evaluate import evaluate
from dffdm._geometry import boxes
from dffdm.evaluation import Entrant, Reading

POINTS = np.random.default_rng(0).uniform(10, 50, (68, 2))
POINTS[36], POINTS[45] = (20, 20), (40, 20)
MATCHING_BOX, OTHER_BOX = [12, 12, 52, 52, 0.3], [70, 70, 90, 90, 0.9]
MISSED = "missed"


@pytest.fixture
def run_evaluation(tmp_path):
    """Takes a face's labels and its estimate for each image. An image's gray level is its index, for the fakes."""

    def run_evaluation(*cases, by=()):
        with (tmp_path / "labels.jsonl").open("w") as file:
            for index, (face, _) in enumerate(cases):
                Image.new("L", (100, 100), index).save(tmp_path / f"{index}.png")
                row = {"file": f"{index}.png", "odd": index % 2, "faces": [{"box": [10, 10, 40, 40], **face}]}
                print(json.dumps(row), file=file)

        def detect(pixels):
            return [OTHER_BOX] if cases[pixels[0, 0, 0]][1] is MISSED else [OTHER_BOX, MATCHING_BOX]

        def read(pixels, face):
            assert face.box.tolist() == MATCHING_BOX[:4]
            return cases[pixels[0, 0, 0]][1]

        return evaluation.evaluate(datasets.read_set(tmp_path), {"it": Entrant(detect, read=read)}, by=by)

    return run_evaluation


def test_poses_wrap_and_missed_face_is_predicted_frontal(run_evaluation):
    report = run_evaluation(
        ({"pose": [10, 0, 179]}, Reading(pose=[13, -6, -178])), ({"pose": [60, 30, 0]}, MISSED), ({}, None)
    )
    errors = {"pose_error": 17, "yaw_error": 31.5, "pitch_error": 18, "roll_error": 1.5, "frontal_pose_error": 4}
    assert report.protocol == "details"
    assert report.results["it"].score.metrics == pytest.approx({"found": 0.5, **errors})


def test_point_error_is_normalized_and_capped(run_evaluation):
    complete, partial = {"points": POINTS.tolist()}, {"points": [None, *POINTS[1:].tolist()]}
    no_eye = {"points": [*POINTS[:36].tolist(), *[None] * 32]}
    near, far = Reading(np.add(POINTS, (0.6, 0.8))), Reading(POINTS + 30)
    metrics = (
        run_evaluation((complete, near), (partial, near), (complete, far), (complete, MISSED), (no_eye, far))
        .results["it"]
        .score.metrics
    )
    assert metrics == pytest.approx({"found": 0.8, "point_error": 0.125, "point_failures": 0.5})


@pytest.mark.parametrize(
    ("truth", "predicted", "expected"),
    [
        ([1, 1], [0.3, 0.7], 1),
        ([1, 1], [0.3, 0.6], 0),
        ([0, 0], [0.3, 0.6], 1),
        ([0, None], [0.4, 1], 1),
        ([0, 1], [0, 0.9], 1),
        ([0, 1], [1, 1], 0),
        ([0, 0], None, 0),
    ],
)
def test_eye_state_accuracy(run_evaluation, truth, predicted, expected):
    report = run_evaluation(({"eyes_open": truth}, MISSED if predicted is None else Reading(eyes_open=predicted)))
    assert report.results["it"].score.metrics["eyes_right"] == expected


def test_each_field_is_sliced_and_unsupported_field_has_no_metric(run_evaluation):
    face = {"pose": [0, 0, 0], "points": POINTS.tolist(), "eyes_open": [1, 1]}
    report = run_evaluation(
        (face, Reading(POINTS, [3, 3, 3])), (face, Reading(np.add(POINTS, (1, 0)), [6, 6, 6])), by=["odd"]
    )
    result = json.loads(json.dumps(evaluation.as_dict(report), allow_nan=False))
    model = result["models"]["it"]
    assert (result["slice_figure"], model["slices"]) == ("pose_error", {"odd": {"0": 3, "1": 6}})
    assert model["slices_by_figure"]["point_error"]["odd"] == pytest.approx({"0": 0, "1": 0.05}, abs=1e-6)
    assert model["eyes_right"] is None
    assert "by odd: | | | 0 (1) | 0.00% | | 1 (1) | 5.00% |" in " ".join(evaluation.table(report).split())


def test_top_face_is_used_without_boxes(tmp_path):
    Image.new("L", (100, 100)).save(tmp_path / "a.png")
    (tmp_path / "poses.csv").write_text("file,yaw,pitch,roll\na.png,70,70,70")
    entrant = Entrant(lambda pixels: [MATCHING_BOX, OTHER_BOX], read=lambda pixels, face: Reading(pose=face.box[:3]))
    metrics = evaluation.evaluate(datasets.read_set(tmp_path), {"it": entrant}).results["it"].score.metrics
    assert (metrics["yaw_error"], metrics["roll_error"]) == (0, 20)


def test_eval_command_enables_details(tmp_path, astronaut):
    Image.fromarray(astronaut).save(tmp_path / "a.png")
    face = dffdm.Detector(details=True, threshold=0.1).detect(astronaut)[0]
    labels = {"box": boxes.to_xywh(face.box), "points": face.points, "pose": face.pose + np.array((3, -6, 0))}
    row = {"file": "a.png", "eyes": "open", "faces": [{name: value.tolist() for name, value in labels.items()}]}
    (tmp_path / "labels.jsonl").write_text(json.dumps(row))
    result = json.loads(CliRunner().invoke(evaluate, [str(tmp_path), "--json"], catch_exceptions=False).stdout)
    metrics = [result["models"]["front"][name] for name in ("pose_error", "point_error", "eyes_right")]
    assert result["protocol"] == "details" and metrics == pytest.approx([3, 0, 1], abs=1e-3)


def test_iris_gaze_and_blendshape_errors(run_evaluation):
    labels = {"irises": [[20, 20], [40, 20]], "eye_gaze": [0, -10], "blendshapes": {"jawOpen": 0.5}}
    estimate = Reading(irises=[[21, 20], [40, 22]], eye_gaze=[0, -6], blendshapes={"jawOpen": 0.7, "cheekPuff": 1})
    metrics = run_evaluation((labels, estimate), (labels, estimate), (labels, MISSED)).results["it"].score.metrics
    expected = {"found": 2 / 3, "iris_error": 0.1, "gaze_error": 6, "blendshape_error": 0.3}
    assert metrics == pytest.approx(expected, rel=1e-4)
