"""The small native routines, each beside a standard implementation."""

import cv2
import numpy as np
import pytest
from engines import ENGINES
from scenes import make_camera_frame

import dffdm
from dffdm._detection.base import SlidingWindowPipeline
from dffdm._detection.cascade.pipeline import CascadePipeline
from dffdm._engine import isa
from dffdm._engine.operations import Lrn
from dffdm._geometry import boxes, face_points
from dffdm._image import alignment, resampling
from dffdm._native import lrn, suppression

cv2.setNumThreads(1)


@pytest.mark.parametrize("name", ["dffdm", "NumPy"])
@pytest.mark.parametrize("shape", [(169, 256), (14400, 96)])
def test_lrn(measure, shape, name):
    x, out = np.random.default_rng(0).random((2, *shape), np.float32)
    run = {
        "dffdm": lambda: lrn.normalise(x, out, 5, 1e-4, 0.75, 1, isa.get_isa_index()),
        "NumPy": lambda: Lrn(inputs=(0,)).apply(x[None]),
    }[name]
    measure(f"LRN of {shape[0]} pixels by {shape[1]} channels", name, run)


@pytest.mark.parametrize("name", ["dffdm", "OpenCV"])
@pytest.mark.parametrize("count", [56, 5000])
def test_suppression(measure, count, name):
    rng = np.random.default_rng(0)
    xywh = np.c_[rng.uniform(0, 12 * count**0.5, (count, 2)), rng.uniform(40, 80, (count, 2))]
    rows = np.c_[boxes.from_xywh(xywh), rng.random(count)].astype(np.float32)
    run = {
        "dffdm": lambda: suppression.apply_nms(rows, 0.3),
        "OpenCV": lambda: cv2.dnn.NMSBoxes(xywh, rows[:, 4], 0, 0.3),
    }
    assert len(measure(f"NMS of {count} boxes", name, run[name])) == len(run["OpenCV"]())


@pytest.mark.parametrize("name", ["dffdm", "OpenCV area", "OpenCV bilinear, which aliases"])
@pytest.mark.parametrize("size", [(720, 1280), (2160, 3840)])
def test_downsampling(measure, size, name):
    frame, method = make_camera_frame(*size), cv2.INTER_AREA if "area" in name else cv2.INTER_LINEAR
    resize_with_dffdm = lambda: resampling.resize(frame, 192, 104, bounded=True)  # noqa: E731
    resize_with_opencv = lambda: cv2.resize(frame, (192, 104), interpolation=method)  # noqa: E731
    measure(f"downsampling {size[0]}p to 192x104", name, resize_with_dffdm if name == "dffdm" else resize_with_opencv)


@pytest.mark.parametrize("size", [(240, 320), (720, 1280), (2160, 3840)])
def test_alignment(measure_interleaved, size):
    frame, template = make_camera_frame(*size), face_points.as_pairs(np.array(alignment.TEMPLATE))
    face = dffdm.Detector().detect(frame)[0]
    fit = lambda: cv2.estimateAffinePartial2D(face.landmarks, template, method=cv2.LMEDS)[0]  # noqa: E731
    functions = {
        "dffdm": lambda: face.align(frame),
        "OpenCV, which aliases": lambda: cv2.warpAffine(frame, fit(), (112, 112)),
    }
    measure_interleaved(f"aligning a face of a {size[0]}p frame", functions)


def test_alexnet_stages_besides_convolution(measure_interleaved, backbone):
    pipeline, frame = dffdm.Detector("alexnet", "cpu").pipeline, make_camera_frame(640, 360)
    assert isinstance(pipeline, SlidingWindowPipeline)
    x, features = (frame / 64 - 2).astype(np.float32), pipeline.extract_features(frame)
    candidates, tensor = pipeline.find_candidates(features), np.ascontiguousarray(x.transpose(2, 0, 1)[None])
    openvino = ENGINES["OpenVINO float32"](backbone, (640, 360), 1)

    def time_lrn_and_pooling():  # timed inside the one native call
        stages = pipeline.backend.time_stages(x)
        return float(stages["lrn"] + stages["pooling"])

    functions = {
        "dffdm LRN and pooling": time_lrn_and_pooling,
        "dffdm 78 windows": lambda: pipeline.find_candidates(features),
        "dffdm NMS": lambda: pipeline.select_faces(candidates),
        "OpenVINO's backbone": lambda: openvino(tensor),
    }
    measure_interleaved("alexnet besides its convolutions", functions)


def test_python_overhead(measure_interleaved):
    detector, frame = dffdm.Detector(), make_camera_frame(720, 1280)
    pipeline = detector.pipeline
    assert isinstance(pipeline, CascadePipeline)
    native = pipeline.compiled.get_cascade(pipeline.plan_options, 1280, 720).detect
    calls = {"dffdm detect": lambda: detector.detect(frame).boxes, "dffdm its native call": lambda: native(frame, None)}
    measure_interleaved("Python's overhead at 720p", calls)
