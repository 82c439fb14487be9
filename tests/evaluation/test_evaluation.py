import itertools
import json
import stat
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from dffdm import datasets, evaluation
from dffdm._cli import main
from dffdm._geometry import boxes
from dffdm.datasets import LabelledPicture, LabelledSet
from dffdm.errors import DataError, OutputExistsError
from dffdm.evaluation._matching import compute_ellipse_ious, match_greedy, match_optimal
from dffdm.evaluation._protocols import PROTOCOLS, Prediction
from dffdm.evaluation._runner import convert_to_faces

A, B, C = [0, 0, 10, 10], [20, 20, 30, 30], [50, 50, 60, 60]
seeds = st.integers(0, 2**32 - 1).map(np.random.default_rng)


def make_image(truth, ignore=None, face_labels=None, eyes=np.nan):
    landmarks = np.full((len(truth), 5, 2), np.nan)
    landmarks[:, :2] = eyes
    ignore = np.array(ignore or [False] * len(truth), bool)
    truth = np.array(truth, np.float32).reshape(-1, 4)
    return LabelledPicture(Path(), 100, 100, truth, landmarks, ignore, {}, face_labels or [{}] * len(truth))


def compute_metrics(protocol, *pairs, columns=5):
    predictions = [
        Prediction(item, convert_to_faces(np.float32(rows).reshape(-1, columns), 100, 100)) for item, rows in pairs
    ]
    return PROTOCOLS[protocol].score(predictions, 0.5).metrics


@given(seeds)
def test_front_camera_equals_reference_sweep(random):
    truth = np.where(random.random((30, 1)) < 0.7, [10.0, 10, 50, 50], 0)
    best = np.c_[random.normal([10, 10, 50, 50], 6, (30, 4)), random.choice([-np.inf, -2, 0.1, 0.5, 0.9, 3], 30)]
    is_match, face = boxes.compute_iou(best[:, :4], truth) > 0.5, truth.any(1)
    sweep = []
    for threshold in (-2, 0.1, 0.5, 0.9, 3, np.inf):
        is_detected = best[:, 4] >= threshold
        true_positives, is_correct = (
            np.sum(is_detected & is_match),
            np.where(face, is_detected & is_match, ~is_detected),
        )
        recall = true_positives / face.sum() if true_positives >= 0.95 * is_detected.sum() else 0
        sweep.append((2 * true_positives / (is_detected.sum() + face.sum()), is_correct.mean(), recall))
    score = evaluation.front_camera(best, truth)
    assert (score.f1, score.accuracy, score.recall95) == pytest.approx(np.max(sweep, 0))
    assert np.array_equal(
        score.is_correct, np.where(face, is_match & (best[:, 4] >= score.threshold), best[:, 4] < score.threshold)
    )


def test_front_camera_uses_top_box_and_exclusive_iou():
    second_is_correct, half = [[*B, 0.9], [*A, 0.8]], [[0, 0, 10, 20, 0.9]]
    assert compute_metrics("front-camera", (make_image([A]), second_is_correct), (make_image([A]), half))["max_f1"] == 0
    assert compute_metrics("ap", (make_image([A]), half))["ap"] == 1


def test_average_precision():
    # A true positive, a duplicate, one on an ignored face, and a true positive, of three faces.
    rows = [[*A, 0.9], [*A, 0.8], [*C, 0.7], [*B, 0.4]]
    result = compute_metrics("ap", (make_image([A, B, C], [False, False, True]), rows), (make_image([A]), []))
    assert result["ap"] == pytest.approx(1 / 3 + 1 / 3 * 2 / 3)
    assert (result["found"], result["false_per_picture"]) == pytest.approx((1 / 3, 0.5))


def test_detections_in_crowd_are_ignored():
    crowd, face = [0, 0, 60, 60], [5, 5, 55, 55]
    image = make_image([crowd, face], [True, False], [{"iscrowd": True}, {}])
    inside, half_out, mostly_out = [*B, 0.9], [55, 0, 65, 10, 0.8], [56, 0, 66, 10, 0.7]
    result = compute_metrics("ap", (image, [inside, half_out, mostly_out, [*crowd, 0.6], [*face, 0.55]]))
    assert (result["found"], result["false_per_picture"], result["ap"]) == (1, 1, 0.5)
    assert (
        compute_metrics("ap", (make_image([crowd], [True]), [inside]))["false_per_picture"] == 1
    )  # one ignored face is no crowd


def test_course_protocol_has_lower_iou_threshold():
    loose = (make_image([A]), [[0, 0, 10, 30, 0.9]])
    assert (compute_metrics("course", loose)["ap"], compute_metrics("ap", loose)["ap"]) == (1, 0)


def test_only_optimal_matching_reassigns_detections():
    ious = np.array([[0.9, 0.6], [0.8, 0.55]])
    assert match_greedy(ious, 0.5, np.zeros(2, bool)).true_positives.tolist() == [1, 0]
    assert match_optimal(ious, 0.5).true_positives.tolist() == [1, 1]


@given(seeds)
def test_optimal_matching_equals_brute_force(random):
    ious = random.random((4, 4)) * (random.random((4, 4)) < 0.6)
    matches = match_optimal(ious, 0.5)
    for count in range(1, 5):
        pairs = max((ious[range(count), faces] for faces in itertools.permutations(range(4), count)), key=sum)
        assert (matches.true_positives[:count].sum(), matches.iou[:count].sum()) == pytest.approx(
            (sum(pairs > 0.5), sum(pairs))
        )


def test_ellipses_are_rotated_and_clipped():
    def compute_iou(box, *ellipse):
        return compute_ellipse_ious(np.array([box]), make_image([A], face_labels=[{"ellipse": ellipse}])).item()

    assert compute_iou([30, 10, 70, 90], 40, 20, np.pi / 2, 50, 50) == pytest.approx(np.pi / 4, abs=0.01)
    assert compute_iou([0, 10, 20, 90], 40, 20, np.pi / 2, 0, 50) == pytest.approx(np.pi / 4, abs=0.01)
    assert compute_iou([29.6, 9.6, 70.4, 89.6], 40, 20, 0, 50, 50) == compute_iou([30, 10, 70, 90], 40, 20, 0, 50, 50)
    assert (
        compute_iou([55, 55, 80, 80], 40, 10, np.pi / 4, 50, 50)
        > 0.2
        > compute_iou([55, 20, 80, 45], 40, 10, np.pi / 4, 50, 50)
    )


def test_fddb_reports_recall_at_fixed_false_positive_rate():
    face, box = make_image([A], face_labels=[{"ellipse": (20, 20, 0, 50, 50)}]), [30, 30, 70, 70]
    rows = ([[*box, 0.9]], [[*A, 0.8], [*box, 0.7]], [[*A, 0.6], [*box, 0.5]])
    result = compute_metrics("fddb", *((face, item) for item in rows))
    assert result["discrete_recall"] == pytest.approx(2 / 3)
    assert result["continuous_recall"] == pytest.approx(2 / 3 * np.pi / 4, abs=0.01)


def test_wider_ignores_unlisted_faces_and_empty_images():
    lists = [{"easy": True, "medium": True, "hard": True}, {"easy": False, "medium": False, "hard": True}]
    one_found = compute_metrics(
        "wider", (make_image([A, B], face_labels=lists), [[*A, 0.5]]), (make_image([]), [[*A, 0.9]])
    )
    assert one_found == {"easy_ap": 1, "medium_ap": 1, "hard_ap": 0.5}
    twice = compute_metrics("wider", (make_image([A, B], face_labels=lists), [[*B, 0.9], [*B, 0.8], [*A, 0.5]]))
    assert (twice["easy_ap"], twice["hard_ap"]) == pytest.approx((1, 0.5 + 0.5 * 2 / 3))


def test_presence_and_the_error_of_the_worse_eye():
    known = make_image([[np.nan] * 4], eyes=[[40, 40], [60, 40]])
    rows = [[30, 30, 70, 70, 0.9, 41, 40, 60, 40 + off, *[0] * 6] for off in (2, 4)]
    elsewhere = [*A, *rows[0][4:]]
    result = compute_metrics("presence", (known, rows[0]), (known, rows[1]), (known, elsewhere), columns=15)
    assert result == pytest.approx({"found": 2 / 3, "eye_error": 0.2})


def test_protocol_is_inferred_from_dataset():
    single, crowd = [make_image([A]), make_image([])], [make_image([A, B])]
    assert evaluation.choose(LabelledSet("CSV", single)) == "front-camera"
    assert evaluation.choose(LabelledSet("CSV", single, boxed=False)) == "presence"
    assert evaluation.choose(LabelledSet("CSV", single), "course") == "course"
    chosen = [evaluation.choose(LabelledSet(format, crowd)) for format in ("COCO", "FDDB", "CMU+MIT", "WIDER FACE")]
    assert chosen == ["ap", "fddb", "course", "ap"]
    with pytest.raises(DataError, match="one box or none"):
        evaluation.choose(LabelledSet("CSV", crowd), "front-camera")


@pytest.mark.parametrize("protocol", ["front-camera", "ap"])
def test_any_callables_are_compared_by_slice(tmp_path, protocol):
    for name, gray in (("lit", 200), ("dim", 20)):
        Image.new("L", (64, 64), gray).save(tmp_path / f"{name}.png")
    (tmp_path / "x.csv").write_text("file,x1,y1,x2,y2,light\nlit.png,0,0,10,10,lit\ndim.png,0,0,10,10,dim|dark")
    data = datasets.read_set(tmp_path)
    entrants = {
        "day": lambda pixels: [[*B, 0.1], [*A, 0.9]] if pixels.mean() > 99 else [],
        "blind": lambda pixels: None,
    }
    report = evaluation.evaluate(data, entrants, protocol, by=["light"])
    models = json.loads(json.dumps(evaluation.as_dict(report), allow_nan=False))["models"]
    assert (models["day"]["max_f1"], models["blind"]["max_f1"]) == (pytest.approx(2 / 3), 0)
    assert models["day"]["slices"] == {"light": {"dim|dark": 0, "lit": 1}}
    assert "| max F1 | 66.7% | 0.0% |" in " ".join(evaluation.table(report).split())
    evaluation.plot(report, tmp_path / "curves.png")
    assert Image.open(tmp_path / "curves.png").width > 400

    assert len(evaluation.only(data, "light", ["lit"]).pictures) == 1
    with pytest.raises(DataError, match="no label 'age'; they have light"):
        evaluation.evaluate(data, entrants, by=["age"])
    assert evaluation.evaluate(data, entrants, by=[" Light"]).slice_sizes[" Light"] == {"dim|dark": 1, "lit": 1}
    with pytest.raises(ValueError, match="and a score"):
        evaluation.evaluate(data, {"no scores": lambda pixels: [A]})


@pytest.mark.parametrize(("protocol", "metric"), [("front-camera", "max_f1"), ("ap", "ap"), ("wider", "hard_ap")])
def test_labels_are_clipped_like_detections(protocol, metric):
    truncated = [-40, 10, 20, 70]
    image = make_image([truncated], face_labels=[dict.fromkeys(("easy", "medium", "hard"), True)])
    assert compute_metrics(protocol, (image, [[*truncated, 0.9]]))[metric] == 1


@pytest.fixture
def label_file(tmp_path):
    rows = []
    for index, labels in enumerate([{"slice": "full"}, {"slice": "FULL"}, {"Slice": "Full "}, {"slice": "dim"}]):
        Image.new("L", (64, 64)).save(tmp_path / f"{index}.png")
        rows.append(json.dumps({"file": f"{index}.png", "faces": [{"box": A}], **labels}))
    (tmp_path / "labels.jsonl").write_text("\n".join(rows))
    return tmp_path / "labels.jsonl"


def test_slices_ignore_case(label_file):
    data = datasets.read_set(label_file)
    report = evaluation.evaluate(data, {"empty": lambda pixels: []}, by=["slice"])
    assert report.slice_sizes == {"slice": {"dim": 1, "full": 3}}
    assert [image.file.stem for image in evaluation.only(data, "slice", ["fULL"]).pictures] == ["0", "1", "2"]


def test_plot_requires_overwrite_and_inherits_permissions(label_file, tmp_path):
    label_file.chmod(0o600)
    report = evaluation.evaluate(datasets.read_set(label_file), {"empty": lambda pixels: []}, "ap")
    (output := tmp_path / "curves.svg").write_text("old")
    with pytest.raises(OutputExistsError):
        evaluation.plot(report, output)
    assert output.read_text() == "old"
    evaluation.plot(report, output, overwrite=True)
    assert "<svg" in output.read_text()
    assert sys.platform == "win32" or stat.S_IMODE(output.stat().st_mode) == 0o600


def test_eval_command_checks_plot_before_evaluating(label_file, tmp_path):
    (output := tmp_path / "curves.svg").write_text("old")
    arguments = ["eval", str(label_file), "--protocol", "ap", "--plot", str(output)]
    result = CliRunner().invoke(main, arguments)
    assert (result.exit_code, result.stdout, output.read_text()) == (1, "", "old") and "--overwrite" in result.stderr
    assert CliRunner().invoke(main, [*arguments, "--overwrite"]).exit_code == 0
    assert "<svg" in output.read_text()


def test_min_face_pixels_is_converted_for_each_image(astronaut):
    pixels = np.pad(astronaut, ((0, 512), (0, 512), (0, 0)))  # the face is about 100 pixels wide
    counts = []
    for min_face_pixels in (60, 600):
        entrant = evaluation.model_entrant("course", min_face_pixels)
        counts.append(np.sum(entrant.detect(pixels).scores >= entrant.threshold))
    assert counts == [1, 0]
