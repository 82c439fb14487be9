"""Converts any accepted input to pixels. Pillow and PyAV are imported only for inputs that need them."""

import io
import os
import sys
from collections.abc import Callable
from typing import IO, TYPE_CHECKING, Any, TypeGuard

import numpy as np

from dffdm._image import buffers
from dffdm._image.arrays import CHANNELS, DecodedImage, as_array, as_rgb
from dffdm._image.arrays import check_size as check_size
from dffdm._image.yuv import ImageView, YuvImage
from dffdm._utils.arrays import Array
from dffdm.errors import ImageError

if TYPE_CHECKING:
    from av import VideoFrame
    from PIL.Image import Image

type Encoded = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes]
type ImageLike = Encoded | Image | Array | VideoFrame | DecodedImage | YuvImage
type ScaleFunction = Callable[[int, int], float]
COLORS = (*CHANNELS, *buffers.LAYOUTS)
BYTES_TYPES = bytes, bytearray, memoryview


def as_image_view(
    image: ImageLike, color: str = "rgb", detail: ScaleFunction | None = None
) -> tuple[ImageView, int, int]:
    """Upright pixels, without a copy where possible, and the full width and height.

    Args:
        color: the pixel format of an array. Other inputs state their own.
        detail: maps the width and height to the largest scale needed, so that a JPEG can be decoded smaller.
    """
    if color not in COLORS:
        raise ValueError(f"color must be one of {', '.join(COLORS)}, not {color!r}")
    if type(image) is np.ndarray:
        return _view_array(image, color, detail)
    if isinstance(image, YuvImage):
        return image, image.width, image.height
    if isinstance(image, DecodedImage):
        return image
    if _is_frame(image):
        from dffdm._image.video_frames import frame_to_view, get_frame_transform

        return as_image_view(frame_to_view(image, get_frame_transform(image)))
    if _is_array(image):
        return _view_array(as_array(image), color, detail)
    from dffdm._image import decoding

    try:
        return decoding.decode(image, detail)
    except ImageError as error:
        if color in CHANNELS or not isinstance(image, BYTES_TYPES):
            raise
        raise ImageError(f"{error}. If it is a raw camera frame, {buffers.FLAT_HINT}") from None


def load(image: ImageLike, color: str = "rgb", detail: ScaleFunction | None = None) -> DecodedImage:
    """The image as upright uint8 RGB `pixels`, with its `width` and `height`."""
    pixels, width, height = view = as_image_view(image, color, detail)
    return view if isinstance(view, DecodedImage) else DecodedImage(np.asarray(pixels), width, height)


def load_for_display(image: ImageLike, color: str = "rgb") -> DecodedImage:
    """Like `load`, but as a viewer shows it: in sRGB, and composited over white."""
    if color in COLORS and not is_decoded(image):
        from dffdm._image import decoding

        return decoding.decode_for_display(image)
    loaded = load(image, color)
    if color in CHANNELS and getattr(image, "shape", ())[2:] in ((2,), (4,)):
        alpha = as_rgb(as_array(image)[:, :, -1])[:, :, 0]
        if alpha.any() and alpha.min() < 255:  # all zeros is the padding of RGBX
            from PIL.Image import fromarray

            return load(fromarray(np.dstack([loaded.pixels, alpha])))
    return loaded


def size(image: ImageLike, color: str = "rgb") -> tuple[int, int]:
    """The width and height as displayed. For most files, only the header is read."""
    if _is_array(image) and not isinstance(image, YuvImage) and _is_motion_jpeg(array := as_array(image)):
        image = array.tobytes()
    if is_decoded(image):
        return as_image_view(image, color)[1:]
    from dffdm._image import decoding

    return decoding.read_size(image)


def copy_image(image: ImageLike) -> ImageLike:
    """A copy that stays valid when the caller overwrites or closes the original."""
    if isinstance(image, str | os.PathLike):
        return image
    if isinstance(image, BYTES_TYPES):
        return bytes(image)
    if isinstance(image, DecodedImage | YuvImage) or _is_frame(image):
        pixels, width, height = as_image_view(image)
        return pixels.copy() if isinstance(pixels, YuvImage) else DecodedImage(pixels.copy(), width, height)
    if _is_array(image):
        return as_array(image).copy()
    from dffdm._image import decoding

    return decoding.copy_source(image)


def is_single_image(value: Any) -> bool:
    """Whether `value` is one image rather than a batch."""
    if isinstance(value, (*BYTES_TYPES, str, os.PathLike, io.IOBase, DecodedImage)) or _is_frame(value):
        return True
    shape: tuple[int, ...] = getattr(value, "shape", ())
    return len(shape) == 2 or (len(shape) == 3 and shape[2] <= 4)


def is_decoded(image: ImageLike) -> bool:
    """Whether `image` is bare pixels, with no file metadata."""
    return isinstance(image, DecodedImage) or _is_array(image) or _is_frame(image)


def _view_array(array: Array, color: str, detail: ScaleFunction | None) -> tuple[ImageView, int, int]:
    if array.shape[2:] != (3,) or color not in CHANNELS:
        if _is_motion_jpeg(array):
            return as_image_view(array.tobytes(), detail=detail)
        if color not in CHANNELS:
            return as_image_view(buffers.from_buffer(array, color))
        buffers.reject_raw_frame(array)
    pixels = as_rgb(array, color)
    height, width, _ = pixels.shape
    return tuple.__new__(DecodedImage, (pixels, width, height))  # skips NamedTuple's slow constructor


def _is_motion_jpeg(array: Array) -> bool:
    return buffers.is_flat(array) and array.flat[:3].tobytes() == b"\xff\xd8\xff"


def _is_frame(image: Any) -> TypeGuard[VideoFrame]:
    return isinstance(image, getattr(sys.modules.get("av"), "VideoFrame", ()))


def _is_array(image: Any) -> bool:
    """True for tensors too. PIL images have only `__array_interface__`."""
    return hasattr(image, "__array__") and not isinstance(image, str | bytes | io.IOBase)
