"""The size, orientation, pixel format and field order that all frames of an output video share."""

from collections import defaultdict
from dataclasses import replace

import av
import numpy as np
from av.video.reformatter import Colorspace

from dffdm._image.filters import FilterGraph
from dffdm._image.video_frames import DisplayTransform, plane_to_array
from dffdm._utils.arrays import Array
from dffdm._video.display import DisplayFrame
from dffdm.errors import ImageError

RGB_COLORSPACE = 0  # which gray frames may state too
HDR_TRANSFERS = (16, 18)  # PQ and HLG


class OutputFormat:
    """It is that of the first frame. A frame with another aspect ratio is letterboxed.

    Args:
        is_webm: its encoder supports neither 10 bits nor interlacing.
    """

    def __init__(self, first: DisplayFrame, is_webm: bool) -> None:
        frame = first.frame
        self.transform = replace(first.transform, left=0, top=0)
        width, height = self.transform.width, self.transform.height
        self.upright_size = (height, width) if self.transform.orientation.transposed else (width, height)

        self.is_hdr = frame.color_trc in HDR_TRANSFERS and frame.format.components[0].bits > 8
        self.bit_depth = 10 if self.is_hdr and not is_webm else 8
        self.field_order = None
        self._deinterlace = frame.interlaced_frame and (is_webm or self.is_hdr or height % 2 == 1)
        if frame.interlaced_frame and not self._deinterlace:
            self.field_order = _get_field_order(frame)
        self._chroma_step = 1 if width % 2 or height % (4 if self.field_order else 2) else 2
        self.pixel_format = "yuv444p" if self._chroma_step == 1 else "yuv420p"
        if self.bit_depth == 10:
            self.pixel_format += "10le"
        is_rgb = frame.format.is_rgb or frame.format.has_palette or frame.colorspace == RGB_COLORSPACE
        self.colorspace = int(Colorspace.ITU709 if is_rgb else frame.colorspace)
        self._graphs: dict[str, FilterGraph] = defaultdict(FilterGraph)  # by source pixel format

    def convert_frame(self, frame: av.VideoFrame, source: DisplayTransform) -> av.VideoFrame:
        """The result has no side data, and may share memory with `frame`."""
        target = self.transform
        left, top, width, height = self._compute_viewport(source)
        if target.orientation.transposed:
            left, top, width, height = top, left, height, width
        filters = ["sidedata=delete", *source.crop_filters]  # the encoder would copy side data such as captions
        if self._deinterlace:
            filters += ["field"]
        if source.orientation != target.orientation:
            filters += [*source.orientation_filters, *reversed(target.orientation_filters)]
        filters += [
            f"setfield={self.field_order or 'prog'}",
            f"scale={width}:{height}:interl=-1",
            f"format={self.pixel_format}:color_spaces={self.colorspace}:color_ranges=tv",
        ]
        if (width, height) != (target.width, target.height):
            filters += [f"pad={target.width}:{target.height}:{left}:{top}"]
        return self._graphs[frame.format.name].apply(frame, *filters)

    def convert_boxes(self, boxes: Array, source: DisplayTransform) -> Array:
        """From the coordinates of a displayed frame to those of the upright output."""
        left, top, width, height = self._compute_viewport(source)
        scale = np.divide((width, height), source.size)
        return boxes * np.tile(scale, 2) + (left, top, left, top)

    def get_planes(self, converted: av.VideoFrame) -> list[Array]:
        """Writable upright views of a result of `convert_frame`."""
        converted.make_writable()  # the decoder may still use it as a reference frame
        if self.bit_depth == 8:
            planes = [plane_to_array(plane) for plane in converted.planes]
        else:
            planes = [plane_to_array(plane, 2).view("<u2") for plane in converted.planes]
        return [self.transform.orientation.apply(plane) for plane in planes]

    def _compute_viewport(self, source: DisplayTransform) -> list[int]:
        """Left, top, width and height in the upright output, aligned to its chroma samples."""
        ratios = np.divide(source.size, self.transform.size)
        full_size = np.array(self.upright_size) // self._chroma_step
        size = np.maximum(np.rint(full_size * ratios / ratios.max()), 1)
        size += (full_size - size) % 2  # equal bars make the viewport invariant under flips
        origin = (full_size - size) // 2
        return [int(value) * self._chroma_step for value in (*origin, *size)]


def _get_field_order(frame: av.VideoFrame) -> str:
    """PyAV does not expose the frame's flag, and many containers omit the field order."""
    try:
        FilterGraph().apply(frame, "select=eq(interlace_type,BOTTOMFIRST)")
    except ImageError:
        return "tff"
    return "bff"
