"""Decoded frames as a player displays them."""

import struct
from collections.abc import Generator, Iterable
from typing import NamedTuple

import av

from dffdm._image.video_frames import SQUARE, DisplayTransform, flatten_alpha, get_display_matrix, view_opaque_frame
from dffdm._image.yuv import ImageView


class DisplayFrame(NamedTuple):
    frame: av.VideoFrame  # as stored, but opaque
    transform: DisplayTransform
    pixels: ImageView  # as displayed


def iterate_display_frames(frames: Iterable[av.VideoFrame], stream: av.VideoStream) -> Generator[DisplayFrame]:
    decoder = stream.codec_context
    top, bottom, left, right = struct.unpack("<4I", decoder.coded_side_data.get("frame_cropping", bytes(16)))
    aspect_ratio = stream.sample_aspect_ratio  # the container's, which holds until the codec's changes
    matrix = codec_aspect_ratio = None
    for frame in map(flatten_alpha, frames):
        frame_matrix = get_display_matrix(frame)
        if frame_matrix or frame.key_frame:  # a codec's rotation holds until the next key frame
            matrix = frame_matrix
        if codec_aspect_ratio is None:
            codec_aspect_ratio = decoder.sample_aspect_ratio
        elif frame.key_frame and decoder.sample_aspect_ratio != codec_aspect_ratio:
            aspect_ratio = codec_aspect_ratio = decoder.sample_aspect_ratio
        crop = frame.width - left - right, frame.height - top - bottom, left, top
        if min(crop[:2]) < 1:
            crop = frame.width, frame.height, 0, 0
        transform = DisplayTransform(*crop, aspect_ratio or SQUARE, matrix)
        yield DisplayFrame(frame, transform, view_opaque_frame(frame, transform))
