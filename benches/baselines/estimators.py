"""Published models that estimate a detected face's 68 points or head pose."""

import struct
import zipfile
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple

import cv2
import numpy as np

from .geometry import Array, convert_matrix_to_pose, crop_square, find_nearest_rotation
from .models import create_session, find_model

MESH_POINT_COUNT = 468  # the Face Landmarker appends ten iris points
MESH_OUTER_EYE_CORNERS = (33, 263)
MESH_IRISES = [468, 473]  # the image's left one first
# The mesh vertices that MediaPipe's blendshape model takes.
BLENDSHAPE_VERTICES = [
    0, 1, 4, 5, 6, 7, 8, 10, 13, 14, 17, 21, 33, 37, 39, 40, 46, 52, 53, 54, 55, 58, 61, 63, 65, 66, 67, 70, 78, 80,
    81, 82, 84, 87, 88, 91, 93, 95, 103, 105, 107, 109, 127, 132, 133, 136, 144, 145, 146, 148, 149, 150, 152, 153,
    154, 155, 157, 158, 159, 160, 161, 162, 163, 168, 172, 173, 176, 178, 181, 185, 191, 195, 197, 234, 246, 249, 251,
    263, 267, 269, 270, 276, 282, 283, 284, 285, 288, 291, 293, 295, 296, 297, 300, 308, 310, 311, 312, 314, 317, 318,
    321, 323, 324, 332, 334, 336, 338, 356, 361, 362, 365, 373, 374, 375, 377, 378, 379, 380, 381, 382, 384, 385, 386,
    387, 388, 389, 390, 397, 398, 400, 402, 405, 409, 415, 454, 466, *range(468, 478),
]  # fmt: skip
VARINT, FLOAT32 = 0, 5  # protobuf wire types


class Estimate(NamedTuple):
    """A field that the model does not estimate is None."""

    points: Array | None  # (68, 2), in iBUG's order and the image's pixels
    pose: Array | None  # yaw, pitch and roll
    mesh: Array | None = None  # MediaPipe's own points; z increases away from the camera


type Estimator = Callable[[Array, Array], Estimate]


def make_estimator(name: str, **options: float) -> Estimator:
    """Return a function from an RGB image and one row of `make_detector` to an `Estimate`. It uses one thread."""
    if name not in ESTIMATORS:
        raise ValueError(f"unknown estimator {name!r}; choose from {', '.join(ESTIMATORS)}")
    cv2.setNumThreads(1)
    return ESTIMATORS[name](**options)


def load_mesh_regressor(is_landmarker: bool = True) -> Array:
    """Return the (68, 468) matrix from MediaPipe's mesh to iBUG's points."""
    with np.load(find_model("mesh_to_68.npz")) as regressors:
        return regressors["new" if is_landmarker else "old"]


def read_landmarker_member(name: str) -> bytes:
    with zipfile.ZipFile(find_model("face_landmarker.task")) as bundle:
        return bundle.read(name)


@cache
def load_canonical_mesh() -> tuple[Array, Array]:
    """Return MediaPipe's frontal mesh, in cm and the axes of a rotation matrix, and each point's Procrustes weight."""
    fields = list(_parse_protobuf(read_landmarker_member("geometry_pipeline_metadata_landmarks.binarypb")))
    vertices = [value for number, value in _parse_protobuf(fields[0][1]) if number == 3]  # x, y, z, u, v
    mesh = np.reshape(vertices, (-1, 5))[:, :3] * (1, -1, 1)
    weights = np.zeros(len(mesh))
    for entry in (dict(_parse_protobuf(value)) for number, value in fields if number == 2):
        weights[entry.get(1, 0)] = entry[2]
    return mesh, weights / weights.sum()


def _parse_protobuf(data: bytes) -> Iterator[tuple[int, Any]]:
    """Yield the number and value of each field, in a message that has only varints, floats and messages."""
    stream = iter(data)

    def read_varint(byte: int) -> int:
        return byte if byte < 128 else byte - 128 + 128 * read_varint(next(stream))

    def read_bytes(count: int) -> bytes:
        return bytes(next(stream) for _ in range(count))

    for byte in stream:
        number, wire_type = divmod(read_varint(byte), 8)
        if wire_type == FLOAT32:
            yield number, struct.unpack("<f", read_bytes(4))[0]
        elif wire_type == VARINT:
            yield number, read_varint(next(stream))
        else:
            yield number, read_bytes(read_varint(next(stream)))


def _to_bgr_batch(crop: Array) -> Array:
    return crop[..., ::-1].transpose(2, 0, 1)[None]


def _build_mediapipe(is_landmarker: bool, passes: int = 2) -> Estimator:
    """The first pass crops by the face's box, and each later one by the previous mesh, as in a video."""
    from ai_edge_litert.interpreter import Interpreter

    if is_landmarker:
        model = read_landmarker_member("face_landmarks_detector.tflite")
    else:
        model = find_model("face_landmark.tflite").read_bytes()
    interpreter = Interpreter(model_content=model, num_threads=1)
    interpreter.allocate_tensors()
    input_info, output_info = interpreter.get_input_details()[0], interpreter.get_output_details()[0]
    canonical, weights = load_canonical_mesh()
    canonical = (canonical - weights @ canonical) * weights[:, None]
    regressor = load_mesh_regressor(is_landmarker)
    left_corner, right_corner = MESH_OUTER_EYE_CORNERS

    def estimate(image: Array, face: Array) -> Estimate:
        center, size, eye_vector = face[:2] + face[2:4] * (0.5, 0.56), face[3] * 0.88, face[7:9] - face[5:7]
        for _ in range(passes):
            roll = np.arctan2(eye_vector[1], eye_vector[0])
            crop, to_image = crop_square(image, center, 1.5 * size, roll, input_info["shape"][1])
            interpreter.set_tensor(input_info["index"], crop[None] * np.float32(1 / 255))
            interpreter.invoke()
            output = interpreter.get_tensor(output_info["index"]).reshape(-1, 3)
            mesh = np.c_[output[:, :2] @ to_image[:, :2].T + to_image[:, 2], output[:, 2] * np.hypot(*to_image[0, :2])]
            low, high = mesh[:, :2].min(0), mesh[:, :2].max(0)
            center, size = (low + high) / 2, (high - low).max()
            eye_vector = mesh[right_corner, :2] - mesh[left_corner, :2]
        surface = mesh[:MESH_POINT_COUNT]
        rotation = find_nearest_rotation((surface * (1, 1, -1)).T @ canonical)
        return Estimate(regressor @ surface[:, :2], convert_matrix_to_pose(rotation), mesh)

    return estimate


def make_blendshape_estimator() -> Callable[[Array], Array]:
    """Return MediaPipe's function from its mesh to the values of `dffdm.BLENDSHAPE_NAMES`. It lacks `tongueOut`."""
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(model_content=read_landmarker_member("face_blendshapes.tflite"), num_threads=1)
    interpreter.allocate_tensors()
    input_index, output_index = (
        interpreter.get_input_details()[0]["index"],
        interpreter.get_output_details()[0]["index"],
    )

    def estimate(mesh: Array) -> Array:
        interpreter.set_tensor(input_index, mesh[None, BLENDSHAPE_VERTICES, :2].astype(np.float32))
        interpreter.invoke()
        return np.r_[interpreter.get_tensor(output_index).ravel()[1:], 0]  # the first is "neutral"

    return estimate


def _build_fsanet(margin: float = 1.45) -> Estimator:
    sessions = [create_session(find_model(filename)) for filename in ("fsanet_1x1.onnx", "fsanet_var.onnx")]

    def estimate(image: Array, face: Array) -> Estimate:
        crop, _ = crop_square(image, face[:2] + face[2:4] * (0.5, 0.55), margin * face[2:4].max(), 0, 128)
        tensor = (_to_bgr_batch(cv2.resize(crop, (64, 64), interpolation=cv2.INTER_AREA)) - np.float32(127.5)) / 128
        return Estimate(None, np.mean([session.run(None, {"input": tensor})[0][0] for session in sessions], 0))

    return estimate


def _build_3ddfa() -> Estimator:
    session = create_session(find_model("3ddfa_mb05.onnx"))
    flip_y = np.diag([1, -1, 1])

    def estimate(image: Array, face: Array) -> Estimate:
        size = face[2:4].mean()
        crop, _ = crop_square(image, face[:2] + face[2:4] / 2 + (0, 0.14 * size), 1.58 * size, 0, 120)
        parameters = session.run(None, {"input": (_to_bgr_batch(crop) - np.float32(127.5)) / 128})[0]
        axes = parameters[0, :12].reshape(3, 4)[:2, :3]  # of the camera matrix
        x_axis, y_axis = axes / np.linalg.norm(axes, axis=1, keepdims=True)
        rotation = find_nearest_rotation(np.array([x_axis, y_axis, np.cross(x_axis, y_axis)]))
        return Estimate(None, convert_matrix_to_pose(flip_y @ rotation @ flip_y))

    return estimate


def _build_pfld(margin: float = 1.1) -> Estimator:
    session = create_session(find_model("pfld.onnx"))

    def estimate(image: Array, face: Array) -> Estimate:
        crop, to_image = crop_square(image, face[:2] + face[2:4] / 2, margin * face[2:4].max(), 0, 112)
        output = session.run(None, {"input": _to_bgr_batch(crop) * np.float32(1 / 255)})[0]
        return Estimate(output.reshape(68, 2) * 112 @ to_image[:, :2].T + to_image[:, 2], None)

    return estimate


ESTIMATORS: dict[str, Callable[..., Estimator]] = {
    "mediapipe": partial(_build_mediapipe, True),  # the Face Landmarker
    "facemesh": partial(_build_mediapipe, False),  # its smaller predecessor
    "fsanet": _build_fsanet,
    "3ddfa": _build_3ddfa,
    "pfld": _build_pfld,
}
