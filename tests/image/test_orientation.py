"""The EXIF orientation is applied."""

import io

import numpy as np
import pillow_heif
import pytest
from image_files import compute_mean_error, encode_image, make_exif
from PIL import Image, ImageOps

from dffdm._image import loading

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation(small, format, orientation):
    data = encode_image(small[:48, :32], format, exif=make_exif(orientation))
    expected = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
    assert expected.shape[:2] == ((32, 48) if orientation > 4 else (48, 32))
    for source in (data, Image.open(io.BytesIO(data)), loading.copy_image(Image.open(io.BytesIO(data)))):
        loaded = loading.load(source)
        assert np.array_equal(loaded.pixels, expected)
        assert (loaded.width, loaded.height) == loading.size(data) == expected.shape[1::-1]


@pytest.mark.parametrize("mode", ["L", "RGBA", "CMYK"])
def test_orientation_of_memory_mapped_tiff(small, mode, tmp_path):
    """Pillow before 13.1 maps such a file into memory with the wrong width."""
    (tmp_path / "a.tif").write_bytes(encode_image(small, "TIFF", mode, exif=make_exif(8)))
    with Image.open(tmp_path / "a.tif") as image:
        assert np.array_equal(
            loading.load(image).pixels, np.rot90(loading.load(encode_image(small, "TIFF", mode)).pixels)
        )


@pytest.mark.parametrize(("orientation", "rotation_count"), [(3, 2), (6, -1), (8, 1)])
def test_heic_orientation_is_deterministic(small, orientation, rotation_count):
    pillow_heif.from_pillow(Image.fromarray(small[:, :101])).save(
        file := io.BytesIO(), exif=make_exif(orientation).tobytes()
    )
    first, *others = (loading.load(file).pixels for _ in range(10))
    assert compute_mean_error(first, np.rot90(small[:, :101], rotation_count)) < 12
    assert all(np.array_equal(first, other) for other in others)


@pytest.mark.parametrize("exif", [make_exif(0).tobytes(), make_exif(9).tobytes(), b"Exif\0\0 not TIFF"])
def test_malformed_exif_is_ignored(small, exif):
    assert loading.load(encode_image(small, "JPEG", exif=exif)).pixels.shape == small.shape


@pytest.mark.parametrize("format", ["JPEG", "WEBP", "AVIF", "TIFF"])
def test_xmp_orientation_is_ignored(small, format):
    xmp = b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'
    data = encode_image(small, format, xmp=xmp, tiffinfo={700: xmp})
    assert loading.size(data) == small.shape[1::-1]
    for source in data, Image.open(io.BytesIO(data)):
        assert compute_mean_error(loading.load(source, detail=lambda width, height: 1).pixels, small) < 10
