"""Converts arrays and tensors to uint8 RGB."""

from typing import Any, NamedTuple

import numpy as np

from dffdm._utils.arrays import Array, ImageArray
from dffdm.errors import ImageError

MAX_PIXELS = 300_000_000
FLOAT_TOLERANCE = 0.01  # filters overshoot 0-1 slightly
CHUNK_SIZE = 1 << 16  # floats are converted in chunks that fit the cache
BIT_DEPTHS = (8, 10, 12, 16)  # of data stored as uint16
UINT8 = np.dtype(np.uint8)
CHANNELS = {"rgb": np.s_[:, :, :3], "bgr": np.s_[:, :, 2::-1]}


class DecodedImage(NamedTuple):
    """`width` and `height` are the full size as displayed; `pixels` may be downscaled."""

    pixels: ImageArray
    width: int
    height: int


def as_rgb(array: Array, color: str = "rgb") -> ImageArray:
    """(H, W, 3) uint8, which is a view if `array` is uint8. Alpha is dropped."""
    shape = array.shape
    if len(shape) != 3 or shape[2] not in (3, 4) or array.dtype is not UINT8:
        array = _convert(array)
    if not 0 < shape[0] * shape[1] <= MAX_PIXELS:
        check_size(shape[1], shape[0])
    return array if color == "rgb" and array.shape[2] == 3 else array[CHANNELS[color]]


def as_array(tensor: Any) -> Array:
    try:
        return np.asarray(tensor)
    except (TypeError, RuntimeError) as error:  # on a GPU, with gradients, or of a dtype that NumPy lacks
        raise ImageError(f"received a {type(tensor).__name__} that NumPy cannot read ({error})") from None


def check_size(width: int, height: int) -> None:
    if width * height == 0:
        raise ImageError(f"the image is {width}x{height}, so it has no pixels")
    if width * height > MAX_PIXELS:
        raise ImageError(f"the image is {width}x{height}, over the limit of {MAX_PIXELS // 10**6} megapixels")


def make_array_error(array: Array, hint: str) -> ImageError:
    return ImageError(f"received an array of shape {array.shape} and type {array.dtype}; {hint}")


def _convert(array: Array) -> ImageArray:
    pixels = array[:, :, None] if array.ndim == 2 else array
    if pixels.ndim != 3 or not 1 <= pixels.shape[2] <= 4:
        raise make_array_error(array, _get_shape_hint(array))
    height, width, channels = pixels.shape
    check_size(width, height)
    pixels = pixels[:, :, : 3 if channels >= 3 else 1]
    if pixels.dtype.kind == "f":
        try:
            pixels = _quantize(pixels)
        except ValueError:
            raise make_array_error(array, _get_range_hint(pixels)) from None
    elif pixels.dtype.kind == "u" and pixels.itemsize == 2:
        # The high byte of 10-bit data is black. Detectors standardize contrast, so underestimating is harmless.
        used_bits = int(pixels.max()).bit_length()
        shift = next(depth for depth in BIT_DEPTHS if depth >= used_bits) - 8
        pixels = np.right_shift(pixels, shift, out=np.empty(pixels.shape, np.uint8), casting="unsafe")
    elif pixels.dtype != UINT8:
        raise make_array_error(array, "give uint8, uint16 or floats in 0-1, as with array.astype(numpy.uint8)")
    return pixels if channels >= 3 else np.broadcast_to(pixels, (height, width, 3))


def _quantize(floats: Array) -> ImageArray:
    if 0 < abs(floats.strides[0]) < abs(floats.strides[1]):  # keep each chunk contiguous
        return _quantize(floats.swapaxes(0, 1)).swapaxes(0, 1)
    pixels, row_count = np.empty_like(floats, np.uint8), max(CHUNK_SIZE // floats[0].size, 1)
    for top in range(0, len(floats), row_count):
        chunk = floats[top : top + row_count]
        low, high = chunk.min(), chunk.max()
        if not (low >= -FLOAT_TOLERANCE and high <= 1 + FLOAT_TOLERANCE):
            raise ValueError
        scaled = np.multiply(chunk, 255, dtype=np.float32)
        scaled += 0.5
        pixels[top : top + row_count] = scaled if low >= 0 and high <= 1 else scaled.clip(0, 255, out=scaled)
    return pixels


def _get_shape_hint(array: Array) -> str:
    if array.ndim == 3 and array.shape[0] in (1, 3, 4):
        return "channels must come last, so use array.transpose(1, 2, 0)"
    if array.ndim == 4:
        return "give one image, or give the batch to detect_many"
    if array.ndim == 1 and array.dtype == np.uint8:
        return "if it holds an encoded file, use array.tobytes()"
    return "an image is (height, width) or (height, width, channels), with 1 to 4 channels"


def _get_range_hint(floats: Array) -> str:
    low, high = floats.min(), floats.max()
    if not np.isfinite([low, high]).all():
        return "replace NaN and infinity, as with numpy.nan_to_num(array, posinf=1)"
    remedy = "divide by 255" if low >= 0 and high <= 255 else "scale or clip them"
    return f"its values run from {low:.4g} to {high:.4g}, but floats must be in 0-1, so {remedy}"
