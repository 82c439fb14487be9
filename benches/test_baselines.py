"""The adapters must decode their models correctly, or every comparison is invalid."""

import numpy as np
import pytest
from skimage import data

from dffdm._geometry import boxes

baselines = pytest.importorskip("baselines")

EXPECTED_BOX = np.array([178.0, 70, 272, 176])
EXPECTED_EYES = np.array([[203.0, 101], [246, 103]])


@pytest.mark.parametrize("name", baselines.DETECTORS)
def test_detector_finds_face_in_image_coordinates(make_detector, name):
    rows = make_detector(name, 320)(np.ascontiguousarray(data.astronaut()[:300]))
    assert boxes.compute_iou(boxes.from_xywh(rows[0, :4]), EXPECTED_BOX) > 0.6
    assert name == "haar" or np.abs(rows[0, 5:9] - EXPECTED_EYES.ravel()).max() < 8


@pytest.mark.parametrize("name", baselines.ESTIMATORS)
def test_estimator_locates_eyes_and_frontal_pose(make_detector, name):
    image = data.astronaut()
    face = make_detector("yunet_n")(image)[0]
    try:
        points, pose, _ = baselines.make_estimator(name)(image, face)
    except FileNotFoundError as error:
        pytest.skip(str(error))
    assert points is None or np.abs(points[36:48].reshape(2, 6, 2).mean(1) - EXPECTED_EYES).max() < 5
    assert pose is None or np.abs(pose).max() < 15
