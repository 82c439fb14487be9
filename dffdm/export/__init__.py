"""Exports a whole detector as one ONNX model, from RGB bytes to faces. docs/export.md describes the file."""

import json

import numpy as np

from dffdm._detection.cascade.pipeline import CascadePipeline
from dffdm._detection.sliding_window.templates import TemplatePipeline
from dffdm._engine.onnx.expressions import Dims, Tensor, Writer, stack
from dffdm.detector import DEFAULT_MODEL, Detector, ModelLike
from dffdm.errors import ModelError
from dffdm.export import _boxes, _cascade, _landmarks, _templates
from dffdm.export._boxes import BOX, LANDMARKS, SCORE


def export(
    model: ModelLike = DEFAULT_MODEL,
    threshold: float | None = None,
    min_face: float | None = None,
    details: bool | ModelLike = False,
    photo: bool = False,
) -> bytes:
    """The content of an ONNX file that detects what `Detector` does with these arguments."""
    detector = Detector(model, "cpu", threshold=threshold, min_face=min_face, details=details, photo=photo)
    pipeline, writer = detector.pipeline, Writer()
    image = writer.input("image", np.uint8, ["height", "width", 3])
    if isinstance(pipeline, CascadePipeline):
        rows = _cascade.detect(image, pipeline)
    elif isinstance(pipeline, TemplatePipeline):
        rows = _templates.detect(image, pipeline)
    else:
        raise ModelError("this model has no network to export; front, ssd and alexnet have")

    height, width = image.dim(0), image.dim(1)
    rows = _boxes.apply_nms(rows, 1.0)  # only sorts, so that the rejected rows are last
    accepted = rows[:, SCORE] >= detector.threshold
    faces = rows.op("Compress", accepted, axis=0)
    outputs: dict[str, tuple[Tensor, Dims]] = {
        "boxes": (faces[:, BOX].maximum(0).minimum(stack(width, height, width, height)), ["faces", 4]),
        "scores": (faces[:, SCORE], ["faces"]),
    }
    if pipeline.has_landmarks:
        outputs["landmarks"] = faces[:, LANDMARKS].reshape(0, 5, 2), ["faces", 5, 2]
    if detector.landmark_estimator:
        outputs |= _landmarks.estimate(image, rows, accepted, pipeline.has_landmarks, detector.landmark_estimator)
    result = writer.model(outputs)
    settings = {"threshold": detector.threshold, "min_face": detector.min_face, "training": detector.model.training}
    result.metadata_props.add(key="dffdm", value=json.dumps(settings))
    return result.SerializeToString()
