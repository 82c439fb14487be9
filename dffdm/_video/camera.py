"""Captures the latest frame from a camera."""

import inspect
import platform
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator

import av

from dffdm._video.camera_drivers import get_mode, open_device
from dffdm._video.camera_modes import CameraRequest
from dffdm._video.timestamps import TimestampRepair
from dffdm.errors import DeviceError

POLL_SECONDS = 0.002
ARM_PREFIXES = "arm", "aarch"
PI_ADVICE = "; a Raspberry Pi's camera module needs Picamera2, as docs/cameras.md shows"


def iterate_latest[T](source: Iterable[T]) -> Generator[T]:
    """Read `source` on a thread, and yield its latest item. A slow consumer skips the others."""
    latest: deque[T] = deque(maxlen=1)
    errors: list[Exception] = []
    changed, stopped = threading.Event(), threading.Event()

    def read_source() -> None:
        try:
            for item in source:
                if stopped.is_set():
                    break
                latest.append(item)
                changed.set()
        except Exception as error:
            errors.append(error)
        finally:
            stopped.set()
            changed.set()

    reader = threading.Thread(target=read_source, name="dffdm camera", daemon=True)
    reader.start()
    try:
        while not stopped.is_set() or latest:
            changed.wait(0.2)  # on Windows, Ctrl-C does not end a wait
            changed.clear()
            if latest:
                yield latest.pop()
    finally:
        stopped.set()
        reader.join(1)  # a camera that has hung must not keep the program from ending
    if errors:
        raise errors[0]


class Camera:
    """Iterate once for frames whose timestamps start at 0. `warning` is set if the mode is not the requested one."""

    error: str | None = None
    path = None
    is_live = True
    audio_streams = ()
    on_audio: Callable[[av.Packet], None]

    def __init__(self, request: CameraRequest) -> None:
        self._name = name = request.name
        try:
            self.container = open_device(request)
        except av.FFmpegError as error:
            advice = PI_ADVICE if sys.platform == "linux" and platform.machine().startswith(ARM_PREFIXES) else ""
            raise DeviceError(f"camera {name} cannot be opened: {error.strerror}{advice}") from None
        self.stream, mode = self.container.streams.video[0], get_mode(self.container)
        self.warning = None if request.is_met_by(mode) else f"camera {name}'s nearest mode is {mode}"
        self._is_closed, self._decoded_frames = False, self._decode_frames()
        self._frames = iterate_latest(self._decoded_frames)

    def __iter__(self) -> Iterator[av.VideoFrame]:
        return self._frames

    def _decode_frames(self) -> Generator[av.VideoFrame]:
        timestamps = TimestampRepair(self.container, self.stream, is_camera=True)
        try:
            for packet in self._read_packets():
                try:
                    frames = self.stream.decode(packet)
                except av.InvalidDataError:  # USB cameras occasionally send a corrupt frame
                    continue
                for frame in frames:
                    timestamps.repair_frame(frame)
                    yield frame
        except av.FFmpegError as error:
            self.error = f"camera {self._name} stopped: {error.strerror}; the frames until then were kept"

    def _read_packets(self) -> Iterator[av.Packet]:
        while not self._is_closed:
            try:
                yield from self.container.demux(self.stream)
                return
            except av.BlockingIOError:  # AVFoundation does not wait for its next frame
                time.sleep(POLL_SECONDS)

    def close(self) -> None:
        """Call it on the thread that opened the camera, as DirectShow needs. One that has hung is left open."""
        self._is_closed = True
        self._frames.close()
        if inspect.getgeneratorstate(self._decoded_frames) != inspect.GEN_RUNNING:
            self._decoded_frames.close()
            self.container.close()
