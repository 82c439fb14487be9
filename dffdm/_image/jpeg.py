"""A JPEG reader for what Pillow's rejects or misreads: very large images, a missing end marker, and MPO previews."""

import io
import math
import re
import struct
from contextlib import suppress
from typing import Any

import numpy as np
from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile

from dffdm._image import colors
from dffdm._utils.arrays import ImageArray

SOI, EOI, SOS = b"\xff\xd8", b"\xff\xd9", 0xDA
SOF_MARKERS = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
STANDALONE_MARKERS = {0x00, 0x01, 0xFF, *range(0xD0, 0xDA)}  # no segment follows these
NEXT_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]|\Z")
MP_ENTRIES = 0xB002
READ_AHEAD = bytes(8)  # libjpeg reads this far past the last block; it is too short to decode as a missing block


class JpegFile(JpegImageFile):
    def _open(self) -> None:
        """Let Pillow parse a header that states 1x1, since its global MAX_IMAGE_PIXELS rejects 200 MP photos."""
        file, header, previous, marker = self.fp, bytearray(SOI), 0, 0
        assert file
        while (previous, marker) != (0xFF, SOS):
            previous, marker = marker, file.read(1)[0]
            if previous == 0xFF and marker not in STANDALONE_MARKERS:
                segment = bytearray(file.read(2))
                segment += file.read(max(int.from_bytes(segment) - 2, 0))
                if marker in SOF_MARKERS:
                    height, width = struct.unpack_from(">HH", segment, 3)
                    struct.pack_into(">HH", segment, 3, 1, 1)
                header += bytes((0xFF, marker)) + segment
        self.fp = io.BytesIO(header)
        super()._open()
        self.fp, self._file, self._size = file, file, (width, height)

    def load(self) -> Any:
        """Decode, and retry with a repaired ending if the scans are complete."""
        tiles = self.tile[:]
        try:
            return super().load()
        except OSError:
            if not (repaired := _repair_ending(self._read(0), self.layers, "progressive" in self.info)):
                raise
        self.fp, self.tile = io.BytesIO(repaired), tiles
        return super().load()

    def decode_scaled(self, min_scale: float) -> ImageArray:
        """Decode at the smallest of 1/8, 1/4, 1/2 and 1 that is at least `min_scale`."""
        min_width, min_height = (max(1, math.ceil(length * min_scale)) for length in self.size)
        draft = self.draft(None, (min_width, min_height))
        # libjpeg rounds sizes up. Rounding to nearest keeps every position within half a decoded pixel.
        width, height = draft[1][2:] if draft else self.size
        crop = np.s_[: max(1, round(height)), : max(1, round(width)), :3]
        if self.mode == "RGB":
            # Decoding into the array avoids two copies under the GIL, which can cost more than the decoding.
            rgbx = np.zeros((self.height, self.width, 4), np.uint8)
            self.im = memory = Image.frombuffer("RGBX", self.size, rgbx, "raw", "RGBX", 0, 1).im
            self.load()
            if self.im is memory:
                return rgbx[crop]
        return colors.convert_to_rgb(self)[crop]

    def read_extra_views(self) -> list[bytes]:
        """The JPEG data of an MPO's views after the first, without previews, depth maps and gain maps."""
        views = []
        with suppress(SyntaxError, TypeError, ValueError):  # no index, or a malformed one, which viewers ignore too
            for entry in (self._getmp() or {}).get(MP_ENTRIES, [])[1:]:
                data = self._read(self.info["mpoffset"] + entry["DataOffset"], entry["Size"])
                if self._is_view(data, entry["Attribute"]["MPType"]):
                    views.append(data)
        return views

    def _is_view(self, data: bytes, mp_type: str) -> bool:
        if not data.startswith(SOI):  # editors drop the images and keep the index
            return False
        if mp_type == "Undefined":
            with suppress(SyntaxError, OSError):
                other = JpegFile(io.BytesIO(data))
                is_gain_map = b"hdrgm" in other.info.get("xmp", b"")
                return (other.size, other.mode) == (self.size, self.mode) and not is_gain_map
        return mp_type.startswith("Multi-Frame")

    def _read(self, offset: int, size: int = -1) -> bytes:
        self._file.seek(offset)
        return self._file.read(size)


def _repair_ending(data: bytes, component_count: int, is_progressive: bool) -> bytes | None:
    """Replace whatever follows the final scan. Return None if the file is truncated."""
    offset, missing_coefficients = len(SOI), 64 * component_count
    while True:
        offset = next(NEXT_MARKER.finditer(data, offset)).start()
        if missing_coefficients <= 0:
            break
        segment = data[offset : offset + 2 + int.from_bytes(data[offset + 2 : offset + 4])]
        if len(segment) < 4:
            return None
        offset += len(segment)
        if segment[1] == SOS and segment[-1] & 0xF == 0:  # a scan that holds the lowest bit of its coefficients
            missing_coefficients -= segment[4] * (segment[-2] - segment[-3] + 1)
    scans = data[:offset]
    if not is_progressive:
        return scans + READ_AHEAD
    # A progressive decoder needs EOI, at which it silently fills in missing blocks. Padding alters only those.
    plain, padded = (JpegFile(io.BytesIO(scans + padding + EOI)) for padding in (b"", bytes(range(255))))
    JpegImageFile.load(plain)
    JpegImageFile.load(padded)
    return scans + EOI if plain.tobytes() == padded.tobytes() else None
