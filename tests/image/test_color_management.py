"""`load_for_display` keeps the brightness and applies the color profile."""

import io
import struct

import numpy as np
import pillow_heif
import pytest
from image_files import compute_mean_error, encode_image
from PIL import Image, ImageCms, PngImagePlugin

from dffdm._image import loading

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("format", ["PNG", "TIFF", "PPM"])
def test_dark_16_bit_file_keeps_brightness(small, format):
    dark = small[..., 0] // 20
    assert np.array_equal(loading.load_for_display(encode_image(dark * np.uint16(257), format)).pixels[..., 0], dark)


def make_p3_profile():
    """Pillow's sRGB profile with the primaries of Display P3, which has the same curves."""
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    primaries = {
        b"rXYZ": (0.5151, 0.2412, -0.0011),
        b"gXYZ": (0.292, 0.6922, 0.0419),
        b"bXYZ": (0.1571, 0.0666, 0.7841),
    }
    for tag, xyz in primaries.items():
        (offset,) = struct.unpack_from(">I", profile, profile.index(tag) + 4)
        struct.pack_into(">3i", profile, offset + 8, *(round(value * 65536) for value in xyz))
    return bytes(profile)


@pytest.mark.parametrize(("format", "mode"), [("PNG", "RGB"), ("PNG", "RGBA"), ("JPEG", "RGB"), ("TIFF", "RGB")])
def test_icc_profile_is_applied(format, mode):
    red_in_p3 = np.full((16, 16, 3), (234, 51, 35), np.uint8)
    displayed = loading.load_for_display(encode_image(red_in_p3, format, mode, icc_profile=make_p3_profile())).pixels
    assert np.abs(displayed - np.array((255, 0, 0))).max() < 8
    assert (
        compute_mean_error(
            loading.load_for_display(encode_image(red_in_p3, format, mode, icc_profile=b"junk")).pixels, red_in_p3
        )
        < 2
    )


def encode_with_nclx(color, format, primaries, curve):
    """A uniform image whose color is stated by the codes of H.273."""
    pixels = np.full((70, 16, 3), color, np.uint8)
    if format == "PNG":
        return encode_png_with_chunks(pixels, cICP=bytes((primaries, curve, 0, 1)))
    if format == "AVIF":
        return encode_image(pixels, format).replace(b"nclx\0\1\0\15", b"nclx" + struct.pack(">HH", primaries, curve))
    codes = {"color_primaries": primaries, "transfer_characteristics": curve, "matrix_coefficients": 6}
    pillow_heif.from_pillow(Image.fromarray(pixels)).save(file := io.BytesIO(), save_nclx_profile=True, **codes)
    return file.getvalue()


def encode_png_with_chunks(pixels, **chunks):
    info = PngImagePlugin.PngInfo()
    for name, data in chunks.items():
        info.add(name.encode(), data)
    return encode_image(pixels, pnginfo=info)


@pytest.mark.parametrize("format", ["PNG", "AVIF", "HEIF"])
@pytest.mark.parametrize(
    ("primaries", "curve", "stored", "expected"),
    [
        (1, 13, (234, 51, 35), (234, 51, 35)),
        (12, 13, (187, 105, 62), (200, 100, 50)),
        (9, 16, 97, 100),  # 26 nits, an eighth of white, are 38% in both PQ and HLG
        (9, 18, 97, 100),
    ],
)
def test_h273_codes_are_applied(format, primaries, curve, stored, expected):
    assert (
        np.abs(
            loading.load_for_display(encode_with_nclx(stored, format, primaries, curve)).pixels - np.array(expected)
        ).max()
        < 4
    )


def test_png_primaries_and_gamma_are_applied():
    def load_pixel(**chunks):
        return (
            loading.load_for_display(encode_png_with_chunks(np.full((2, 2, 3), (187, 105, 62), np.uint8), **chunks))
            .pixels[0, 0]
            .tolist()
        )

    p3 = struct.pack(">8I", 31270, 32900, 68000, 32000, 26500, 69000, 15000, 6000)
    assert load_pixel(cHRM=p3) == pytest.approx([200, 100, 50], abs=1)
    assert load_pixel(gAMA=struct.pack(">I", 100_000)) == pytest.approx([222, 172, 135], abs=1)
    for plain in (
        {"gAMA": struct.pack(">I", 45455)},
        {"cHRM": bytes(32), "gAMA": bytes(4)},
        {"cHRM": p3, "sRGB": b"\0"},
    ):
        assert load_pixel(**plain) == [187, 105, 62]


def test_single_transparent_pixel_is_white(small):
    rgba, expected = np.dstack([small, np.full(small.shape[:2], 255, np.uint8)]), small.copy()
    assert np.array_equal(loading.load_for_display(encode_image(rgba)).pixels, expected)
    rgba[-1, -1], expected[-1, -1] = (255, 9, 255, 0), 255
    assert np.array_equal(loading.load_for_display(encode_image(rgba)).pixels, expected)
