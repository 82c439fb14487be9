"""Arrays as images."""

import io
import subprocess
import sys

import numpy as np
import pytest
from image_files import encode_image

from dffdm._image import loading
from dffdm.errors import ImageError

pytestmark = pytest.mark.filterwarnings("error")


class GpuTensor:
    def __array__(self, *args, **options):
        raise TypeError("use Tensor.cpu() first")


def test_loading_array_does_not_import_pillow():
    code = "import sys, numpy, dffdm.pictures as p; p.load(numpy.zeros((2, 2), 'u1')); sys.exit('PIL' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_byte_arrays_are_never_copied(small):
    rgba = np.dstack([small, small[..., 0]])
    for array, color, expected in [
        (small[::2, ::-1], "rgb", small[::2, ::-1]),
        (small, "bgr", small[..., ::-1]),
        (rgba, "rgb", small),
        (rgba, "bgr", small[..., ::-1]),
        (small[..., 1], "bgr", small[..., [1, 1, 1]]),
        (small[..., :1], "rgb", small[..., [0, 0, 0]]),
    ]:
        loaded = loading.load(array, color)
        assert np.shares_memory(loaded.pixels, array)
        assert np.array_equal(loaded.pixels, expected)
        assert (loaded.height, loaded.width) == expected.shape[:2]


@pytest.mark.parametrize("dtype", ["<u2", ">u2", "f2", "f4", "f8"])
def test_wider_types_are_scaled(small, dtype):
    array = (small * 257.0 if "u" in dtype else small / 255).astype(dtype)
    assert np.array_equal(loading.load(array).pixels, small)


@pytest.mark.parametrize("bits", [8, 10, 12])
def test_uint16_bit_depth_is_inferred(small, bits):
    values = small[..., 0].astype(np.uint16) << bits - 8
    for source in (values, encode_image(values, "TIFF")):
        assert np.array_equal(loading.load(source).pixels, small[..., [0, 0, 0]])


@pytest.mark.parametrize(
    ("array", "hint"),
    [
        (np.zeros((3, 40, 50), np.uint8), r"\(3, 40, 50\).*transpose"),
        (np.zeros((2, 40, 50, 3), np.uint8), "detect_many"),
        (np.zeros(100, np.uint8), "tobytes"),
        (np.full((9, 9, 3), 200.0), "float64.*divide by 255"),
        (np.full((9, 9, 3), -1.0), "-1 to -1.*0-1"),
        (np.full((9, 9, 3), np.nan), "NaN"),
        (GpuTensor(), "GpuTensor.*cpu"),
        (np.zeros((9, 9, 3), np.int64), "int64.*astype"),
        (np.zeros((0, 0, 3), np.uint8), "no pixels"),
        (np.zeros((0, 5)), "no pixels"),
        (np.broadcast_to(np.uint8(0), (20_000, 20_000, 3)), "limit of 300 megapixels"),
        (np.broadcast_to(0.5, (200_000, 200_000)), "limit of 300 megapixels"),
        (None, "OpenCV gives None"),
        ([[1, 2]], "list.*not an image"),
        (io.StringIO("x"), '"rb"'),
    ],
)
def test_invalid_input_error_gives_hint(array, hint):
    with pytest.raises(ImageError, match=hint):
        loading.load(array)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("order", "CF")
def test_large_floats_are_converted_and_checked_to_the_last_row(dtype, order):
    pixels = np.random.default_rng(0).integers(0, 256, (333, 500, 3), np.uint8)
    floats = (pixels / 255).astype(dtype, order)
    floats[-1, -1], pixels[-1, -1] = (-0.005, 1.005, 1), (0, 255, 255)
    assert np.array_equal(loading.load(floats).pixels, pixels)
    floats[-1, -1] = 2
    with pytest.raises(ImageError, match="from 0 to 2"):
        loading.load(floats)
