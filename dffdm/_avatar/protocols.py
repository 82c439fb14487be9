"""Encodes an avatar's state as UDP datagrams."""

import struct
from collections.abc import Callable
from functools import partial
from itertools import batched
from typing import NamedTuple

import numpy as np

from dffdm._avatar.state import AvatarState

# VMC has no message for a rotation alone, so each bone needs an offset from its parent. These are typical, in meters.
HEAD_OFFSET = 0, 0.075, 0.01
EYE_OFFSETS = {"LeftEye": (-0.02, 0.06, 0.02), "RightEye": (0.02, 0.06, 0.02)}
MAX_EYE_ANGLE = 15  # degrees; the iris of a stylized eye leaves its opening sooner than a person's
# Each VRM 0 preset is the mean of these ARKit blendshapes.
VRM_PRESETS = {
    "Blink_L": ["eyeBlinkLeft"],
    "Blink_R": ["eyeBlinkRight"],
    "A": ["jawOpen"],
    "U": ["mouthPucker"],
    "Fun": ["mouthSmileLeft", "mouthSmileRight"],
}
MESSAGES_PER_BUNDLE = 20  # VMC limits a packet to 1,500 bytes
OSC_TYPE_TAGS = {int: "i", str: "s"}  # all else is a float
OSC_BUNDLE_HEADER = b"#bundle\0" + struct.pack(">Q", 1)  # the time tag for "immediately"


def encode_opentrack(state: AvatarState, _time: float) -> list[bytes]:
    """Centimeters to the left, up and backward, and then the angles."""
    return [struct.pack("<6d", *state.position * (-100, 100, -100), *state.head_angles)]


def encode_vmc(state: AvatarState, time: float, with_presets: bool = True) -> list[bytes]:
    """OSC bundles, in Unity's axes and meters."""
    eye_rotation = _make_quaternion(*state.eye_angles.clip(-MAX_EYE_ANGLE, MAX_EYE_ANGLE))
    weights = {name[0].upper() + name[1:]: weight for name, weight in state.blendshapes.items()}
    if with_presets:
        for preset, names in VRM_PRESETS.items():
            weights[preset] = sum(state.blendshapes.get(name, 0) for name in names) / len(names)
    messages = [
        _encode_message("/VMC/Ext/OK", 1),
        _encode_message("/VMC/Ext/T", time),
        _encode_message("/VMC/Ext/Root/Pos", "root", *state.position, *_make_quaternion()),
        _encode_bone("Head", HEAD_OFFSET, _make_quaternion(*state.head_angles)),
        *(_encode_bone(name, offset, eye_rotation) for name, offset in EYE_OFFSETS.items()),
        *(_encode_message("/VMC/Ext/Blend/Val", name, float(weight)) for name, weight in weights.items()),
        _encode_message("/VMC/Ext/Blend/Apply"),
    ]
    elements = [struct.pack(">i", len(message)) + message for message in messages]
    return [OSC_BUNDLE_HEADER + b"".join(batch) for batch in batched(elements, MESSAGES_PER_BUNDLE, strict=False)]


def _make_quaternion(yaw: float = 0, pitch: float = 0, roll: float = 0) -> tuple[float, ...]:
    """x, y, z, w of Unity's `Quaternion.Euler(-pitch, yaw, roll)`."""
    half_angles = np.radians([-pitch, yaw, roll]) / 2
    (sx, sy, sz), (cx, cy, cz) = np.sin(half_angles), np.cos(half_angles)
    return (
        sx * cy * cz + cx * sy * sz,
        cx * sy * cz - sx * cy * sz,
        cx * cy * sz - sx * sy * cz,
        cx * cy * cz + sx * sy * sz,
    )


def _encode_bone(name: str, offset: tuple[float, ...], quaternion: tuple[float, ...]) -> bytes:
    return _encode_message("/VMC/Ext/Bone/Pos", name, *map(float, offset), *quaternion)


def _encode_message(address: str, *arguments: str | float) -> bytes:
    tags = "".join(OSC_TYPE_TAGS.get(type(argument), "f") for argument in arguments)
    parts = [_encode_string(address), _encode_string(f",{tags}")]
    for tag, argument in zip(tags, arguments, strict=True):
        parts.append(_encode_string(argument) if isinstance(argument, str) else struct.pack(f">{tag}", argument))
    return b"".join(parts)


def _encode_string(text: str) -> bytes:
    return text.encode("ascii") + bytes(4 - len(text) % 4)


class Protocol(NamedTuple):
    default_port: int
    encode: Callable[[AvatarState, float], list[bytes]]


PROTOCOLS = {
    "vmc": Protocol(39539, encode_vmc),
    # A model that has both the presets and ARKit's blendshapes would apply their sum.
    "vmc-arkit": Protocol(39539, partial(encode_vmc, with_presets=False)),
    "opentrack": Protocol(4242, encode_opentrack),
}
