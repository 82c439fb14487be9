"""Only what a viewer shows is detected and copied, and an output looks like its source."""

import io
import struct

import numpy as np
import pytest
from image_files import compute_mean_error, encode_image, make_exif
from PIL import Image

import dffdm
from dffdm._image import decoding, encoding, loading

pytestmark = pytest.mark.filterwarnings("error")


def encode_cropped_avif(pixels, crop, **options):
    """Replace the colr property by a clap property, and update the sizes and offsets that enclose it."""
    data = bytearray(encode_image(pixels, "AVIF", quality=95, **options))
    (height, width, _), (left, top, right, bottom) = pixels.shape, crop
    fractions = right - left, 1, bottom - top, 1, left + right - width, 2, top + bottom - height, 2
    clap = struct.pack(">I4s8i", 40, b"clap", *fractions)
    start = data.index(b"colrnclx") - 4
    data[start : start + 19] = clap
    item_offset = data.index(b"iloc") + 18
    for offset in item_offset, *(data.index(box_type) - 4 for box_type in (b"meta", b"iprp", b"ipco")):
        struct.pack_into(">I", data, offset, int.from_bytes(data[offset : offset + 4]) + len(clap) - 19)
    associations = data.index(b"ipma") + 15
    data[associations + 3] |= 0x80  # clap must be marked essential
    return bytes(data)


@pytest.mark.parametrize(("orientation", "rotation_count"), [(1, 0), (6, -1)])
def test_avif_clean_aperture_is_applied_before_orientation(small, orientation, rotation_count):
    data = encode_cropped_avif(small, (10, 20, 61, 100), exif=make_exif(orientation))
    expected = np.rot90(small[20:100, 10:61], rotation_count)
    assert loading.size(data) == expected.shape[1::-1]
    for load in loading.load, loading.load_for_display:
        assert compute_mean_error(load(data).pixels, expected) < 7
        assert [load(frame).pixels.shape for frame in decoding.read_frames(data)] == [expected.shape]


@pytest.mark.parametrize("color", ["rgb", "bgr"])
@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257), 1 / 255])
def test_hide_faces_does_not_copy_transparent_part_of_array(small, color, scale):
    rgba = np.dstack([small, np.zeros(small.shape[:2], np.uint8)])
    rgba[100:, :, 3] = 255
    expected = small.copy()
    expected[:100] = 255
    assert np.array_equal(dffdm.hide_faces(rgba * scale, color), expected)


def test_all_zero_fourth_channel_is_padding(small):
    rgbx = np.dstack([small, np.zeros(small.shape[:2], np.uint8)])
    assert np.array_equal(loading.load_for_display(rgbx).pixels, small)


def test_white_is_zero_16_bit_tiff_is_not_inverted(small):
    gray = small[..., 0]
    black_is_zero, white_is_zero = (struct.pack("<HHII", 262, 3, 1, value) for value in (1, 0))
    data = encode_image((255 - gray) * np.uint16(257), "TIFF").replace(black_is_zero, white_is_zero)
    for source in data, loading.copy_image(Image.open(io.BytesIO(data))):
        for load in loading.load, loading.load_for_display:
            assert np.array_equal(load(source).pixels[..., 0], gray)


@pytest.mark.parametrize("blend", [0, 1])
def test_apng_default_image_is_not_a_frame(small, blend):
    frames = np.zeros((2, *small.shape[:2], 4), np.uint8)
    frames[0, :10], frames[1, :10] = (255, 0, 0, 255), (0, 0, 255, 255)
    animation = {"append_images": list(map(Image.fromarray, frames)), "duration": [400, 50], "blend": blend}
    data = encode_image(small, "PNG", "RGBA", save_all=True, default_image=True, **animation)
    expected = np.where(frames[..., 3:], frames[..., :3], 255)
    decoded = [(loading.load(frame).pixels, frame.info["duration"]) for frame in decoding.read_frames(data)]
    assert [duration for _, duration in decoded] == [400, 50]
    assert np.array_equal([pixels for pixels, _ in decoded], expected)
    assert np.array_equal(loading.load(data).pixels, expected[0])


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif"])
def test_output_keeps_projection_tags_and_no_other_metadata(small, suffix):
    xmp = b"""<rdf:Description GPano:ProjectionType="equirectangular" GPano:PoseHeadingDegrees="123.4"
        GPano:FirstPhotoDate="2020-01-01" dc:creator="Anna">
        <GPano:FullPanoWidthPixels>4096</GPano:FullPanoWidthPixels></rdf:Description>"""
    source = encode_image(small, "JPEG", xmp=xmp, exif=make_exif(1))
    for _ in range(2):  # the second pass reads the format under test
        writer = encoding.ImageWriter(output := io.BytesIO(), suffix)
        for frame in decoding.read_frames(source):
            writer.add(Image.fromarray(loading.load_for_display(frame).pixels), frame.info)
        writer.finish()
        source = output.getvalue()
    info = Image.open(io.BytesIO(source)).info
    assert b' GPano:ProjectionType="equirectangular" GPano:FullPanoWidthPixels="4096"/>' in info["xmp"]
    assert "exif" not in info
    assert not any(private in source for private in (b"Anna", b"Heading", b"2020-01-01"))
