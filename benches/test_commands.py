"""`dffdm detect` on directories of JPEGs, beside decoding alone and beside YuNet. Times include start-up."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
from scenes import JPEG_SIZES, write_phone_jpegs

from dffdm._utils.parallel import get_cpu_count

pytestmark = pytest.mark.benchmark(min_rounds=3)

COPY_COUNTS = {"12 MP": 12, "2 MP": 48}
DECODE = """
import pathlib, sys
from PIL import Image
for file in sorted(pathlib.Path(sys.argv[1]).rglob("*.jpg")):
    with Image.open(file) as image:
        image.draft(None, (image.width // int(sys.argv[2]), image.height // int(sys.argv[2])))
        image.load()
"""
# At the size where a face of 0.03 of the short side is the 10 pixels that YuNet needs.
YUNET = """
import pathlib, sys
sys.path.insert(0, sys.argv[2])
import cv2
from baselines import make_detector
detect = make_detector("yunet_s", 448)
for file in sorted(pathlib.Path(sys.argv[1]).rglob("*.jpg")):
    detect(cv2.imread(str(file), cv2.IMREAD_COLOR_RGB))
"""


@pytest.fixture(scope="module", params=["12 MP", "2 MP", "FDDB"])
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def directory(kind, shared, tmp_path_factory):
    if kind == "FDDB":
        return shared / "data/fddb/originalPics"
    path = tmp_path_factory.mktemp("photos")
    write_phone_jpegs(shared, path, JPEG_SIZES[kind], COPY_COUNTS[kind])
    return path


@pytest.fixture
def time_python(measure, kind, directory):
    """Times Python with these arguments, for each of the directory's photos."""

    def run(implementation, *arguments):
        command = [sys.executable, *map(str, arguments)]
        program = partial(subprocess.run, command, check=True, stdout=subprocess.DEVNULL)
        measure(
            f"each JPEG of a directory, {kind}", implementation, program, item_count=len(list(directory.rglob("*.jpg")))
        )

    return run


@pytest.mark.parametrize(("implementation", "reduction"), [("decoding alone", 1), ("decoding at a quarter size", 4)])
def test_decode_alone(time_python, directory, implementation, reduction):
    time_python(implementation, "-c", DECODE, directory, reduction)


@pytest.mark.parametrize(("implementation", "threads"), [("dffdm 1 core", 1), ("dffdm 2 cores", 2)])
def test_detect(time_python, directory, implementation, threads):
    if threads > get_cpu_count():
        pytest.skip("too few cores")
    time_python(implementation, "-m", "dffdm", "detect", directory, "--json", "--threads", threads)


def test_yunet(time_python, directory, find_model):
    find_model("yunet_s_dynamic.onnx")
    time_python("YuNet at 448 px", "-c", YUNET, directory, Path(__file__).parent)
