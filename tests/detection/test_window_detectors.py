"""The shipped `alexnet`, `hog` and `sift`."""

import json

import numpy as np
import pytest
import safetensors.numpy
from skimage import data

import dffdm
from dffdm import modelfile
from dffdm._geometry import boxes
from dffdm._native import suppression

ASTRONAUT, HOPPER = np.array([178, 62, 270, 178]), np.array([172, 108, 352, 330])
each_pyramid = pytest.mark.parametrize("model", ["hog", "sift"])


def test_alexnet_has_all_template_sizes_of_paper():
    sizes = {(template["height"], template["width"]) for template in modelfile.load("alexnet").settings["templates"]}
    assert sizes >= {(height, width) for height in range(9, 24, 2) for width in range(8, 21, 2)}


@pytest.mark.parametrize(("left", "right"), [(80, 440), (245, 512), (10, 280)])
def test_alexnet_detects_one_face_even_if_truncated(hopper, left, right):
    (face,) = dffdm.Detector("alexnet").detect(hopper[:, left:right])
    assert boxes.compute_iou(face.box, boxes.clip_boxes(HOPPER - (left, 0, left, 0), right - left, 600)) > 0.55


@each_pyramid
def test_faces_of_different_sizes_are_each_detected_once(model, astronaut, hopper):
    faces = dffdm.Detector(model).detect(np.hstack([astronaut[:300], hopper[60:360]]))
    ious = boxes.compute_iou(faces.boxes[:, None], np.array([ASTRONAUT, HOPPER + np.tile((512, -60), 2)]))
    assert ((ious > 0.5).sum(0) == 1).all()


@each_pyramid
def test_score_is_independent_of_threshold_and_scale_step(model, hopper):
    default = dffdm.Detector(model).detect(hopper)
    assert np.array_equal(dffdm.Detector(model, threshold=0.05).detect(hopper).scored_boxes[0], default.scored_boxes[0])
    assert dffdm.Detector(model, scale_step=1.05).detect(hopper).scores[0] == pytest.approx(default.scores[0], abs=0.05)


@pytest.mark.parametrize("model", ["alexnet", "hog", "sift"])
@pytest.mark.parametrize("shape", [(1, 1), (7, 900), (900, 31), (40, 40)])
def test_detect_returns_no_face_for_tiny_or_thin_image(model, shape):
    assert not dffdm.Detector(model).detect(np.resize(data.grass(), shape))


@each_pyramid
def test_invalid_options_are_named_in_error(model):
    with pytest.raises(dffdm.DeviceError, match="only on the CPU"):
        dffdm.Detector(model, "opencl")
    with pytest.raises(ValueError, match="scale_step"):
        dffdm.Detector(model, scale_step=1)


def test_weighted_nms_sums_cubed_scores_of_overlapping_boxes():
    rows = np.float32([[0, 0, 10, 10, 2], [1, 0, 11, 10, 1], [50, 0, 60, 10, 1]])
    np.testing.assert_allclose(suppression.apply_weighted_nms(rows, 0.3, 0.5, 3)[:, 4], [9 ** (1 / 3), 1], 1e-6)


def test_step_is_rejected_for_hog():
    with pytest.raises(ValueError, match="cell of 3 pixels"):
        dffdm.Detector("hog", step=2)


def test_format_2_sift_model_is_migrated(hopper, tmp_path):
    model = modelfile.load("sift")
    rbf = model.settings["rbf"]
    settings = {"bias": model.settings["bias"], "sift": {"stride": 4}, "aspect": 1.0, "even": 1.2}
    settings["radial"] = {"supports": 512, "gamma": rbf["gamma"], "bias": rbf["bias"]}
    header = {"format": 2, "kind": "pyramid", "settings": settings, "graphs": {}, "training": {}}
    old_names = {"weights": "weights", "coefficients": "coefficients", "support_vectors": "supports"}
    tensors = {f"tensors/{old_names[name]}": tensor for name, tensor in model.tensors.items()}
    safetensors.numpy.save_file(tensors, tmp_path / "old", {"dffdm": json.dumps(header)})
    actual, expected = (dffdm.Detector(source).detect(hopper).scored_boxes for source in (tmp_path / "old", "sift"))
    assert len(expected) and np.array_equal(actual, expected)
