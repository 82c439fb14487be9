"""Every input type gives the same faces as a contiguous RGB array."""

import io

import numpy as np
import pytest
from PIL import Image

import dffdm
from dffdm import modelfile
from dffdm._geometry import boxes
from dffdm.errors import ImageError

# The transposition that each EXIF orientation undoes.
TRANSPOSITIONS = {1: None, 2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 4: "FLIP_TOP_BOTTOM"}
TRANSPOSITIONS |= {5: "TRANSPOSE", 6: "ROTATE_90", 7: "TRANSVERSE", 8: "ROTATE_270"}


@pytest.fixture(scope="module")
def detector():
    return dffdm.Detector(device="cpu")


@pytest.fixture(scope="module", params=modelfile.list_shipped_models())
def any_detector(request):
    return dffdm.Detector(request.param, "cpu")


def save_to_buffer(image, format, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file


def assert_same_face(actual, expected, min_iou):
    assert (len(actual), actual.width, actual.height) == (1, expected.width, expected.height)
    assert boxes.compute_iou(actual.boxes[0], expected.boxes[0]) > min_iou


@pytest.mark.parametrize("orientation", TRANSPOSITIONS)
def test_detect_applies_exif_orientation(detector, hopper, orientation):
    upright = Image.fromarray(hopper[:, 90:]).resize((1267, 1801))  # off center, and decoded at a reduced size
    stored = upright.transpose(Image.Transpose[TRANSPOSITIONS[orientation]]) if TRANSPOSITIONS[orientation] else upright
    exif = Image.Exif()
    exif[0x0112] = orientation
    actual, expected = detector.detect(save_to_buffer(stored, "JPEG", exif=exif)), detector.detect(upright)
    assert_same_face(actual, expected, 0.9)
    assert np.abs(actual.landmarks - expected.landmarks).max() < 25


def test_every_source_has_the_same_channel_order(detector, hopper, tmp_path):
    Image.fromarray(hopper).save(path := tmp_path / "a.png")
    bgr = np.ascontiguousarray(hopper[..., ::-1])
    expected = detector.detect(hopper)
    assert len(expected) == 1
    for actual in (detector.detect(path), detector.detect(Image.fromarray(hopper)), detector.detect(bgr, color="bgr")):
        np.testing.assert_allclose(actual.scored_boxes, expected.scored_boxes, atol=1e-3)


@pytest.mark.parametrize(
    "view",
    [
        lambda a: a[:, :401],
        lambda a: a[:, ::-1],
        lambda a: a[::2, ::2],
        lambda a: a[..., ::-1],
        lambda a: np.dstack([a, a[..., 0]])[..., :3],
        np.asfortranarray,
    ],
)
def test_strided_view_matches_contiguous_copy(detector, hopper, view):
    array = view(hopper)
    array.flags.writeable = False
    actual = detector.detect(array)
    assert len(actual) == 1
    np.testing.assert_allclose(actual.scored_boxes, detector.detect(array.copy(order="C")).scored_boxes, atol=1e-3)


@pytest.mark.parametrize(
    "form",
    [
        lambda a: np.asarray(Image.fromarray(a).convert("L")),
        lambda a: np.asarray(Image.fromarray(a).convert("L"))[..., None],
        lambda a: np.dstack([a, np.full(a.shape[:2], 255, np.uint8)]),
        lambda a: a * np.uint16(257),
        lambda a: a / np.float32(255),
        lambda a: save_to_buffer(Image.fromarray(a).quantize(), "PNG"),
        lambda a: save_to_buffer(Image.fromarray(a).convert("CMYK"), "JPEG"),
    ],
)
def test_other_depths_and_channels(detector, hopper, form):
    assert_same_face(detector.detect(form(hopper)), detector.detect(hopper), 0.85)


@pytest.mark.parametrize("form", [lambda a: a.transpose(2, 0, 1), lambda a: a.astype(float), lambda a: a * np.nan])
def test_ambiguous_tensor_raises(detector, hopper, form):
    with pytest.raises(ImageError, match="received an array of shape"):
        detector.detect(form(hopper))


@pytest.mark.parametrize("shape", [(1, 1), (8, 8), (15, 800), (800, 15), (1, 5000), (480, 640)])
def test_no_face_is_an_empty_result_at_any_size(detector, shape):
    gray = np.full((*shape, 3), 128, np.uint8)
    for actual in (
        detector.detect(gray),
        dffdm.detect(gray),
        detector.detect(save_to_buffer(Image.fromarray(gray), "JPEG")),
    ):
        assert not actual and actual.largest is None
        assert (actual.boxes.shape, actual.scores.shape, actual.landmarks.shape) == ((0, 4), (0,), (0, 5, 2))


def test_every_model_handles_views_and_extreme_aspect_ratios(any_detector, hopper):
    view = np.asfortranarray(hopper[::2, ::2])[:, ::-1, ::-1]
    actual = any_detector.detect(view, color="bgr")
    assert len(actual) == 1
    np.testing.assert_allclose(
        actual.scored_boxes, any_detector.detect(view[..., ::-1].copy(order="C")).scored_boxes, atol=1e-3
    )
    for shape in (1, 1), (15, 800), (5000, 1):
        assert any_detector.detect(np.full(shape, 128, np.uint8)).boxes.shape == (0, 4)


def test_detect_many_rejects_single_image(detector, hopper):
    for one in (hopper, hopper[..., 0], "me.jpg", save_to_buffer(Image.fromarray(hopper), "JPEG")):
        with pytest.raises(TypeError, match="use detect"):
            detector.detect_many(one)
    for batch in (np.stack([hopper] * 2), np.stack([hopper[..., 0]] * 2)):
        assert [len(actual) for actual in detector.detect_many(batch)] == [1, 1]


@pytest.mark.parametrize("threads", [1, 2])
def test_detect_many_raises_in_input_order(hopper, threads):
    results = dffdm.Detector(device="cpu", threads=threads).detect_many([hopper, hopper, None])
    assert len(next(results)) == len(next(results)) == 1
    with pytest.raises(ImageError, match="None"):
        next(results)


@pytest.mark.parametrize("threads", [1, 2])
def test_batch_gives_one_result_for_each_image(detector, hopper, threads):
    batch = [np.zeros((90, 70, 3), np.uint8), hopper, np.hstack([hopper[60:400, 110:410]] * 3)]
    results = list(dffdm.Detector(device="cpu", threads=threads).detect_many(iter(batch)))
    assert [len(actual) for actual in results] == [0, 1, 3]
    for actual, image in zip(results, batch, strict=True):
        np.testing.assert_allclose(actual.scored_boxes, detector.detect(image).scored_boxes, atol=1e-3)
