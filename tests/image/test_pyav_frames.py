from fractions import Fraction
from types import SimpleNamespace

import av
import numpy as np
import pytest
from clips import read_frames, write_clip

import dffdm
from dffdm._image import loading
from dffdm._image.filters import FilterGraph
from dffdm._image.video_frames import DisplayTransform, frame_to_rgb, frame_to_view
from dffdm._image.yuv import YuvImage

IN_PLACE = ["yuv420p", "yuvj420p", "yuva420p", "yuv422p", "yuvj422p", "yuv440p", "yuv444p", "nv12", "nv21", "nv16"]
IN_PLACE += ["nv24", "nv42", "yuyv422", "uyvy422"]
OTHERS = ["yuv420p10le", "yuv422p10be", "yuv444p12le", "p010le", "p210le", "yuv411p", "yuv410p", "yvyu422", "rgb24"]
OTHERS += ["bgr24", "rgba", "bgr0", "argb", "gbrp", "rgb48le"]


def make_gradient(width=64, height=48):
    y, x = np.mgrid[:height, :width]
    return np.dstack([20 + 3 * x, 230 - 4 * y, 10 + x + 2 * y]).astype(np.uint8)


def make_frame(rgb, pixel_format):
    return FilterGraph().apply(av.VideoFrame.from_ndarray(rgb), "scale", f"format={pixel_format}")


def compute_mean_error(pixels, expected):
    assert pixels.shape == expected.shape
    return np.abs(np.asarray(pixels).astype(int) - expected).mean()


@pytest.mark.parametrize("name", IN_PLACE + OTHERS)
@pytest.mark.parametrize("size", [(64, 48), (61, 47)])
def test_every_pixel_format_converts_to_rgb(name, size):
    pixels = loading.as_image_view(make_frame(make_gradient(*size), name), "bgr")[0]
    assert compute_mean_error(pixels, make_gradient(*size)) < (4 if name.startswith("yuv41") else 3)
    assert isinstance(pixels, YuvImage) or name not in IN_PLACE or size[0] % 2


@pytest.mark.parametrize("name", ["yuv444p", "yuv420p10le"])
@pytest.mark.parametrize("matrix", ["bt709", "bt470bg", "smpte170m", "bt2020nc", "smpte240m", "fcc"])
@pytest.mark.parametrize("color_range", ["tv", "pc"])
def test_color_range_and_matrix_are_applied(name, matrix, color_range):
    frame = make_frame(make_gradient(), f"{name}:color_spaces={matrix}:color_ranges={color_range}")
    assert compute_mean_error(loading.load(frame).pixels, make_gradient()) < (1 if name == "yuv444p" else 2)


@pytest.mark.parametrize("name", ["yuv420p", "yuvj420p", "gray", "gray16le"])
def test_untagged_frame_is_converted_as_in_pyav(name):
    frame = make_frame(make_gradient(), name)
    frame.colorspace, frame.color_range = 2, 0
    assert compute_mean_error(loading.load(frame).pixels, frame.to_ndarray(format="rgb24")) < 2


@pytest.mark.parametrize("name", ["yuv420p", "uyvy422", "rgb24"])
def test_negative_line_size_is_supported(name):
    frame = FilterGraph().apply(make_frame(make_gradient(), name), "vflip")
    assert frame.planes[0].line_size < 0
    assert compute_mean_error(loading.load(frame).pixels, make_gradient()[::-1]) < 2.5


@pytest.mark.parametrize("name", ["yuv420p", "nv12", "yuyv422", "bgra", "yuv420p10le"])
def test_crop_scale_and_rotation_match_ffmpeg(name):
    frame, transform = (
        make_frame(make_gradient(), name),
        DisplayTransform(41, 30, 5, 7, Fraction(3, 2), (0, 1, 0, -1, 0)),
    )
    assert (
        compute_mean_error(frame_to_view(frame, transform), frame_to_rgb(frame, transform)) < 4.5
    )  # an odd crop shifts chroma by a pixel


def test_rotated_frame_is_detected_as_displayed(astronaut, tmp_path):
    upright, detector = astronaut[:240, 64:384], dffdm.Detector(device="cpu", threads=2)
    frames = read_frames(write_clip(tmp_path / "phone.mp4", np.rot90(upright), [0, 40], rotation=(-90,)))
    assert loading.size(frames[0]) == (320, 240)
    expected = detector.detect(upright)
    for faces in [*detector.detect_many(frames), dffdm.Tracker().update(frames[0]).faces]:
        np.testing.assert_allclose(faces.boxes, expected.boxes, atol=4)
    assert compute_mean_error(expected[0].crop(frames[0]), expected[0].crop(upright)) < 6
    with pytest.raises(TypeError, match="use detect"):
        detector.detect_many(frames[0])


def test_empty_frame_raises_image_error():
    with pytest.raises(dffdm.ImageError, match="no pixels"):
        dffdm.detect(av.VideoFrame())


def test_conversion_error_does_not_affect_next_frame():
    good, bad = make_frame(make_gradient(), "gbrp"), make_frame(make_gradient(), "yuv420p")
    bad.colorspace = 8  # YCgCo
    loading.load(good)
    with pytest.raises(dffdm.ImageError, match="color space"):
        loading.load(bad)
    assert np.array_equal(loading.load(good).pixels, make_gradient())


def test_interrupt_leaves_no_frame_in_filter_graph(monkeypatch):
    def interrupt():
        raise KeyboardInterrupt

    first, second = (make_frame(rgb, "gbrp") for rgb in (make_gradient(), 255 - make_gradient()))
    filters = FilterGraph()
    filters.apply(first, "format=rgb24")
    graph = filters._graph
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(filters, "_graph", SimpleNamespace(vpush=graph.vpush, vpull=interrupt))
        filters.apply(first, "format=rgb24")
    assert np.array_equal(filters.apply(second, "format=rgb24").to_ndarray(), 255 - make_gradient())
