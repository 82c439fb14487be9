"""Every call gives the same result for a camera buffer as for its RGB conversion."""

import cv2
import numpy as np
import pytest
from camera_buffers import LAYOUTS, buffer_to_rgb, pad_rows, rgb_to_buffer
from PIL import Image

import dffdm
from dffdm import ImageError, modelfile
from dffdm._geometry import boxes
from dffdm._image import loading
from dffdm._image.yuv import YuvImage
from dffdm.pictures import from_buffer


@pytest.fixture(scope="module")
def photo(astronaut):
    return astronaut[:270, 40:400]  # I420's V plane starts in the middle of a row


@pytest.fixture(scope="module")
def detector():
    return dffdm.Detector(device="cpu")


def assert_same_faces(actual, expected):
    assert (len(actual), actual.width, actual.height) == (len(expected), expected.width, expected.height)
    assert len(actual)
    assert boxes.compute_iou(actual.boxes[:, None], expected.boxes).max(1).min() >= 0.9


@pytest.mark.parametrize("color", LAYOUTS)
def test_conversion_matches_opencv(photo, color):
    buffer = rgb_to_buffer(photo, color)
    assert np.abs(loading.load(buffer, color).pixels.astype(int) - buffer_to_rgb(buffer, color)).max() <= 1
    assert loading.size(buffer, color) == (360, 270)
    assert np.shares_memory(loading.as_image_view(buffer, color)[0].v, buffer)


@pytest.mark.parametrize("color", LAYOUTS)
def test_padding_and_strides_change_nothing(photo, color):
    buffer = rgb_to_buffer(photo, color)
    padded_buffer, size = pad_rows(buffer, color, 24), (360, 270)
    forms = [
        from_buffer(padded_buffer, color, size),
        from_buffer(padded_buffer.tobytes(), color, size),
        from_buffer(memoryview(padded_buffer.tobytes()), color, size),
        from_buffer(padded_buffer.reshape(1, -1), color, size),
        np.concatenate([buffer, buffer], 1)[:, :360],
        np.asfortranarray(buffer),
        buffer[::-1].copy()[::-1],
        buffer.reshape(len(buffer), -1),
    ]
    for form in forms:
        assert np.array_equal(loading.load(form, color).pixels, loading.load(buffer, color).pixels)


def test_from_buffer_takes_range_and_matrix(photo):
    luma, v, u = cv2.split(cv2.cvtColor(np.ascontiguousarray(photo[:, ::2]), cv2.COLOR_RGB2YCrCb))  # JPEG's
    buffer = np.dstack([luma, u, luma, v]).reshape(270, 360, 2)
    full = from_buffer(buffer, "yuyv", full_range=True)
    assert np.abs(np.asarray(full)[:, ::2].astype(int) - photo[:, ::2]).max() <= 2
    with pytest.raises(ValueError, match="bt601, bt709, bt2020"):
        from_buffer(buffer, "yuyv", matrix="709")


@pytest.mark.parametrize("model", modelfile.list_shipped_models())
def test_every_model_finds_the_same_face(photo, model):
    detector = dffdm.Detector(model, "cpu", min_face=0.25)
    for color in "nv12", "uyvy":
        assert_same_faces(detector.detect(rgb_to_buffer(photo, color), color), detector.detect(photo))


@pytest.mark.parametrize("device", ["cpu", pytest.param("opencl", marks=pytest.mark.opencl)])
def test_every_stage_reads_the_planes_with_no_conversion(photo, device, monkeypatch):
    monkeypatch.delattr(YuvImage, "__array__")
    detector, sideways = dffdm.Detector(device=device, details=True, rotations=True), np.rot90(photo)
    actual, expected = detector.detect(rgb_to_buffer(sideways, "nv21"), "nv21"), detector.detect(sideways)
    assert_same_faces(actual, expected)
    assert actual[0].turn == expected[0].turn == 270
    assert np.abs(actual.points - expected.points).max() < 2


def test_tiles_read_the_planes(photo):
    strip = np.zeros((90, 9000, 3), np.uint8)
    strip[:, 100:220] = strip[:, -220:-100] = photo[::3, ::3]
    detector = dffdm.Detector(device="cpu", min_face=0.15)
    assert_same_faces(detector.detect(rgb_to_buffer(strip, "i420"), "i420"), detector.detect(strip))


def test_fallback_reads_the_planes(photo, detector):
    strict = dffdm.Detector(device="cpu", threshold=1, fallback=detector, details=True)
    assert_same_faces(strict.detect(rgb_to_buffer(photo, "nv12"), "nv12"), detector.detect(photo))


@pytest.mark.parametrize("wrapped", [False, True])
def test_detect_many_allows_buffer_reuse(photo, wrapped):
    frames = [rgb_to_buffer(photo * (number % 2), "nv12") for number in range(6)]
    buffer = frames[0].copy()

    def reuse_buffer():
        for frame in frames:
            buffer[:] = frame
            yield from_buffer(buffer, "nv12") if wrapped else buffer

    detector = dffdm.Detector(device="cpu", threads=2)
    assert [len(actual) for actual in detector.detect_many(reuse_buffer(), "nv12")] == [0, 1] * 3
    with pytest.raises(TypeError, match="use detect"):
        detector.detect_many(next(reuse_buffer()), "nv12")


@pytest.mark.parametrize("details", [False, True])
def test_tracker_follows_the_same_faces(photo, details, monkeypatch):
    monkeypatch.delattr(YuvImage, "__array__")
    pair, detector = np.hstack([photo, photo[:, ::-1]]), dffdm.Detector(device="cpu", details=details)
    on_planes, on_rgb = (dffdm.Tracker(detector, policy="speaking", idle_rate=2) for _ in range(2))
    for number, left in enumerate([0, 0, 0, 6, 12, 18, 18]):
        frame = pair[:, left : left + 640]
        actual, expected = (
            on_planes.update(rgb_to_buffer(frame, "yuyv"), number / 20, "yuyv"),
            on_rgb.update(frame, number / 20),
        )
        assert_same_faces(actual.faces, expected.faces)
        assert (actual.checked, len(actual.events)) == (expected.checked, len(expected.events))


@pytest.mark.parametrize("color", ["nv12", "uyvy"])
def test_crops_and_anonymized_outputs_are_rgb(photo, detector, color):
    buffer = rgb_to_buffer(photo, color)
    face, rgb = detector.detect(buffer, color)[0], loading.load(buffer, color).pixels
    assert np.array_equal(face.crop(buffer, 0.1, color), face.crop(rgb, 0.1))
    assert np.abs(face.align(buffer, color=color).astype(int) - face.align(rgb)).mean() < 0.5
    hidden = dffdm.hide_faces(buffer, color)
    assert np.array_equal(hidden[-1], rgb[-1])
    assert np.abs(np.diff(face.crop(hidden).astype(int), axis=1)).max() < 10


def test_crop_of_buffer_requires_color(photo, detector):
    face, buffer = detector.detect(photo)[0], rgb_to_buffer(photo, "nv12")
    for array in buffer, buffer[..., None]:
        with pytest.raises(ImageError, match='color="nv12"'):
            face.crop(array)


@pytest.mark.parametrize("extract", [dffdm.Face.crop, dffdm.Face.align])
def test_crop_rejects_mismatched_pixel_format(photo, detector, extract):
    buffer = rgb_to_buffer(photo, "nv12")
    with pytest.raises(ImageError, match=r"360x270 as nv12.*360x405.*same color"):
        extract(detector.detect(buffer)[0], buffer, color="nv12")
    face = detector.detect(buffer, "nv12")[0]
    with pytest.raises(ImageError, match=r"384x270.*from_buffer"):
        extract(face, pad_rows(buffer, "nv12", 24), color="nv12")
    larger = rgb_to_buffer(photo.repeat(2, 0).repeat(2, 1), "nv12")
    assert extract(face, larger, color="nv12").mean() == pytest.approx(extract(face, photo).mean(), abs=2)


@pytest.mark.parametrize("layout", ["yuyv", "uyvy"])
@pytest.mark.parametrize("color", ["rgb", "bgr"])
def test_two_channel_array_requires_color(photo, detector, layout, color):
    for function in detector.detect, loading.size, dffdm.hide_faces:
        with pytest.raises(ImageError, match='color="yuyv" or "uyvy"'):
            function(rgb_to_buffer(photo, layout), color)


def test_gray_alpha_array_is_read_through_pillow(photo):
    gray_alpha = np.dstack([photo[..., 1], np.full(photo.shape[:2], 255, np.uint8)])
    with pytest.raises(ImageError, match="fromarray"):
        loading.load(gray_alpha)
    assert np.array_equal(loading.load(Image.fromarray(gray_alpha)).pixels, photo[..., [1, 1, 1]])


@pytest.mark.parametrize("shape", [(1, -1), (-1, 1), (-1,), (1, -1, 1)])
@pytest.mark.parametrize("color", ["rgb", "bgr", "yuyv"])
def test_undecoded_jpeg_is_read(photo, detector, shape, color):
    frame = np.pad(cv2.imencode(".jpg", photo[..., ::-1])[1].ravel(), (0, 100)).reshape(shape)
    assert_same_faces(detector.detect(frame, color), detector.detect(photo))
    assert loading.size(frame) == (360, 270)


def test_motion_jpeg_may_lack_its_huffman_tables(photo, detector):
    file = cv2.imencode(".jpg", photo[..., ::-1])[1].tobytes()
    frame = file[: file.index(b"\xff\xc4")] + file[file.index(b"\xff\xda") :]
    assert_same_faces(detector.detect(np.frombuffer(frame, np.uint8)[None]), detector.detect(photo))


@pytest.mark.parametrize(
    ("array", "color"),
    [
        (np.zeros((1, 614400), np.uint8), "rgb"),
        (np.zeros((1, 614400), np.uint8), "bgr"),
        (np.zeros((1, 614400), np.uint8), "yuyv"),
        (np.zeros((460800, 1), np.uint8), "nv12"),
        (np.zeros(460800, np.uint8), "rgb"),
        (bytes(460800), "nv12"),
        (np.zeros((480, 640, 3), np.uint8), "nv12"),
        (np.zeros((480, 640, 2), np.uint8), "i420"),
        (np.zeros((481, 640), np.uint8), "nv21"),
        (np.zeros((480, 641), np.uint8), "nv12"),
        (np.zeros((480, 641, 2), np.uint8), "uyvy"),
        (np.zeros((480, 640), np.uint16), "nv12"),
    ],
    ids=lambda value: value if isinstance(value, str) else str(getattr(value, "shape", "bytes")),
)
def test_invalid_buffer_error_lists_pixel_formats(detector, array, color):
    with pytest.raises(ImageError, match=r"nv12.*nv21.*i420.*yuyv.*uyvy"):
        detector.detect(array, color)


@pytest.mark.parametrize("size", [(640, 482), (642, 480), (0, 0), (-2, -2)])
def test_from_buffer_rejects_invalid_size(size):
    for buffer in np.zeros((720, 640), np.uint8), bytes(460800):
        with pytest.raises(ImageError):
            from_buffer(buffer, "nv12", size)


def test_from_buffer_rejects_excessive_padding():
    with pytest.raises(ImageError, match="not the 360 rows of 320x240"):
        from_buffer(bytes(460800), "nv12", (320, 240))
