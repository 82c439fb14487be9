"""_detection/landmarks/reference.py in ONNX operators. A point is x and y in the last axis."""

import math

import numpy as np

from dffdm._detection.landmarks.estimator import LandmarkEstimator
from dffdm._detection.landmarks.settings import (
    EYE_OPEN,
    EYE_SHAPES,
    EYES,
    GAZE,
    IRIS,
    MOUTH,
    POINTS,
    PRESENCE,
    ROTATION,
    LandmarkSettings,
)
from dffdm._engine.onnx.expressions import Dims, Tensor, concatenate, stack
from dffdm._engine.onnx.writing import write_graph
from dffdm._geometry import face_points
from dffdm._geometry.blendshapes import BLENDSHAPE_NAMES, EYE_BLENDSHAPES
from dffdm.export import _boxes
from dffdm.export._resampling import resize, standardize

# A loop has one state tensor, so a face's ROI and details are packed into a row.
CENTER, TOP, DONE = slice(0, 2), slice(2, 4), 4
FIELDS = {
    "points": (5, (68, 2)),
    "poses": (141, (3,)),
    "eyes_open": (144, (2,)),  # logits until the end, as are the blendshapes
    "mouth_open": (146, ()),
    "blendshapes": (147, (len(BLENDSHAPE_NAMES),)),
    "irises": (199, (2, 2)),
    "eye_gaze": (203, (2,)),
}
COLUMNS = {name: slice(start, start + math.prod(shape)) for name, (start, shape) in FIELDS.items()}
ROW_SIZE = COLUMNS["eye_gaze"].stop
NEWTON_SCHULZ_STEPS = 6
Y_AXIS_WEIGHTS = np.array([-1, -1, 0, 1, 1])  # the landmarks' weights in the line from the eyes to the mouth


def estimate(
    image: Tensor, faces: Tensor, accepted: Tensor, has_landmarks: bool, estimator: LandmarkEstimator
) -> dict[str, tuple[Tensor, Dims]]:
    """The model's outputs for the `accepted` rows of `faces`, which must come first."""
    settings, iterations = estimator.settings, estimator.settings.max_iterations
    x_axis = _compute_x_axis(faces[:, _boxes.LANDMARKS].reshape(0, 5, 2)) if has_landmarks else [1, 0]
    top = _boxes.compute_longer_sides(faces)[:, None] * x_axis
    center = (faces[:, :2] + faces[:, 2:4]) / 2 + _rotate_90(top) * settings.box_shift

    def run_step(step: Tensor, rows: Tensor) -> Tensor:
        index = ((step + 0.5) / iterations).op("Floor")
        row = rows[index.astype(np.int64)]
        updated = _run_network(image, row[CENTER], row[TOP], step - index * iterations > 0, estimator)
        return rows.op("ScatterND", index.astype(np.int64)[None, None], (row[DONE] > 0).op("Where", row, updated)[None])

    def run_eye_step(step: Tensor, rows: Tensor) -> Tensor:
        index = step.astype(np.int64)
        return rows.op("ScatterND", index[None, None], _estimate_eyes(image, rows[index], estimator)[None])

    rows = concatenate(1, center, top * settings.box_context).op("Pad", [0, 0, 0, ROW_SIZE - DONE])
    face_count = accepted.astype(np.float32).reduce("Sum", 0)
    rows = image.writer.loop(face_count * iterations, rows, run_step)
    if settings.eyes:
        rows = image.writer.loop(face_count, rows, run_eye_step)
    rows = rows.op("Compress", accepted, axis=0)
    outputs: dict[str, tuple[Tensor, Dims]] = {}
    for name, (_, shape) in FIELDS.items():
        if name in estimator.field_names:
            values = rows[:, COLUMNS[name]].reshape(0, *shape)
            outputs[name] = values.op("Sigmoid") if name in ("eyes_open", "blendshapes") else values, ["faces", *shape]
    return outputs


def _run_network(image: Tensor, center: Tensor, top: Tensor, may_stop: Tensor, estimator: LandmarkEstimator) -> Tensor:
    settings = estimator.settings
    crop = standardize(_crop_roi(image, center, top, settings.input_size))
    output, *blendshapes = (maps.reshape(-1) for maps in write_graph(estimator.backend.graph, crop))
    points = center + output[POINTS].reshape(-1, 2) @ _to_axes(top) * settings.offset_scale
    probabilities = output.op("Sigmoid")
    roll = _to_axes(top / _compute_norm(top)).transpose(1, 0).op("Pad", [0, 0, 1, 1]) + np.diag([0, 0, 1])
    pose = _matrix_to_euler(roll @ _project_to_rotation(output[ROTATION].reshape(3, 3)))
    next_center, next_top = _compute_roi(points, settings)
    converged = _compute_norm(next_center - center).maximum(
        _compute_norm(next_top - top)
    ) < settings.tolerance * _compute_norm(top)
    done = may_stop & (converged | (probabilities[PRESENCE] < settings.min_presence))
    parts = done.astype(np.float32), points.reshape(-1), pose, output[EYES], probabilities[MOUTH][None]
    padding = ROW_SIZE - COLUMNS["blendshapes" if blendshapes else "mouth_open"].stop
    return concatenate(0, next_center, next_top, *parts, *blendshapes).op("Pad", [0, padding])


def _estimate_eyes(image: Tensor, row: Tensor, estimator: LandmarkEstimator) -> Tensor:
    settings, backend = estimator.settings.eyes, estimator.eye_backend
    assert settings
    assert backend
    points = row[COLUMNS["points"]].reshape(-1, 2)
    top = (points[45] - points[36]) * settings.corner_scale + row[TOP] * settings.face_scale
    gazes = []
    for eye, part in enumerate(face_points.EYES):
        center, sign = (points[part.start] + points[part.start + 3]) / 2, 1 - 2 * eye
        crop = _crop_roi(image, center, top, settings.input_size, sign)
        output = write_graph(backend.graph, standardize(crop))[0].reshape(-1)
        axes = _to_axes(top) * np.array([[sign], [1]])
        gazes.append((output[GAZE][None] @ axes)[0] / _compute_norm(top))
        iris = center + (output[IRIS][None] @ axes)[0] * estimator.settings.offset_scale
        open_column, iris_column = COLUMNS["eyes_open"].start + eye, COLUMNS["irises"].start + 2 * eye
        open_logit = row[open_column] + settings.open_weight * (output[EYE_OPEN] - row[open_column])
        columns = np.r_[
            open_column, iris_column, iris_column + 1, np.add(COLUMNS["blendshapes"].start, EYE_BLENDSHAPES[eye])
        ]
        row = row.op(
            "ScatterND", columns.astype(np.int64)[:, None], concatenate(0, open_logit[None], iris, output[EYE_SHAPES])
        )
    gaze = (gazes[0] + gazes[1]) / 2
    z = (1 - (gaze * gaze).reduce("Sum", 0)).maximum(1e-12).op("Sqrt")
    angles = (gaze / stack(_compute_norm(stack(gaze[1], z))[0], z)).op("Atan") * -math.degrees(1)
    return concatenate(0, row[: COLUMNS["eye_gaze"].start], angles)


def _crop_roi(image: Tensor, center: Tensor, top: Tensor, size: int, x_sign: int = 1) -> Tensor:
    """An `x_sign` of -1 mirrors the crop."""
    x_axis = top / _compute_norm(top)
    bounding_size = size + 2 * (size * (x_axis.op("Abs").reduce("Sum", 0) - 1) / 2).op("Ceil") + 2
    radius = _compute_norm(top) * bounding_size / (2 * size)
    source = resize(image, bounding_size, bounding_size, concatenate(0, center - radius, center + radius), bounded=True)
    cells = (np.indices((size, size))[::-1].transpose(1, 2, 0) + (1 - size) / 2) * (x_sign, 1)
    return source.op("GridSample", (image.writer.constant(cells) @ _to_axes(x_axis) * (2 / bounding_size))[None]).op(
        "Round"
    )


def _compute_roi(points: Tensor, settings: LandmarkSettings) -> tuple[Tensor, Tensor]:
    axes = _to_axes(
        _compute_x_axis((points.writer.constant(face_points.extract_landmarks(np.eye(68))) @ points)[None])[0]
    )
    upright = points @ axes.transpose(1, 0)
    low, high = upright.reduce("Min", 0), upright.reduce("Max", 0)
    return ((low + high)[None] / 2 @ axes)[0], axes[0] * (high - low).reduce("Max", 0) * settings.context


def _compute_x_axis(landmarks: Tensor) -> Tensor:
    y_axis = (landmarks * Y_AXIS_WEIGHTS[:, None]).reduce("Sum", 1) + np.array([0, 1e-9])
    return _rotate_90(y_axis) / (0 - _compute_norm(y_axis))


def _project_to_rotation(matrix: Tensor) -> Tensor:
    """Newton-Schulz iteration, since ONNX has no SVD."""
    matrix = 1.5 * matrix / (_compute_norm(matrix.reshape(-1)) + 1e-6)
    for _ in range(NEWTON_SCHULZ_STEPS):
        matrix = 1.5 * matrix - 0.5 * (matrix @ matrix.transpose(1, 0) @ matrix)
    return matrix


def _matrix_to_euler(rotation: Tensor) -> Tensor:
    flat = rotation.reshape(-1)
    sines, cosines = 0 - stack(flat[5], flat[1]), stack(flat[8], flat[0])
    half_angles = (sines / (_compute_norm(stack(sines, cosines))[:, 0] + cosines + 1e-12)).op("Atan")
    return concatenate(0, 0 - flat[2:3].op("Clip", -1.0, 1.0).op("Asin"), 2 * half_angles) * math.degrees(1)


def _rotate_90(points: Tensor) -> Tensor:
    return points @ [[0, 1], [-1, 0]]


def _to_axes(top: Tensor) -> Tensor:
    """The rows are an ROI's top and left edges."""
    return concatenate(0, top[None], _rotate_90(top[None]))


def _compute_norm(points: Tensor) -> Tensor:
    return points.reduce("L2", -1, keepdims=True)
