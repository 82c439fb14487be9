"""Writes and reads small videos."""

from fractions import Fraction

import av
import numpy as np


def write_clip(
    path,
    pixels,
    timestamps=range(0, 400, 40),
    rotation=None,
    sample_aspect_ratio=1,
    audio=None,
    codec="libx264",
    **x264,
):
    """`pixels` is one image, or a list with one for each timestamp."""
    images = pixels if isinstance(pixels, list) else [pixels] * max(len(timestamps), 1)
    with av.open(path, "w", container_options={"movflags": "faststart"} if path.suffix == ".mp4" else {}) as file:
        stream = file.add_stream(codec, 25, {"preset": "ultrafast", **x264} if codec == "libx264" else {})
        encoder = stream.codec_context
        encoder.height, encoder.width = images[0].shape[:2]
        encoder.pix_fmt = "yuv444p" if encoder.width % 2 else "yuv420p"
        encoder.time_base = Fraction(1, 25 if path.suffix == ".avi" else 1000)
        encoder.gop_size = 3
        encoder.sample_aspect_ratio = Fraction(sample_aspect_ratio)
        if rotation:
            stream.set_display_rotation(*rotation)
        if audio:
            audio_stream = file.add_stream(audio, 8000, layout="mono")
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000), np.float32), "fltp", "mono")
            silence.sample_rate, silence.pts = 8000, 0
            file.mux(audio_stream.encode(silence) + audio_stream.encode(None))
        for timestamp, image in zip(timestamps, images, strict=False):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image))
            frame.pts, frame.time_base = timestamp, Fraction(1, 1000)
            file.mux(stream.encode(frame))
        file.mux(stream.encode(None))
    return path


def read_frames(path):
    with av.open(path) as file:
        return list(file.decode(video=0))


def to_gray(frame):
    return frame.to_ndarray(format="rgb24").mean(2)
