"""Converts a tracked face to an avatar's state, relative to the person's neutral pose and expression."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from dffdm._geometry.face_points import MEAN_FACE
from dffdm._geometry.rotations import euler_to_matrix, project_to_rotation
from dffdm._utils.arrays import Array

FIELD_OF_VIEW = 60  # degrees along the longer side, as in a face's "distance"
# From the centroid of MEAN_FACE to the top of the neck, in meters, so that a pure rotation gives no translation.
PIVOT_OFFSET = np.array([0, -0.03, -0.085])
# From the axes of `rotations` to the axes used here: x to the person's right, y up, z forward.
FLIP_XY = np.diag([-1.0, -1.0, 1.0])
MIN_WEIGHT_RANGE = 0.25  # limits the gain on a blendshape that is active in the neutral expression


@dataclass(frozen=True)
class AvatarState:
    """All zeros is neutral. Left and right are the person's."""

    position: Array  # meters to the right, up and forward
    head_angles: Array  # degrees, intrinsic and in this order: yaw to the right, pitch up, roll to the left shoulder
    eye_angles: Array  # yaw and pitch relative to the head
    blendshapes: dict[str, float]  # by ARKit name

    def scale(self, factor: float) -> Self:
        weights = {name: factor * weight for name, weight in self.blendshapes.items()}
        return type(self)(factor * self.position, factor * self.head_angles, factor * self.eye_angles, weights)


@dataclass(frozen=True)
class Measurement:
    """A face in the camera's coordinate system."""

    position: Array
    rotation: Array  # (3, 3)
    eye_angles: Array
    blendshapes: dict[str, float]

    def subtract(self, neutral: Measurement) -> AvatarState:
        """The result is in the neutral head's axes, so it does not depend on where the camera is mounted."""
        rotation = neutral.rotation.T @ self.rotation
        roll = math.degrees(math.atan2(rotation[1, 0], rotation[1, 1]))
        weights = {}
        for name, offset in neutral.blendshapes.items():
            weights[name] = max(self.blendshapes[name] - offset, 0) / max(1 - offset, MIN_WEIGHT_RANGE)
        return AvatarState(
            position=neutral.rotation.T @ (self.position - neutral.position),
            head_angles=np.append(_compute_yaw_pitch(rotation[:, 2]), roll),
            eye_angles=self.eye_angles - neutral.eye_angles,
            blendshapes=weights,
        )


def measure_face(face: dict[str, Any], width: int, height: int) -> Measurement:
    """`face` is from `Face.to_dict`, with details, on a frame that is not mirrored."""
    focal_length = max(width, height) / 2 / math.tan(math.radians(FIELD_OF_VIEW) / 2)
    x, y = np.mean([face["points"][index] for index in MEAN_FACE], 0) - (width / 2, height / 2)
    to_camera = np.array([x, y, focal_length]) / math.hypot(x, y, focal_length)
    # The pose and the gaze are relative to the line to the camera, which changes as the head translates.
    pose = _make_rotation(*face["pose"])
    rotation = _make_swing_rotation(to_camera) @ pose
    gaze = face.get("eye_gaze")
    return Measurement(
        position=rotation @ PIVOT_OFFSET - face["distance"] * to_camera,
        rotation=rotation,
        eye_angles=_compute_yaw_pitch(pose.T @ _make_rotation(*gaze)[:, 2]) if gaze else np.zeros(2),
        blendshapes=face.get("blendshapes") or _derive_blendshapes(face),
    )


def compute_median(samples: list[Measurement]) -> Measurement:
    """Unlike the mean, it is not biased by a blink."""
    names = list(samples[0].blendshapes)
    weights = np.median([[sample.blendshapes[name] for name in names] for sample in samples], 0)
    return Measurement(
        position=np.median([sample.position for sample in samples], 0),
        rotation=project_to_rotation(np.median([sample.rotation for sample in samples], 0)),
        eye_angles=np.median([sample.eye_angles for sample in samples], 0),
        blendshapes=dict(zip(names, weights.tolist(), strict=True)),
    )


def _derive_blendshapes(face: dict[str, Any]) -> dict[str, float]:
    """For a landmark model without blendshapes."""
    right_open, left_open = face["eyes_open"]  # the eye at the image's left is the person's right
    return {"eyeBlinkLeft": 1 - left_open, "eyeBlinkRight": 1 - right_open, "jawOpen": face["mouth_open"]}


def _make_rotation(yaw: float, pitch: float, roll: float = 0) -> Array:
    return FLIP_XY @ euler_to_matrix(np.array([yaw, pitch, roll])) @ FLIP_XY


def _make_swing_rotation(direction: Array) -> Array:
    """The smallest rotation from the z axis to the unit vector `direction`, by Rodrigues' formula."""
    x, y, z = direction
    cross = np.array([[0, 0, x], [0, 0, y], [-x, -y, 0]])
    return np.eye(3) + cross + cross @ cross / (1 + z)


def _compute_yaw_pitch(direction: Array) -> Array:
    x, y, z = direction
    return np.degrees([math.atan2(x, z), math.atan2(y, math.hypot(x, z))])
