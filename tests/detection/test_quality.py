"""`face.quality`, and the sharpness that it is computed from."""

import numpy as np
import pytest
from scipy import ndimage

import dffdm
from dffdm._detection.landmarks import reference


@pytest.fixture(scope="module")
def detector():
    return dffdm.Detector(details=True)


def test_quality_is_none_without_details(astronaut):
    faces = dffdm.detect(astronaut)
    assert faces.quality is faces[0].quality is None


def test_quality_is_high_for_portraits(detector, astronaut, hopper):
    for portrait in astronaut, hopper:
        faces = detector.detect(portrait)
        assert 0.8 < faces[0].quality == faces.quality[0] <= 1
        assert faces[0].to_dict()["quality"] == faces.to_records()[0]["quality"] == round(faces[0].quality, 3)
    assert detector.detect(np.zeros((90, 90, 3), np.uint8)).quality.shape == (0,)


@pytest.mark.parametrize(
    "degrade",
    [
        lambda pixels: ndimage.gaussian_filter(pixels, (4, 4, 0)),
        lambda pixels: ndimage.uniform_filter1d(pixels, 21, axis=1),
        lambda pixels: pixels[:240, 105:345].reshape(40, 6, 40, 6, 3).mean((1, 3)).astype(np.uint8),
    ],
    ids=["defocus", "motion_blur", "small"],
)
def test_quality_is_low_for_degraded_face(degrade, detector, astronaut):
    assert detector.detect(degrade(astronaut))[0].quality < 0.45


@pytest.mark.parametrize(
    ("field", "value"), [("poses", [75, 0, 0]), ("presence", 0.99), ("unclipped_boxes", [-70, 0, 30, 100])]
)
def test_quality_falls_with_pose_occlusion_and_truncation(field, value, detector, astronaut):
    fields = detector.detect(astronaut)[:1].fields | {field: np.array([value], np.float32)}
    assert dffdm.Faces(fields, 512, 512)[0].quality < 0.45


def test_tracked_face_has_quality_of_current_frame(detector, astronaut):
    tracker, frames = dffdm.Tracker(detector), [astronaut, ndimage.gaussian_filter(astronaut, (4, 4, 0))]
    sharp, blurred = (tracker.update(frame, index / 30).faces[0].quality for index, frame in enumerate(frames))
    assert sharp > 0.8
    assert blurred < 0.45


def test_native_sharpness_matches_reference(detector, crowd):
    faces, estimator = detector.detect(crowd), detector.landmark_estimator
    expected = [reference.track(estimator.backend, estimator.settings, crowd, face.points, 3) for face in faces]
    actual = estimator.track(crowd, faces).fields["sharpness"]
    np.testing.assert_allclose(actual, [details["sharpness"] for details in expected], rtol=0.01)
