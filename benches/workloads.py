"""The workloads of the speed table. Each has the same inputs for dffdm and its baselines, on one thread."""

import contextlib
import io
import itertools
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import av
import cv2
import numpy as np
import scenes
from baselines import make_detector
from baselines.estimators import read_landmarker_member
from engines import ENGINES, load_alexnet_backbone, to_input_tensor
from PIL import Image

import dffdm
from dffdm import datasets
from dffdm._cli import main

type Functions = dict[str, Callable[[Any], object]]

ONE_FACE = "One face at 720p, median of 100 faces"
FRONT_CAMERA_SET = "Mean over the front-camera set"
ALEXNET = "AlexNet conv1-5, 360x640"
BASELINES = {"YuNet": "yunet_s", "SCRFD-500M": "scrfd_500m", "BlazeFace": "blazeface"}
CAMERA_BASELINES = ("YuNet", 160), ("YuNet", 320), ("SCRFD-500M", 160), ("BlazeFace", 128)
PHOTO_INPUT_SIZE = 448  # at which a face of 0.03 of the short side has the 10 pixels that YuNet needs
# The copies of each photo, and OpenCV's largest reduction that still covers PHOTO_INPUT_SIZE.
JPEG_SETS = {"2 MP": (8, cv2.IMREAD_REDUCED_GRAYSCALE_2), "12 MP": (3, cv2.IMREAD_REDUCED_GRAYSCALE_8)}
FRAME_RATE = 30


class Workload(NamedTuple):
    name: str
    functions: Functions  # "dffdm", and each baseline with its input size
    inputs: Sequence[Any]
    summarize: Callable[[Any], Any] = np.median  # from the time for each input to the reported time
    images_per_input: int = 1


def make_baselines(*baselines: tuple[str, int]) -> Functions:
    return {f"{name} at {size} px": make_detector(BASELINES[name], size) for name, size in baselines}


def resize_frames(frames: Sequence[np.ndarray], long_side: int, short_side: int) -> list[np.ndarray]:
    sizes = ((long_side, short_side) if frame.shape[1] > len(frame) else (short_side, long_side) for frame in frames)
    return [np.array(Image.fromarray(frame).resize(size)) for frame, size in zip(frames, sizes, strict=True)]


def generate_camera_workloads(shared: Path, _directory: Path) -> Iterator[Workload]:
    """The inputs of each workload exceed the CPU's caches, so every frame is read from main memory."""
    detector = dffdm.Detector(device="cpu")
    functions: Functions = {"dffdm": detector.detect, **make_baselines(*CAMERA_BASELINES)}
    dataset = datasets.read(shared / "data/front")
    yield Workload(FRONT_CAMERA_SET, functions, [np.array(image.pixels()) for image in dataset], np.mean)

    portraits = [image.pixels() for image in dataset if image.labels["slice"] == "full"][:100]
    yield Workload("One face at 4K, median of 20 faces", functions, resize_frames(portraits[:20], 3840, 2160))
    frames = resize_frames(portraits, 1280, 720)
    yield Workload(ONE_FACE, functions, frames)

    buffers = [av.VideoFrame.from_ndarray(frame).to_ndarray(format="nv12") for frame in frames]
    functions = {"dffdm": partial(detector.detect, color="nv12")}
    for name, detect in make_baselines(("YuNet", 160), ("YuNet", 320)).items():
        functions[f"cvtColor and {name}"] = partial(detect_in_nv12, detect)
    yield Workload("One face at 720p from NV12, median of 100 faces", functions, buffers)

    # At 160 px these faces are under the baselines' minimum size.
    functions = {"dffdm": detector.detect, **make_baselines(("YuNet", 320), ("SCRFD-500M", 320))}
    gallery = np.tile(scenes.make_camera_frame(180, 320), (4, 4, 1))
    if (face_count := len(detector.detect(gallery))) != 16:
        raise RuntimeError(f"dffdm detects {face_count} of the gallery's 16 faces")
    yield Workload("16 faces at 720p", functions, [gallery.copy() for _ in range(50)])


def detect_in_nv12(detect: Callable[[np.ndarray], object], buffer: np.ndarray) -> None:
    detect(cv2.cvtColor(buffer, cv2.COLOR_YUV2RGB_NV12))


def generate_photo_workloads(shared: Path, directory: Path) -> Iterator[Workload]:
    """dffdm detects faces down to 0.03 of the short side. The JPEG times include decoding, but not imports."""
    functions: Functions = {"dffdm": dffdm.Detector(device="cpu", photo=True).detect}
    functions["YuNet at full size"] = make_detector("yunet_s")
    photos = [np.array(image.pixels()) for image in datasets.read(shared / "data/fddb")[:100]]
    yield Workload("Mean over 100 decoded FDDB photos", functions, photos, np.mean)

    yunet, name = make_detector("yunet_s", PHOTO_INPUT_SIZE), f"YuNet at {PHOTO_INPUT_SIZE} px"
    for label, (copy_count, reduction_flag) in JPEG_SETS.items():
        (jpeg_directory := directory / label).mkdir()
        scenes.write_phone_jpegs(shared, jpeg_directory, scenes.JPEG_SIZES[label], copy_count)
        functions = {
            "dffdm": run_detect_command,
            f"imread and {name}": partial(detect_in_files, yunet, cv2.IMREAD_COLOR_RGB),
            f"reduced imread and {name}": partial(detect_in_files, yunet, cv2.IMREAD_COLOR_RGB | reduction_flag),
        }
        file_count = len(list(jpeg_directory.iterdir()))
        yield Workload(f"`dffdm detect`, each {label} JPEG", functions, [jpeg_directory], images_per_input=file_count)


def run_detect_command(directory: Path) -> None:
    with contextlib.redirect_stdout(io.StringIO()):
        status = main(["detect", str(directory), "--json", "--threads=1", "--device=cpu"], standalone_mode=False)
    if status:
        raise RuntimeError(f"dffdm detect {directory} exited with status {status}")


def detect_in_files(detect: Callable[[Any], object], flags: int, directory: Path) -> None:
    for file in sorted(directory.iterdir()):
        detect(cv2.imread(str(file), flags))


def generate_tracking_workloads(shared: Path, _directory: Path) -> Iterator[Workload]:
    """Times are means over frames, because only some frames run the detector."""
    photo = next(scenes.load_portraits(shared))
    canvas = scenes.center_face(photo, scenes.detect_face_box(photo), 220, (1480, 720))
    offsets = np.rint(100 + 60 * np.sin(2 * np.pi * np.arange(3 * FRAME_RATE) / FRAME_RATE)).astype(int)
    moving = list(scenes.add_noise((canvas[:, x : x + 1280] for x in offsets), 3))
    functions = {
        "dffdm": make_tracker(dffdm.Detector(device="cpu", details=True)),
        "MediaPipe's landmark model at 256 px and blendshape model, inference only": make_mediapipe_inference(),
    }
    yield Workload("One moving face at 720p, with details", functions, moving, np.mean)

    still = list(scenes.add_noise([canvas[:, 100:1380]] * 3 * FRAME_RATE, 5))
    functions = {"dffdm": make_tracker(dffdm.Detector(device="cpu"), idle_rate=4), **make_baselines(("YuNet", 160))}
    yield Workload("A still scene at 720p, with `idle_rate=4`", functions, still, np.mean)


def make_tracker(detector: dffdm.Detector, **options: Any) -> Callable[[np.ndarray], object]:
    tracker, timestamps = dffdm.Tracker(detector, **options), itertools.count(0, 1 / FRAME_RATE)
    return lambda frame: tracker.update(frame, next(timestamps))


def make_mediapipe_inference() -> Callable[[np.ndarray], object]:
    """Both models run on fixed inputs, without MediaPipe's detector, cropping or smoothing."""
    from ai_edge_litert.interpreter import Interpreter

    interpreters, random = [], np.random.default_rng(0)
    for name in ("face_landmarks_detector.tflite", "face_blendshapes.tflite"):
        interpreter = Interpreter(model_content=read_landmarker_member(name), num_threads=1)
        interpreter.allocate_tensors()
        (tensor,) = interpreter.get_input_details()
        interpreter.set_tensor(tensor["index"], random.random(tensor["shape"], np.float32))
        interpreters.append(interpreter)
    return lambda _frame: [interpreter.invoke() for interpreter in interpreters]


def generate_cold_start_workloads(_shared: Path, directory: Path) -> Iterator[Workload]:
    """From starting Python to its exit, for one 720p JPEG."""
    Image.fromarray(scenes.make_camera_frame(720, 1280)).save(path := directory / "portrait.jpg")
    decode = "import sys, numpy, PIL.Image; numpy.asarray(PIL.Image.open(sys.argv[1]))"
    for name, arguments in {
        "`dffdm.detect` on one JPEG": ["-c", "import sys, dffdm; dffdm.detect(sys.argv[1])"],
        "`dffdm detect` on one JPEG": ["-m", "dffdm", "detect"],
    }.items():
        functions: Functions = {
            "dffdm": partial(run_python, arguments),
            "Python, NumPy and Pillow, decoding only": partial(run_python, ["-c", decode]),
        }
        yield Workload(name, functions, [path] * 3)


def run_python(arguments: Sequence[str], path: Path) -> None:
    subprocess.run([sys.executable, *arguments, path], check=True, capture_output=True)


def generate_network_workloads(_shared: Path, directory: Path) -> Iterator[Workload]:
    from architectures import export_network

    engines = ["dffdm", "OpenVINO float32", "ONNX Runtime"]
    networks = [(ALEXNET, load_alexnet_backbone(), (640, 360), [*engines, "ncnn", "OpenCV"])]
    for name in ("MobileNetV2", "ResNet-18"):
        networks.append((f"{name}, 224x224", export_network(name, directory / f"{name}.onnx"), (224, 224), engines))
    for name, graph, size, engine_names in networks:
        functions = {engine: ENGINES[engine](graph, size, 1) for engine in engine_names}
        yield Workload(name, functions, [to_input_tensor(scenes.make_camera_frame(*size))] * 5)


GROUPS = {
    "Camera frames": generate_camera_workloads,
    "Photos": generate_photo_workloads,
    "Tracking": generate_tracking_workloads,
    "Cold start": generate_cold_start_workloads,
    "Networks": generate_network_workloads,
}
