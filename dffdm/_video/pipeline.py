"""Runs a tracker over a file or a camera."""

import itertools
from collections.abc import Generator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import av

from dffdm._utils.parallel import prefetch_items
from dffdm._utils.resume import ResumeState
from dffdm._video.camera import Camera
from dffdm._video.camera_drivers import is_camera_name
from dffdm._video.camera_modes import CameraRequest
from dffdm._video.display import DisplayFrame, iterate_display_frames
from dffdm._video.masking import MaskingWriter
from dffdm._video.reading import VideoFile
from dffdm._video.rendering import AnnotatingWriter
from dffdm.errors import ImageError
from dffdm.tracker import Tracker

PREFETCH_PIXELS = 2_000_000
MAX_PREFETCH_FRAMES = 20


def open_source(name: str, size: tuple[int, int] | None, rate: float | None) -> VideoFile | Camera:
    if "://" in name:
        raise ImageError(f"{name}: only local files and cameras are read; save the video first")
    path = Path(name)
    is_device = path.is_char_device() or (name.isdecimal() and not path.is_file())
    if is_device or (not path.exists() and is_camera_name(name)):
        return Camera(CameraRequest(name, size, rate))
    if size or rate:
        raise ValueError("--size and --rate are for a camera")
    return VideoFile(path)


def open_resume_state(
    source: VideoFile | Camera, settings: dict[str, Any], files: Sequence[Path] | None
) -> ResumeState | None:
    """None for a live source.

    Args:
        settings: all that determine the output's path and frames.
        files: the models and other inputs; None if one is in memory, which rules out resuming.
    """
    if source.path is None or source.is_live or files is None:
        return None
    command = sorted(settings.items()), av.__version__  # another encoder's packets might not match this one's header
    return ResumeState(command, [source.path, *files])


def track_frames(
    source: VideoFile | Camera,
    tracker: Tracker,
    writer: AnnotatingWriter | MaskingWriter | None,
    max_frames: int | None,
) -> Generator[dict[str, Any]]:
    """Yield a record for each frame, and then add the frame to `writer`."""
    frames = iterate_display_frames(itertools.islice(source, max_frames), source.stream)
    if not (source.is_live or writer):  # a writer muxes the audio as it is read, so it needs the same thread
        frames = prefetch_items(frames, _compute_prefetch_weight)
    is_camera = isinstance(source, Camera)  # its timestamps stop during a suspend, which must end the tracks
    with closing(frames):
        for index, displayed in enumerate(frames):
            time = displayed.frame.time or 0.0
            scene = tracker.update(displayed.pixels, None if is_camera else time)
            yield {"frame": index, "time": round(time, 6), **scene.to_dict()}
            if writer:
                writer.add_frame(displayed, scene)


def _compute_prefetch_weight(displayed: DisplayFrame) -> float:
    return max(displayed.frame.width * displayed.frame.height / PREFETCH_PIXELS, 1 / MAX_PREFETCH_FRAMES)
