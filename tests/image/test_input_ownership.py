"""Inputs are not modified or closed, and copies are independent of them."""

import io

import numpy as np
import pytest
from image_files import encode_image, make_exif
from PIL import Image

from dffdm import Detector
from dffdm._image import loading

pytestmark = pytest.mark.filterwarnings("error")


def test_color_applies_only_to_arrays(small, tmp_path):
    class Pipe:
        read = io.BytesIO(encode_image(small)).read

    data, path = encode_image(small), tmp_path / "a.png"
    path.write_bytes(data)
    just_written = io.BytesIO()
    just_written.write(data)
    with path.open("rb") as file:
        for source in (path, str(path), data, memoryview(data), file, just_written, Pipe(), Image.fromarray(small)):
            assert np.array_equal(loading.load(source, "bgr").pixels, small)
        assert not file.closed
    with pytest.raises(ValueError, match="bgr"):
        loading.load(small, "yuv")


def test_pil_image_is_not_modified(small):
    image = Image.open(io.BytesIO(encode_image(small, "JPEG", exif=make_exif(6))))
    loading.load(image, detail=lambda width, height: 0.1)
    assert image.size == small.shape[1::-1] and image.getexif()[0x0112] == 6


def test_loaded_image_is_not_loaded_again(small):
    loaded = loading.load(small, "bgr")
    assert loading.load(loaded, "bgr") is loaded


@pytest.mark.parametrize("threads", [1, 2])
def test_detect_many_takes_loaded_images(hopper, threads):
    detector, loaded = Detector(device="cpu", threads=threads), loading.load(hopper)
    assert [len(faces) for faces in detector.detect_many([loaded, loaded])] == [1, 1]
    assert loading.size(loaded) == (512, 600)
    with pytest.raises(TypeError, match="use detect"):
        detector.detect_many(loaded)


def test_copy_image_is_independent_of_source(small):
    array, file, image = small.copy(), io.BytesIO(encode_image(small)), Image.fromarray(small)
    copies = [loading.copy_image(source) for source in (array, loading.load(array), file, image)]
    array[:] = 0
    file.close()
    image.close()
    assert all(np.array_equal(loading.load(each).pixels, small) for each in copies)
