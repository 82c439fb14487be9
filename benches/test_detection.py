"""From an array to boxes through the API, on one thread, beside the baselines at their default thresholds."""

import itertools
import subprocess
import sys

import cv2
import numpy as np
import pytest
from PIL import Image
from scenes import make_camera_frame

import dffdm
from dffdm import modelfile
from dffdm._engine import isa

SIZES = {"480p": (480, 640), "720p": (720, 1280), "1080p": (1080, 1920), "4K": (2160, 3840)}
BASELINES = {
    "YuNet at 160 px": ("yunet_s", 160),
    "YuNet at 320 px": ("yunet_s", 320),
    "SCRFD-500M at 160 px": ("scrfd_500m", 160),
    "BlazeFace at 128 px": ("blazeface", 128),
}


@pytest.fixture
def create_detector(request):
    def make(name, **settings):
        if name in BASELINES:
            return request.getfixturevalue("make_detector")(*BASELINES[name])
        model = dffdm.Detector(name.removeprefix("dffdm "), "cpu", **settings)
        return lambda frame: model.detect(frame).boxes

    return make


@pytest.mark.parametrize("name", ["dffdm front", *BASELINES])
@pytest.mark.parametrize("size", SIZES)
def test_one_face(measure, create_detector, size, name):
    assert len(measure(f"one face at {size}", name, create_detector(name), make_camera_frame(*SIZES[size]))) >= 1


@pytest.mark.parametrize("name", ["dffdm front", "YuNet at 160 px"])
@pytest.mark.parametrize("size", ["720p", "4K"])
def test_uncached_frames(measure, create_detector, size, name):
    frame, detect = make_camera_frame(*SIZES[size]), create_detector(name)
    frames = itertools.cycle([frame.copy() for _ in range(400_000_000 // frame.nbytes)])
    measure(f"one face at {size}, from main memory", name, lambda: detect(next(frames)))


@pytest.mark.parametrize("size", ["720p", "4K"])
def test_rotated_camera(measure_interleaved, create_detector, size):
    stored = np.rot90(make_camera_frame(*SIZES[size][::-1])).copy()
    front, yunet = create_detector("dffdm front"), create_detector("YuNet at 160 px")
    calls = {
        "dffdm front, through np.rot90": lambda: front(np.rot90(stored, -1)),
        "OpenCV's rotation and YuNet at 160 px": lambda: yunet(cv2.rotate(stored, cv2.ROTATE_90_CLOCKWISE)),
    }
    measure_interleaved(f"one face at {size}, stored rotated", calls)


@pytest.mark.parametrize("details", [False, True])
@pytest.mark.parametrize("face_count", [1, 16])
def test_gallery_with_and_without_details(measure, create_detector, face_count, details):
    grid_size = round(face_count**0.5)
    frame = np.tile(make_camera_frame(720 // grid_size, 1280 // grid_size), (grid_size, grid_size, 1))
    boxes = measure(
        f"{face_count} face(s) at 720p", f"dffdm details={details}", create_detector("front", details=details), frame
    )
    assert len(boxes) == face_count


@pytest.mark.parametrize("isa_name", isa.SUPPORTED)
def test_uncached_frames_on_each_instruction_set(measure_interleaved, create_detector, isa_name, monkeypatch):
    """Interleaved with YuNet, which uses the best set that the CPU has, whatever DFFDM_ISA says."""
    monkeypatch.setenv("DFFDM_ISA", isa_name)
    frame = make_camera_frame(*SIZES["720p"])
    frames = itertools.cycle([frame.copy() for _ in range(140)])
    detectors = {name: create_detector(name) for name in ("dffdm front", "YuNet at 160 px")}
    calls = {name: lambda detect=detect: detect(next(frames)) for name, detect in detectors.items()}
    measure_interleaved(f"one face at 720p, from main memory, {isa_name}", calls)


@pytest.mark.parametrize("model", modelfile.list_shipped_models())
@pytest.mark.parametrize("size", ["480p", "4K"])
def test_every_model(measure, create_detector, size, model):
    measure(f"every model at {size}", f"dffdm {model}", create_detector(model), make_camera_frame(*SIZES[size]))


@pytest.mark.parametrize("megapixels", [0.3, 3, 30])
def test_time_per_megapixel(measure, megapixels):
    """A crowd that grows with the image, searched for faces of 20 pixels."""
    grid_size = round((megapixels * 1e6) ** 0.5 / 120)
    crowd = np.tile(make_camera_frame(120, 120), (grid_size, grid_size, 1))
    detect = dffdm.Detector(min_face=20 / len(crowd)).detect
    faces = measure("a crowd, for each megapixel", f"dffdm {megapixels} MP", detect, crowd, item_count=crowd.size / 3e6)
    assert len(faces) >= grid_size * grid_size


@pytest.mark.parametrize("interface", ["API", "command"])
@pytest.mark.parametrize("model", modelfile.list_shipped_models())
def test_cold_start(measure, tmp_path, model, interface):
    """From starting Python to the faces of one JPEG."""
    Image.fromarray(make_camera_frame(720, 1280)).save(tmp_path / "me.jpg")
    arguments = {
        "API": ["-c", f"import dffdm; dffdm.Detector({model!r}).detect('me.jpg')"],
        "command": ["-m", "dffdm", "detect", "me.jpg", "--model", model],
    }[interface]
    run = lambda: subprocess.run([sys.executable, *arguments], cwd=tmp_path, check=True, capture_output=True)  # noqa: E731
    measure(f"cold start, {interface}", f"dffdm {model}", run)
