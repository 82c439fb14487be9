"""HOG and SIFT beside dlib's detector and VLFeat's features. Each is skipped where its baseline is not installed."""

import importlib.util
from pathlib import Path

import numpy as np
import pytest
from scenes import make_camera_frame

import dffdm
from dffdm._detection.sliding_window.features import Hog, Sift
from dffdm._detection.sliding_window.scanner import to_gray

DLIB_WINDOW = 80  # pixels; each upsampling halves the minimum face size
SIZES = {"480p": (480, 640), "1080p": (1080, 1920)}


@pytest.fixture(scope="module")
def vlfeat():
    spec = importlib.util.spec_from_file_location("vlfeat", Path(__file__).parents[1] / "tests/vlfeat.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module if module.LIBRARY else pytest.skip("libvl is not installed")


@pytest.mark.parametrize("name", ["dffdm hog", "dffdm sift", "dlib"])
@pytest.mark.parametrize(("size", "upsample_count"), [("480p", 0), ("480p", 1), ("1080p", 0)])
def test_detection(measure, size, upsample_count, name):
    frame, min_size = make_camera_frame(*SIZES[size]), DLIB_WINDOW >> upsample_count
    if name == "dlib":
        run, arguments = pytest.importorskip("dlib").get_frontal_face_detector(), (frame, upsample_count)
    else:
        run, arguments = dffdm.Detector(name.split()[1], min_face=min_size / len(frame)).detect, (frame,)
    assert len(measure(f"window detectors at {size}, faces from {min_size} px", name, run, *arguments)) >= 1


@pytest.mark.parametrize("name", ["dffdm", "VLFeat"])
@pytest.mark.parametrize("kind", ["HOG", "SIFT"])
@pytest.mark.parametrize("size", SIZES)
def test_features(measure, vlfeat, size, kind, name):
    gray = np.asarray(to_gray(make_camera_frame(*SIZES[size])))
    levels, features = gray / np.float32(255), Hog() if kind == "HOG" else Sift()
    runs = {
        "dffdm": lambda: sum(len(band) for _, band in features.extract(gray)),
        "VLFeat": lambda: vlfeat.compute_hog(levels, 3, False) if kind == "HOG" else vlfeat.compute_sift(levels, 10, 4),
    }
    measure(f"{kind} features at {size}", name, runs[name])
