"""The detector's options, and its behavior inside a host application."""

import gc
import inspect
import multiprocessing
import os
import pickle
import subprocess
import sys
from annotationlib import Format, get_annotations
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from systems import not_on_windows

import dffdm
from dffdm import modelfile
from dffdm._engine import isa
from dffdm._geometry import boxes

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def are_equal(a, b):
    return np.array_equal(a.scored_boxes, b.scored_boxes)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"threshold": 50}, "from 0 to 1"),
        ({"threshold": float("nan")}, "from 0 to 1"),
        ({"min_face": 24}, "fraction of the short side"),
        ({"max_faces": 0}, "at least 1"),
        ({"threads": 0}, "at least 1"),
        ({"rotation": True}, "it has rotations"),
        ({"rotations": "no"}, "^rotations must be"),
        ({"model": "hog", "overlap": 7}, "^overlap must be from 0 to 1"),
        ({"device": "cuda"}, "opencl"),
    ],
)
def test_invalid_option_error_names_valid_values(settings, message):
    with pytest.raises((ValueError, TypeError, dffdm.DeviceError), match=message):
        dffdm.Detector(**settings)


@pytest.mark.parametrize("model", modelfile.list_shipped_models())
def test_eight_threads_get_serial_results(model, hopper):
    detector = dffdm.Detector(model, "cpu", threads=2)
    frames = [hopper[i : 600 - 9 * i : 2, 3 * i :: 2] for i in range(8)]
    serial = [dffdm.Detector(detector.model, "cpu").detect(frame) for frame in frames[:2]]
    serial += map(detector.detect, frames[2:])
    with ThreadPoolExecutor(8) as pool:
        assert all(map(are_equal, pool.map(detector.detect, frames * 3), serial * 3, strict=True))


@pytest.mark.parametrize("threads", [1, 3])
def test_detect_many_is_lazy_and_in_order_even_if_the_camera_reuses_its_array(threads, hopper):
    detector, consumed = dffdm.Detector(threads=threads), []

    def camera():
        frame = np.empty_like(hopper)
        for shift in range(1000):
            consumed.append(shift)
            frame[:] = np.roll(hopper, 5 * shift, 1)
            yield frame

    results = detector.detect_many(camera())
    assert not consumed
    assert all(are_equal(next(results), detector.detect(np.roll(hopper, 5 * shift, 1))) for shift in range(10))
    assert len(consumed) <= 10 + 2 * threads


@pytest.mark.parametrize("model", modelfile.list_shipped_models())
def test_a_pickled_detector_keeps_its_settings(model, hopper):
    detector = dffdm.Detector(model, threshold=0.2, max_faces=1)
    copy = pickle.loads(pickle.dumps(detector))
    assert copy.threshold == 0.2
    assert are_equal(copy.detect(hopper), pickle.loads(pickle.dumps(detector.detect(hopper))))


def test_fallback_runs_only_when_model_detects_nothing(hopper):
    ssd = dffdm.Detector("ssd")
    assert are_equal(dffdm.Detector(fallback=ssd).detect(hopper), dffdm.Detector().detect(hopper))
    detector = dffdm.Detector(threshold=1, fallback=ssd)
    faces = detector.detect(hopper)
    assert len(faces) == 1 and faces.landmarks is None and are_equal(faces, ssd.detect(hopper))
    assert not detector.detect(hopper, fallback=False)


def test_fallback_model_obeys_threshold(hopper):
    detector = dffdm.Detector(threshold=0.999, fallback="hog")
    assert not detector.detect(hopper)
    assert detector.with_options(threshold=0.2).fallback.threshold == 0.2


def test_detect_function_accepts_fallback_false(hopper):
    assert are_equal(dffdm.detect(hopper, fallback=False), dffdm.detect(hopper))


def test_details_argument_overrides_constructor(hopper):
    plain, detailed = dffdm.Detector(), dffdm.Detector(details=True)
    assert np.array_equal(plain.detect(hopper, details=True).points[0], detailed.detect(hopper).points[0])
    assert plain.detect(hopper).points is detailed.detect(hopper, details=False).points is None


@pytest.mark.parametrize("model", modelfile.list_shipped_models())
def test_with_options_shares_compiled_model_and_matches_new_detector(model, crowd):
    image, original = crowd[360:, :480], dffdm.Detector(model, "cpu", max_faces=3)
    expected_original = original.detect(image)
    changed = original.with_options(threshold=0.1, min_face=0.3)
    assert changed.pipeline.compiled is original.pipeline.compiled
    assert (changed.threshold, changed.min_face, changed.max_faces) == (0.1, 0.3, 3)
    assert are_equal(changed.detect(image), dffdm.Detector(model, "cpu", 1, 0.1, 0.3, 3).detect(image))
    assert are_equal(original.detect(image), expected_original)
    assert changed.with_options(threshold=None).threshold == original.threshold
    with pytest.raises(ValueError, match="threshold"):
        original.with_options(threshold=2)


def test_with_options_recompiles_for_another_device():
    assert dffdm.Detector().with_options(device="reference").device == "reference"


def test_detect_function_compiles_model_once_for_all_options(hopper, monkeypatch):
    dffdm.detect(hopper, details=True, fallback="hog")
    monkeypatch.delattr(modelfile, "load")
    for step in range(1, 10):
        assert dffdm.detect(hopper, threshold=step / 20, details=True, fallback="hog")


@on_linux
def test_networks_and_variants_share_one_thread_pool(hopper, monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 8)
    before = set(Path("/proc/self/task").iterdir())
    detector = dffdm.Detector(device="cpu", threads=4)
    variants = [detector.with_options(min_face=step / 10, details=True) for step in range(1, 4)]
    assert all(variant.detect(hopper) for variant in variants)
    assert len(set(Path("/proc/self/task").iterdir()) - before) == 3


@not_on_windows
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize(
    ("model", "device"),
    [
        *((name, "cpu") for name in modelfile.list_shipped_models()),
        pytest.param("front", "opencl", marks=pytest.mark.opencl),
    ],
)
def test_a_forked_child_detects_with_its_parents_detector(model, device, hopper):
    detector = dffdm.Detector(model, device, threads=2, min_face=0.02 if model == "front" else None)
    box = detector.detect(hopper).boxes[0]
    child = multiprocessing.get_context("fork").Process(
        target=lambda: os._exit(int(np.abs(detector.detect(hopper).boxes[0] - box).max() > 3))
    )
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


@on_linux
def test_dropping_detector_ends_its_threads(hopper):
    gc.collect()
    before = set(Path("/proc/self/task").iterdir())
    detector = dffdm.Detector(device="cpu", threads=2)
    assert len(list(detector.detect_many([hopper] * 5))) == 5
    del detector
    for _ in range(100_000):  # a joined thread lingers in /proc for a moment
        if not (remaining := set(Path("/proc/self/task").iterdir()) - before):
            break
    assert not remaining


def run_python(code, **environment):
    done = subprocess.run(
        [sys.executable, "-W", "error", "-c", code], env={**os.environ, **environment}, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_first_detection_needs_no_home_directory_or_heavy_import(tmp_path):
    (tmp_path / "file").touch()
    code = """
import sys, numpy, dffdm
dffdm.Detector().detect(numpy.zeros((480, 640, 3), "uint8"))
heavy = {"pyopencl", "PIL", "torch", "sklearn", "scipy", "onnx", "av", "click", "dffdm.training", "dffdm.evaluation"}
assert not heavy & sys.modules.keys(), heavy & sys.modules.keys()
"""
    assert run_python(code, HOME=str(tmp_path / "file"), XDG_CACHE_HOME=str(tmp_path / "file")) == ""


@on_linux
@pytest.mark.skipif("asan" in os.environ.get("LD_PRELOAD", ""), reason="the sanitizer holds on to freed memory")
def test_memory_is_flat_over_ten_thousand_frames_of_changing_size():
    code = """
import pathlib, numpy, dffdm
rng = numpy.random.default_rng(0)
pixels, detector = rng.integers(0, 256, (700, 700, 3), "uint8"), dffdm.Detector()
for count in (1500, 10_000):
    for i in range(count):
        detector.detect(pixels[: rng.integers(200, 700), : rng.integers(200, 700)])
        if i % 100 == 0:
            dffdm.Detector(threads=2).detect(pixels)
    print(pathlib.Path("/proc/self/statm").read_text().split()[1])
"""
    warm, last = map(int, run_python(code).split())
    assert (last - warm) * os.sysconf("SC_PAGE_SIZE") < 5e6


def test_every_instruction_set_finds_the_same_face(hopper, monkeypatch):
    fastest = dffdm.Detector().detect(hopper).boxes
    for name in isa.SUPPORTED:
        monkeypatch.setenv("DFFDM_ISA", name)
        assert dffdm.Detector().detect(hopper).boxes == pytest.approx(fastest, abs=2)
    monkeypatch.setenv("DFFDM_ISA", "mmx")
    with pytest.raises(dffdm.DeviceError, match="runs only"):
        dffdm.Detector()


def test_crop_margin_is_clipped_to_image(hopper):
    (face,) = dffdm.Faces.from_scored_boxes(np.float32([[10, 100, 110, 300, 1]]), 512, 600)
    assert np.array_equal(face.crop(hopper, margin=0.25), hopper[50:350, :135])
    with pytest.raises(ValueError, match="margin"):
        face.crop(hopper, margin=-1)


@pytest.mark.parametrize(
    "call",
    [
        "dffdm.Detector().detect",
        "dffdm.Detector('ssd', threads=2, details=True).detect",
        "dffdm.Detector('alexnet', 'cpu').detect",
        "dffdm.Detector('hog').detect",
        pytest.param("dffdm.Detector(device='opencl').detect", marks=pytest.mark.opencl),
    ],
)
def test_python_exits_cleanly_while_a_daemon_thread_detects(call, hopper, tmp_path):
    np.save(tmp_path / "frame.npy", hopper)
    script = f"""if True:
        import threading, numpy, dffdm
        detect, frame, started = {call}, numpy.load("frame.npy"), threading.Event()
        def loop():
            while True:
                detect(frame)
                started.set()
        threading.Thread(target=loop, daemon=True).start()
        started.wait(60)
    """
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.parametrize("name", [name for name in dffdm.__all__ if not name.isupper()])
def test_public_annotations_can_be_evaluated(name):
    """`inspect.signature` and mocks evaluate them, so none may be imported for the type checker alone."""
    public = getattr(dffdm, name)
    for function in (public, *(member for _, member in inspect.getmembers(public, inspect.isfunction))):
        assert get_annotations(function).keys() == get_annotations(function, format=Format.STRING).keys()


def test_photo_selects_photo_defaults():
    front = modelfile.load("front")
    model = replace(front, settings=front.settings | {"threshold": 0.3, "photo_threshold": 0.6, "min_face": 0.1})
    camera, photo = dffdm.Detector(model), pickle.loads(pickle.dumps(dffdm.Detector(model, photo=True)))
    assert (camera.threshold, camera.min_face, photo.threshold, photo.min_face) == (0.3, 0.1, 0.6, 0.03)
    overridden = dffdm.Detector(model, photo=True, threshold=0.2, min_face=0.3)
    assert (overridden.threshold, overridden.min_face) == (0.2, 0.3)


@pytest.mark.parametrize("model", ["front", "hog"])
def test_suppress_contained_false_keeps_a_face_inside_another(model, nested):
    def count_inner_faces(**options):
        faces = dffdm.Detector(model, min_face=0.06, **options).detect(nested)
        return (boxes.compute_iou(faces.boxes, np.array([220, 320, 280, 392])) > 0.4).sum(), len(faces)

    assert count_inner_faces()[1] == 1
    assert count_inner_faces(suppress_contained=False) == (1, 2)


def test_detector_and_tracker_reprs_show_options():
    detector = dffdm.Detector(device="cpu", threshold=0.3, min_face=0.02, details=True)
    expected = "<Detector: cascade on cpu, threshold=0.3, min_face=0.02, details=True>"
    assert repr(detector) == expected
    assert repr(dffdm.Tracker(detector, memory=2)) == f"<Tracker: policy='largest', memory=2, detector={expected}>"
