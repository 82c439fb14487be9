"""Wraps raw camera buffers as YUV planes."""

from typing import Any

import numpy as np

from dffdm._image.arrays import UINT8, as_array, check_size, make_array_error
from dffdm._image.yuv import Matrix, YuvImage, get_matrix
from dffdm._utils.arrays import Array

PACKED = {"yuyv": (0, 1, 3), "uyvy": (1, 0, 2)}  # the byte offsets of Y, U and V
LAYOUTS = ("nv12", "nv21", "i420", *PACKED)
COLOR_HINT = (
    'give color="nv12", "nv21" or "i420" with the shape (height * 3 / 2, width), '
    'or color="yuyv" or "uyvy" with (height, width, 2)'
)
FLAT_HINT = f"reshape it and {COLOR_HINT}; dffdm.pictures.from_buffer takes padded rows too"
MIN_FRAME_BYTES = 80 * 60 * 3 // 2
MAX_ROW_PADDING = 512  # bytes; more means that `size` is wrong


def from_buffer(
    buffer: Any, color: str, size: tuple[int, int] | None = None, *, matrix: str = "bt601", full_range: bool = False
) -> YuvImage:
    """Wrap a camera buffer, without a copy, as an image that every call accepts.

    Args:
        buffer: an array in the shape that `color` requires, or flat bytes.
        color: "nv12", "nv21", "i420", "yuyv" or "uyvy".
        size: the width and height, for flat bytes or padded rows.
        matrix: "bt601", "bt709" or "bt2020".
        full_range: black is 0 and white is 255, not 16 and 235.
    """
    if color not in LAYOUTS:
        raise ValueError(f"color must be one of {', '.join(LAYOUTS)}, not {color!r}")
    array = np.frombuffer(buffer, np.uint8) if isinstance(buffer, bytes) else as_array(buffer)
    if size:
        check_size(*size)
    image = split(_reshape_to_rows(array, color, size), color, get_matrix(matrix, full_range))
    if not size:
        return image
    width, height = size
    if not (0 < width <= image.width and 0 < height <= image.height) or (color in PACKED and width % 2):
        raise make_array_error(array, f"it cannot hold {width}x{height} pixels of {color}")
    return image.crop(0, 0, width, height)


def split(rows: Array, color: str, matrix: Matrix) -> YuvImage:
    """Split rows of bytes into planes."""
    height, width = rows.shape
    if color in PACKED:
        y, u, v = PACKED[color]
        return YuvImage(rows[:, y::2], rows[:, u::4], rows[:, v::4], matrix, width // 2, height)
    height = height // 3 * 2
    if color == "i420":
        first, second = rows[height:].reshape(2, height // 2, width // 2)
    else:
        first, second = rows[height:, ::2], rows[height:, 1::2]
    if color == "nv21":
        first, second = second, first
    return YuvImage(rows[:height], first, second, matrix, width, height)


def is_flat(array: Array) -> bool:
    """Whether `array` is a single row or column of bytes."""
    return array.size in array.shape and array.dtype == UINT8


def reject_raw_frame(array: Array) -> None:
    """Raise for the shapes that OpenCV returns with CAP_PROP_CONVERT_RGB off."""
    if is_flat(array) and array.size >= MIN_FRAME_BYTES:
        raise make_array_error(array, f"if it holds an encoded file use array.tobytes(), and otherwise {FLAT_HINT}")
    if array.shape[2:] == (2,) and array.dtype == UINT8:
        raise make_array_error(array, 'give color="yuyv" or "uyvy", or for gray and alpha PIL.Image.fromarray(array)')


def _reshape_to_rows(array: Array, color: str, size: tuple[int, int] | None) -> Array:
    """Rows of bytes, including their padding."""
    is_packed = color in PACKED
    pixel_bytes = 2 if is_packed else 1
    rows = array
    if is_flat(array) and array.size:
        if not size:
            raise make_array_error(array, f"its width is unknown, so {FLAT_HINT}")
        width, height = size
        row_count = height if is_packed else height * 3 // 2
        stride, remainder = divmod(array.size, row_count)
        if row_count < 1 or remainder or stride - width * pixel_bytes >= MAX_ROW_PADDING:
            raise make_array_error(array, f"it is not the {row_count} rows of {width}x{height} {color}")
        rows = array.reshape(row_count, stride)
    elif array.shape[2:] == (pixel_bytes,):
        rows = array.reshape(len(array), array.shape[1] * pixel_bytes)
    if rows.ndim != 2 or rows.dtype != UINT8 or rows.shape[1] % (2 * pixel_bytes) or (not is_packed and len(rows) % 3):
        raise make_array_error(array, f"it is not {color}, so {COLOR_HINT}, in uint8 and with an even width")
    check_size(rows.shape[1] // pixel_bytes, len(rows) if is_packed else len(rows) // 3 * 2)
    return rows if rows.strides[1] == 1 else np.ascontiguousarray(rows)
