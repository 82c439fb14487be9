"""Metadata that Pillow does not expose: an AVIF's crop, H.273 color codes, and the projection of a panorama."""

import io
import re
import struct
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

CROP_KEY = "clean_aperture"  # in `Image.info`: left, top, right and bottom, before the orientation is applied
# Photo Sphere geometry. Dates, software names and the compass heading are private, and are not matched.
PROJECTION_TAG = re.compile(
    rb"GPano:(ProjectionType|UsePanoramaViewer|(?:CroppedArea|FullPano|Initial|PosePitch|PoseRoll)\w+)"
    rb"""(?:\s*=\s*["']|>)\s*([\w.+-]{1,32})\s*["'<]"""
)
PROJECTION_XMP = (
    b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    b'<rdf:Description rdf:about="" xmlns:GPano="http://ns.google.com/photos/1.0/panorama/"%b/></rdf:RDF></x:xmpmeta>'
)


def extract_projection(xmp: bytes | str) -> bytes:
    """An XMP packet with only the projection tags of `xmp`; empty if it has none."""
    if isinstance(xmp, str):  # from a TIFF tag of type ASCII, or a PNG text chunk
        xmp = xmp.encode()
    tags = dict(PROJECTION_TAG.findall(xmp))
    attributes = b"".join(b' GPano:%b="%b"' % tag for tag in tags.items())
    return attributes and PROJECTION_XMP % attributes


def read_png_info(file: IO[bytes]) -> dict[str, Any]:
    """Entries for `Image.info` from the cICP chunk."""
    file.seek(8)
    while (header := file.read(8))[4:] not in (b"IDAT", b""):
        if header[4:] == b"cICP":
            return _make_nclx_info(*file.read(2))
        file.seek(int.from_bytes(header[:4]) + 4, 1)
    return {}


def read_avif_info(file: IO[bytes], width: int, height: int) -> dict[str, Any]:
    """Entries for `Image.info` from the primary item's colr and clap properties."""
    file.seek(0)
    info: dict[str, Any] = {}
    for box_type, payload in _find_primary_properties(file.read()):
        if box_type == b"colr" and payload.startswith(b"nclx"):
            info |= _make_nclx_info(*struct.unpack_from(">HH", payload, 4))
        elif box_type == b"clap":
            fractions = struct.iter_unpack(">iI", payload)
            crop_width, crop_height, offset_x, offset_y = (number / divisor for number, divisor in fractions)
            left, top = offset_x + (width - crop_width) / 2, offset_y + (height - crop_height) / 2
            crop = left, top, left + crop_width, top + crop_height
            info[CROP_KEY] = np.floor(crop).clip(0, (width, height) * 2).astype(int).tolist()
    return info


def _make_nclx_info(primaries: int, transfer: int) -> dict[str, Any]:
    """With the keys that pillow-heif uses."""
    return {"nclx_profile": {"color_primaries": primaries, "transfer_characteristics": transfer}}


def _find_primary_properties(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    meta = dict(_split_boxes(dict(_split_boxes(data)).get(b"meta", b"")[4:]))
    if b"pitm" not in meta:  # an image sequence may have no items
        return
    boxes = dict(_split_boxes(meta[b"iprp"]))
    properties, associations = list(_split_boxes(boxes[b"ipco"])), io.BytesIO(boxes[b"ipma"])
    version, flags, item_count = struct.unpack(">BxxBI", associations.read(8))
    index_format, index_mask = (">H", 0x7FFF) if flags & 1 else (">B", 0x7F)
    for _ in range(item_count):
        item_id = int.from_bytes(associations.read(4 if version else 2))
        indices = associations.read(associations.read(1)[0] * struct.calcsize(index_format))
        if item_id == int.from_bytes(meta[b"pitm"][4:]):
            for (index,) in struct.iter_unpack(index_format, indices):
                if index & index_mask:
                    yield properties[(index & index_mask) - 1]


def _split_boxes(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """The type and payload of each ISO BMFF box."""
    offset = 0
    while offset + 8 <= len(data):
        size, box_type = struct.unpack_from(">I4s", data, offset)
        start = offset + 8
        if size == 1:
            size, start = int.from_bytes(data[start : start + 8]), start + 8
        offset += size or len(data)
        yield box_type, data[start:offset]
