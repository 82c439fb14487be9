"""PyAV's frames as a player displays them. Common formats are read in place, and FFmpeg converts the others."""

import struct
import threading
from dataclasses import dataclass
from fractions import Fraction

import av
import numpy as np

from dffdm._image import buffers
from dffdm._image.arrays import check_size
from dffdm._image.filters import FilterGraph
from dffdm._image.yuv import ImageView, Matrix, Orientation, YuvImage, get_matrix
from dffdm._utils.arrays import Array, ImageArray
from dffdm.errors import ImageError

SQUARE = Fraction(1)
# By FFmpeg's AVColorSpace. Unspecified (2) is BT.601, as in PyAV's own conversions and OpenCV's.
MATRICES = {1: "bt709", 2: "bt601", 5: "bt601", 6: "bt601", 9: "bt2020"}
FULL_RANGE = 2  # AVCOL_RANGE_JPEG
PLANAR = {f"yuv{kind}{sampling}p" for kind in ("", "j", "a") for sampling in (420, 422, 440, 444)}
SEMI_PLANAR = {"nv12": 0, "nv16": 0, "nv24": 0, "nv21": 1, "nv42": 1}  # the offset of U
PACKED = {"yuyv422": "yuyv", "uyvy422": "uyvy"}
RGB = dict.fromkeys(("rgb24", "rgba", "rgb0"), np.s_[:3]) | dict.fromkeys(("bgr24", "bgra", "bgr0"), np.s_[2::-1])


@dataclass(frozen=True)
class DisplayTransform:
    """The crop, sample aspect ratio and orientation with which a stored frame is displayed."""

    width: int
    height: int
    left: int = 0
    top: int = 0
    sample_aspect_ratio: Fraction | av.AVRational = SQUARE
    matrix: tuple[int, ...] | None = None

    @property
    def crop_filters(self) -> list[str]:
        """At an odd offset, FFmpeg's crop corrupts subsampled chroma of more than one byte."""
        crop = f"crop={self.width}:{self.height}:{self.left}:{self.top}:exact=1"
        return ["format=yuv444p|rgb24", crop] if self.left % 2 else [crop]

    @property
    def orientation(self) -> Orientation:
        if self.matrix is None:
            return Orientation()
        x_from_x, y_from_x, _, x_from_y, y_from_y = self.matrix[:5]
        return Orientation(abs(y_from_x) > abs(x_from_x), y_from_x + y_from_y < 0, x_from_x + x_from_y < 0)

    @property
    def orientation_filters(self) -> list[str]:
        """They make the frame upright. In reverse order, they are the inverse."""
        return [
            name for name, is_needed in zip(("transpose", "vflip", "hflip"), self.orientation, strict=True) if is_needed
        ]

    @property
    def scaled_size(self) -> tuple[int, int]:
        """The width and height in square pixels, before rotation."""
        return round(self.width * float(self.sample_aspect_ratio)), self.height

    @property
    def size(self) -> tuple[int, int]:
        """The width and height as displayed."""
        return self.scaled_size[::-1] if self.orientation.transposed else self.scaled_size


class _ThreadLocalGraphs(threading.local):
    def __init__(self) -> None:
        self.to_rgb, self.to_8_bit, self.to_alpha, self.to_opaque = (FilterGraph() for _ in range(4))


_graphs = _ThreadLocalGraphs()


def get_display_matrix(frame: av.VideoFrame) -> tuple[int, ...] | None:
    side_data = frame.side_data.get("DISPLAYMATRIX")
    return None if side_data is None else struct.unpack("9i", bytes(side_data))


def get_frame_transform(frame: av.VideoFrame) -> DisplayTransform:
    """A frame carries its orientation. Only its stream has the crop and the sample aspect ratio."""
    return DisplayTransform(frame.width, frame.height, matrix=get_display_matrix(frame))


def flatten_alpha(frame: av.VideoFrame) -> av.VideoFrame:
    """Composite the frame over white, as image files are. An opaque frame is returned as it is."""
    components = frame.format.components
    if not (frame.format.has_palette or any(component.is_alpha for component in components)):
        return frame
    check_size(frame.width, frame.height)
    alpha = _graphs.to_alpha.apply(frame, "alphaextract", "format=gray")
    if plane_to_array(alpha.planes[0]).min() == 255:
        return frame
    # From gbrap16 to gbrp16, FFmpeg omits half of the last row.
    rgba, rgb = ("gbrap16le", "gbrp12le") if components[0].bits > 8 else ("gbrap", "gbrp")
    # Premultiplying the negative composites it over black.
    filters = "setparams=alpha_mode=straight", f"format={rgba}", "negate", "premultiply=inplace=1", "negate"
    opaque = _graphs.to_opaque.apply(frame, *filters, f"format={rgb}")
    if frame.time_base:
        opaque.time_base = frame.time_base
    return opaque


def frame_to_view(frame: av.VideoFrame, transform: DisplayTransform) -> ImageView:
    return view_opaque_frame(flatten_alpha(frame), transform)


def view_opaque_frame(frame: av.VideoFrame, transform: DisplayTransform) -> ImageView:
    width, height = transform.size
    check_size(width, height)
    pixel_format, is_uncropped = frame.format, (transform.width, transform.height) == (frame.width, frame.height)
    name = pixel_format.name
    if name in RGB and is_uncropped and transform.sample_aspect_ratio == SQUARE:
        rows = plane_to_array(frame.planes[0], pixel_format.padded_bits_per_pixel // 8)
        return transform.orientation.apply(rows.reshape(frame.height, frame.width, -1)[..., RGB[name]])
    if not (name in PLANAR or name in SEMI_PLANAR or (name in PACKED and is_uncropped and not frame.width % 2)):
        if not pixel_format.components:
            raise ImageError(f"the frame is in device memory ({name}); let the decoder download it")
        if not name.startswith(("yuv", "p0", "p2", "p4")) or frame.colorspace not in MATRICES:
            return frame_to_rgb(frame, transform)
        sampling = "yuv420p" if pixel_format.chroma_height(2) == 1 else "yuv422p"
        frame = _graphs.to_8_bit.apply(frame, f"format={sampling}")
        name = sampling
    if frame.colorspace not in MATRICES:
        return frame_to_rgb(frame, transform)
    is_full_range = frame.color_range == FULL_RANGE or name.startswith("yuvj")
    planes = _view_planes(frame, name, get_matrix(MATRICES[frame.colorspace], is_full_range))
    if not is_uncropped:
        planes = planes.crop(transform.left, transform.top, transform.width, transform.height)
    return YuvImage(*planes[:4], width, height, transform.orientation)


def frame_to_rgb(frame: av.VideoFrame, transform: DisplayTransform) -> ImageArray:
    """The whole frame, converted by FFmpeg."""
    width, height = transform.scaled_size
    converted = _graphs.to_rgb.apply(frame, *transform.crop_filters, f"scale={width}:{height}", "format=rgb24")
    return transform.orientation.apply(np.asarray(converted.to_ndarray(), np.uint8))


def plane_to_array(plane: av.video.plane.VideoPlane, bytes_per_pixel: int = 1) -> Array:
    """A view of its bytes, without the padding."""
    rows = np.frombuffer(plane, np.uint8).reshape(plane.height, -1)
    return rows[:: -1 if plane.line_size < 0 else 1, : plane.width * bytes_per_pixel]


def _view_planes(frame: av.VideoFrame, name: str, matrix: Matrix) -> YuvImage:
    planes = frame.planes
    if name in PACKED:
        return buffers.split(plane_to_array(planes[0], 2), PACKED[name], matrix)
    if name in PLANAR:
        u, v = plane_to_array(planes[1]), plane_to_array(planes[2])
    else:
        chroma, u_offset = plane_to_array(planes[1], 2), SEMI_PLANAR[name]
        u, v = chroma[:, u_offset::2], chroma[:, 1 - u_offset :: 2]
    return YuvImage(plane_to_array(planes[0]), u, v, matrix, frame.width, frame.height)
