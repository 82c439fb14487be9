"""Files of each format, whole and damaged."""

import io
import struct
import sys
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from image_files import compute_mean_error, encode_image, make_jpeg_with_size
from PIL import Image, TiffImagePlugin

from dffdm._image import loading
from dffdm.errors import ImageError

pytestmark = pytest.mark.filterwarnings("error")


def make_tiff_with_size(width, height):
    data = encode_image(np.zeros((17, 19), np.uint8), "TIFF")
    for tag, stored, claimed in ((256, 19, width), (257, 17, height)):
        data = data.replace(struct.pack("<HHII", tag, 4, 1, stored), struct.pack("<HHII", tag, 4, 1, claimed))
    return data


@pytest.mark.parametrize(
    ("format", "mode", "options"),
    [
        ("JPEG", "CMYK", {"quality": 95}),
        ("JPEG", None, {"progressive": True, "quality": 95}),
        ("MPO", None, {"save_all": True, "append_images": [Image.new("RGB", (9, 9))], "quality": 95}),
        ("PNG", "RGBA", {}),
        ("PNG", "P", {"transparency": bytes([255, 128])}),
        ("TIFF", "CMYK", {"compression": "tiff_lzw"}),
        *((format, None, {}) for format in ("WEBP", "AVIF", "HEIF", "BMP", "GIF", "PPM", "JPEG2000")),
    ],
)
def test_formats(small, format, mode, options):
    data = encode_image(small, format, mode, **options)
    assert compute_mean_error(loading.load(data).pixels, small) < (20 if mode == "P" else 7)
    with pytest.raises(ImageError, match="damaged or cut off"), warnings.catch_warnings(action="ignore"):
        loading.load(data[: len(data) // 2])


@pytest.mark.parametrize("format", ["PNG", "TIFF", "PPM"])
def test_sixteen_bit_gray_is_scaled_not_clipped(small, format):
    assert np.array_equal(
        loading.load(encode_image(small[..., 0] * np.uint16(257), format)).pixels, small[..., [0, 0, 0]]
    )


def test_heic_names_its_extra(small, monkeypatch):
    data = encode_image(small, "HEIF")
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(ImageError, match=r"\.\[heic\]"):
        loading.load(data)


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (None, "No such file"),
        (b"", "empty"),
        (b"some words", "in a known format"),
        (make_jpeg_with_size(60_000, 60_000), "limit of 300"),
        (make_tiff_with_size(60_000, 60_000), "exceeds limit"),
    ],
    ids=["missing", "empty", "text", "huge JPEG", "huge TIFF"],
)
def test_error_names_file_and_cause(tmp_path, contents, cause):
    path = tmp_path / "bad.jpg"
    if contents is not None:
        path.write_bytes(contents)
    with pytest.raises(ImageError, match=rf"bad\.jpg: .*{cause}"):
        loading.load(path)


@given(st.sampled_from(["JPEG", "PNG", "GIF", "BMP", "WEBP"]), st.integers(0, 10**6), st.binary(min_size=1, max_size=4))
def test_corrupt_file_decodes_or_raises_image_error(small, format, offset, damage):
    data = bytearray(encode_image(small[:20, :20], format))
    data[offset % len(data) : offset % len(data) + len(damage)] = damage
    try:
        with warnings.catch_warnings(action="ignore"):
            loaded = loading.load(data)
    except ImageError as error:
        assert "\n" not in str(error)
    else:
        assert loaded.pixels.shape == (loaded.height, loaded.width, 3)


@pytest.mark.parametrize("tags", [{50706: b"\1\4\0\0"}, {254: 1, 330: 8}], ids=["DNG", "NEF"])
def test_raw_file_is_rejected(small, tags):
    data = encode_image(small, "TIFF", tiffinfo=tags)
    for source in (data, Image.open(io.BytesIO(data))):
        with pytest.raises(ImageError, match="RAW"):
            loading.load(source)


def test_tiff_thumbnail_is_skipped(small):
    with TiffImagePlugin.AppendingTiffWriter(file := io.BytesIO()) as pages:
        for pixels, is_thumbnail in ((small[::4, ::4], 1), (small, 0)):
            Image.fromarray(pixels).save(pages, "TIFF", tiffinfo={254: is_thumbnail})
            pages.newFrame()
        data = file.getvalue()
    assert np.array_equal(loading.load(data).pixels, small)


@pytest.mark.parametrize(("format", "mode"), [("PNG", "RGBA"), ("PNG", "LA"), ("TIFF", "RGBA"), ("WEBP", "RGBA")])
def test_load_composites_over_white_except_arrays(small, format, mode):
    rgba = np.dstack([small, np.zeros(small.shape[:2], np.uint8)])
    for source in (encode_image(rgba, format, mode, exact=True), Image.fromarray(rgba).convert(mode)):
        assert (loading.load(source).pixels == 255).all()
    assert np.array_equal(loading.load(rgba).pixels, small)
