"""JPEGs that are very large, downscaled while decoding, or without an end marker."""

import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from image_files import encode_image, make_exif, make_jpeg_with_size
from PIL import Image

from dffdm._image import loading
from dffdm.errors import ImageError

pytestmark = pytest.mark.filterwarnings("error")


def test_large_jpeg_is_read_without_changing_pillow_limit():
    data = make_jpeg_with_size(16320, 12240)
    assert loading.size(data) == (16320, 12240)
    with pytest.raises(Image.DecompressionBombError):
        Image.open(io.BytesIO(data))


def test_200_megapixel_jpeg_is_downscaled():
    # The decoder fills in what is missing before the end marker, so a small file will do.
    loaded = loading.load(make_jpeg_with_size(16320, 12240), detail=lambda width, height: 0.05)
    assert (loaded.width, loaded.height, loaded.pixels.shape) == (16320, 12240, (1530, 2040, 3))


@given(st.integers(200, 260), st.integers(300, 360), st.sampled_from([0.1, 0.2, 0.5, 0.6]), st.integers(1, 8))
def test_downscaled_jpeg_keeps_scale_and_positions(width, height, scale, orientation):
    pixels = np.zeros((height, width), np.uint8)
    pixels[-56:-24, -56:-24] = 255
    data = encode_image(pixels, "JPEG", quality=98, exif=make_exif(orientation))
    full, reduced = loading.load(data), loading.load(data, detail=lambda width, height: scale)
    step = np.divide(full.pixels.shape[:2], reduced.pixels.shape[:2])
    assert reduced[1:] == full[1:]
    assert step.min() >= 0.45 / scale and step.max() <= 1.01 / scale

    def compute_centroid(pixels):
        gray = pixels[..., 0] * (pixels[..., 0] > 8)
        return (np.indices(gray.shape) * gray).sum((1, 2)) / gray.sum() + 0.5

    assert np.all(np.abs(compute_centroid(reduced.pixels) * step - compute_centroid(full.pixels)) <= step / 2)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"keep_rgb": True}, {"mode": "CMYK"}, {"mode": "L"}])
def test_scale_1_matches_plain_decoding(small, options):
    data = encode_image(small, "JPEG", **options)
    assert np.array_equal(loading.load(data, detail=lambda width, height: 1).pixels, loading.load(data).pixels)
    with pytest.raises(ImageError, match="cut off"):
        loading.load(data[:-200], detail=lambda width, height: 1)


JPEG_KINDS = [{}, {"progressive": True}, {"restart_marker_blocks": 3}, {"mode": "L"}, {"optimize": True}]


@pytest.mark.parametrize("options", JPEG_KINDS)
@pytest.mark.parametrize("detail", [None, lambda width, height: 0.25])
def test_end_marker_is_optional_but_truncation_raises(small, options, detail):
    data = encode_image(small, "JPEG", exif=make_exif(6), **options)
    full = loading.load(data, detail=detail).pixels
    trailer = b"vendor data\xff\xc4\x00\x01" * 9
    for unterminated in (data[:-2], data[:-1], data[:-2] + trailer, data[:-2] + b"vendor data", data[:-2] + data):
        assert np.array_equal(loading.load(unterminated, detail=detail).pixels, full)
    for missing_bytes in range(30, 90):
        with pytest.raises(ImageError, match="cut off"):
            loading.load(data[:-missing_bytes], detail=detail)


def test_progressive_jpeg_without_its_last_scan_is_rejected(small):
    data = encode_image(small, "JPEG", progressive=True)
    last_table, last_scan = data.rindex(b"\xff\xc4"), data.rindex(b"\xff\xda")
    for end in range(last_table, last_scan + 12):
        with pytest.raises(ImageError, match="cut off"):
            loading.load(data[:end])
