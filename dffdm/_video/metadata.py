"""The metadata that a player needs to display a video: HDR light levels and the 360-degree projection."""

import io
import struct
from collections.abc import Mapping
from typing import Any

import av

MATROSKA_CODEC_IDS = {"libx264": b"V_MPEG4/ISO/AVC", "libx265": b"V_MPEGH/ISO/HEVC", "libvpx-vp9": b"V_VP9"}
MATROSKA_STEREO_MODES = {(1, 0): 1, (1, 1): 11, (2, 0): 3, (2, 1): 2}  # by AVStereo3D's type and flags
EQUIRECTANGULAR, CUBEMAP, EQUIRECTANGULAR_TILE = range(3)  # AVSphericalProjection


def format_x265_light_levels(frame: av.VideoFrame) -> str:
    """The frame's mastering display and content light level, as a suffix for `x265-params`."""
    parameters = ""
    if mastering := frame.side_data.get("MASTERING_DISPLAY_METADATA"):
        rationals = struct.iter_unpack("2i", bytes(mastering)[:80])
        *chromaticities, min_luminance, max_luminance = (top / (bottom or 1) for top, bottom in rationals)
        parameters += ":master-display=G({2},{3})B({4},{5})R({0},{1})WP({6},{7})L({8},{9})".format(
            *(round(value * 50_000) for value in chromaticities),
            round(max_luminance * 10_000),
            round(min_luminance * 10_000),
        )
    if light_level := frame.side_data.get("CONTENT_LIGHT_LEVEL"):
        parameters += ":max-cll={},{}".format(*struct.unpack_from("2I", bytes(light_level)))
    return parameters


def open_projection_template(side_data: Mapping[Any, bytes], encoder_name: str) -> av.container.InputContainer | None:
    """An empty Matroska file whose stream has the projection in `side_data`, or None if it has no supported one.

    PyAV can set a stream's side data only by copying a template stream, which must be of the output's codec.
    """
    if "spherical" not in side_data:
        return None
    kind, *angles, left, top, right, bottom, padding = struct.unpack_from("4i5I", side_data["spherical"])
    if kind == CUBEMAP:
        projection = _encode_ebml(0x7671, b"\2"), _encode_ebml(0x7672, struct.pack(">3I", 0, 0, padding))
    elif kind in (EQUIRECTANGULAR, EQUIRECTANGULAR_TILE):
        projection = _encode_ebml(0x7671, b"\1"), _encode_ebml(0x7672, struct.pack(">5I", 0, top, bottom, left, right))
    else:
        return None
    pose = (_encode_ebml(0x7673 + axis, struct.pack(">d", angle / 65536)) for axis, angle in enumerate(angles))
    video = (
        _encode_ebml(0xB0, b"\2") + _encode_ebml(0xBA, b"\2") + _encode_ebml(0x7670, *projection, *pose)
    )  # a placeholder size
    video += _encode_ebml(0x54B2, b"\4")  # an unknown display unit, so that no aspect ratio is implied
    if stereo_mode := MATROSKA_STEREO_MODES.get(struct.unpack_from("2i", side_data.get("stereo_3d", bytes(8)))):
        video += _encode_ebml(0x53B8, bytes([stereo_mode]))
    codec_id = _encode_ebml(0x86, MATROSKA_CODEC_IDS[encoder_name])
    track = _encode_ebml(
        0xAE, _encode_ebml(0xD7, b"\1"), _encode_ebml(0x83, b"\1"), codec_id, _encode_ebml(0xE0, video)
    )
    header = _encode_ebml(0x1A45DFA3, _encode_ebml(0x4282, b"matroska"))
    segment = _encode_ebml(0x18538067, _encode_ebml(0x1654AE6B, track), _encode_ebml(0x1F43B675))
    return av.open(io.BytesIO(header + segment), "r", "matroska")


def _encode_ebml(element_id: int, *children: bytes) -> bytes:
    """One EBML element."""
    payload = b"".join(children)
    return element_id.to_bytes(4).lstrip(b"\0") + (1 << 56 | len(payload)).to_bytes(8) + payload
