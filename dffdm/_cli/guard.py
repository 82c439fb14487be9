"""`dffdm guard`."""

import json
import math
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import closing
from typing import TYPE_CHECKING, Any

import click

from dffdm._cli.options import NumberRange, convert_usage_errors, is_option_given, min_face_option, open_detector
from dffdm._guard import DEFAULT_GRACE_TIMES, Guard, GuardEvent
from dffdm._utils import extras
from dffdm.errors import DeviceError, ImageError
from dffdm.recognizer import FaceVerifier, Recognizer

if TYPE_CHECKING:
    from dffdm._video.camera import Camera
    from dffdm._video.reading import VideoFile

WATCHDOG_INTERVAL = 0.25  # seconds
STDERR_FILENO = 2


class _EventReporter:
    """Prints events, and runs the lock command on each alert."""

    def __init__(self, lock_command: str | None) -> None:
        self._lock_command = lock_command
        self._runner: threading.Thread | None = None

    def report_events(self, events: list[GuardEvent]) -> None:
        for event in events:
            # Some screen lockers return only when the screen is unlocked.
            if event.is_alert and self._lock_command and not (self._runner and self._runner.is_alive()):
                self._runner = threading.Thread(target=self._run_command, args=[self._lock_command], daemon=False)
                self._runner.start()
            click.echo(json.dumps({"time": round(event.time, 2), "event": event.state, "lock": event.is_alert}))

    def close(self) -> None:
        if self._runner:
            self._runner.join()

    @staticmethod
    def _run_command(command: str) -> None:
        """Nothing is added to the user's `command`. Its output is kept out of the JSON lines."""
        if status := subprocess.call(command, shell=True, stdin=subprocess.DEVNULL, stdout=STDERR_FILENO):
            click.echo(f"Warning: --lock exited with status {status}, so the screen may not be locked", err=True)


def _grace_option(name: str, condition: str) -> Callable[[Any], Any]:
    default = DEFAULT_GRACE_TIMES[name]
    return click.option(
        f"--{name.replace('_', '-')}-after",
        name,
        type=NumberRange(0),
        metavar="SECONDS",
        show_default=f"{default:g}" if default < math.inf else "never",
        help=f"The grace time {condition}.",
    )


@click.command()
@click.argument("source", metavar="[CAMERA|VIDEO]", default="0")
@click.option("--owner", "photos", metavar="PHOTO", multiple=True, help="A photo of the owner alone. May be repeated.")
@click.option("--lock", "lock_command", metavar="COMMAND", help="A shell command to run on each alert.")
@click.option(
    "--recognizer",
    "model",
    metavar="MODEL",
    default="sface",
    help="With --owner: sface, which is downloaded once, or an ONNX file.",
)
@click.option(
    "--similarity",
    type=NumberRange(0, 1, min_open=True),
    show_default="the recognizer's threshold",
    help="The minimum cosine similarity to a photo of the owner.",
)
@_grace_option("left", "without a face, or without a frame")
@_grace_option("stranger", "for another person's face without the owner's")
@_grace_option("unverified", "for a face that is not recognized as either")
@_grace_option("onlooker", "for a second face")
@_grace_option("looking_away", "for a turned head or closed eyes")
@min_face_option()
def guard(
    source: str,
    photos: tuple[str, ...],
    lock_command: str | None,
    model: str,
    similarity: float | None,
    min_face: float | None,
    **grace_times: float | None,
) -> None:
    """Watch a camera, by default the first, and print a line of JSON whenever the user's state changes.

    The alerts are left, stranger, unverified, onlooker and looking_away. Without --owner, any face counts as the
    user's. It never unlocks, and there is no liveness detection: a photo of the owner prevents locking.
    """
    extras.import_optional("av", "video")
    from dffdm._video.pipeline import open_source

    if not photos and any(map(is_option_given, ["model", "similarity", "stranger", "unverified"])):
        raise click.UsageError("--recognizer, --similarity, --stranger-after and --unverified-after require --owner")
    if lock_command is not None and not lock_command.strip():  # as from an unset shell variable
        raise click.UsageError("--lock is empty, so it would never lock the screen; give a shell command")
    verifier = FaceVerifier(Recognizer(model, threshold=similarity), photos) if photos else None
    detector = open_detector({"details": True, "device": "cpu", "threads": 1, "min_face": min_face})
    monitor = Guard(detector, verifier, {name: value for name, value in grace_times.items() if value is not None})
    with convert_usage_errors():
        video = open_source(source, None, None)
    with closing(_EventReporter(lock_command)) as reporter, closing(video):
        (_watch_live_source if video.is_live else _watch_file)(video, monitor, reporter)


def _watch_file(video: VideoFile | Camera, monitor: Guard, reporter: _EventReporter) -> None:
    from dffdm._video.display import iterate_display_frames

    for displayed in iterate_display_frames(video, video.stream):
        reporter.report_events(monitor.update(displayed.pixels, displayed.frame.time or 0.0))
    if video.error:
        raise ImageError(video.error)


def _watch_live_source(video: VideoFile | Camera, monitor: Guard, reporter: _EventReporter) -> None:
    """However the stream ends, the user counts as having left."""
    from dffdm._video.display import iterate_display_frames

    start_time = time.time()  # unlike a monotonic clock and a camera's timestamps, it runs during a suspend
    stopped = threading.Event()

    def run_watchdog() -> None:
        while not stopped.wait(WATCHDOG_INTERVAL):
            reporter.report_events(monitor.check_timeout(time.time() - start_time))

    watchdog = threading.Thread(target=run_watchdog, name="dffdm watchdog", daemon=True)
    watchdog.start()
    try:
        for displayed in iterate_display_frames(video, video.stream):
            reporter.report_events(monitor.update(displayed.pixels, time.time() - start_time, is_camera=True))
    finally:
        stopped.set()
        watchdog.join()
        reporter.report_events(monitor.end_stream(time.time() - start_time))
    raise DeviceError("the camera stopped sending frames")
