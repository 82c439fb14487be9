"""`dffdm track`."""

import json
import re
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import click

from dffdm._avatar.sender import AvatarSender
from dffdm._cli.options import NumberRange, blur_options, convert_usage_errors, is_option_given, overwrite_option
from dffdm._cli.send_option import send_option
from dffdm._cli.tracker_options import tracker_options
from dffdm._utils import extras
from dffdm.errors import ImageError
from dffdm.tracker import Tracker

MAX_FRAME_RATE = 1000


def _parse_size(_context: click.Context, _option: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"([1-9]\d{0,4})[xX]([1-9]\d{0,4})", text)):
        raise click.BadParameter("give a width and a height, such as 1280x720")
    return int(match[1]), int(match[2])


@click.command()
@click.argument("source", metavar="VIDEO|CAMERA")
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also write the video with boxes and ids on it: .mp4, .mov, .mkv or .webm.",
)
@overwrite_option
@click.option("--blur", is_flag=True, help="In that video, mask every face instead.")
@click.option(
    "--keep-id",
    "keep_ids",
    type=click.IntRange(1),
    metavar="N",
    multiple=True,
    help="The id of a track that stays visible, as printed with the same options. May be repeated.",
)
@blur_options
@click.option("--frames", type=click.IntRange(1), help="Stop after this many frames.")
@click.option(
    "--size",
    metavar="WIDTHxHEIGHT",
    callback=_parse_size,
    show_default="1280x720",
    help="The camera's resolution, or the nearest that it supports.",
)
@click.option(
    "--rate",
    type=NumberRange(0, MAX_FRAME_RATE, min_open=True),
    show_default="30",
    help="The camera's frame rate, or the nearest that it supports.",
)
@click.option("--json", is_flag=True, expose_value=False, hidden=True)  # as in `detect`; here it is the only format
@send_option
@tracker_options
def track(
    source: str,
    output: Path | None,
    overwrite: bool,
    blur_settings: dict[str, Any],
    frames: int | None,
    size: tuple[int, int] | None,
    rate: float | None,
    sender: AvatarSender | None,
    create_tracker: Callable[..., Tracker],
    hiding: dict[str, Any] | None = None,
) -> None:
    """Track the faces in a video file or from a camera, and print one line of JSON for each frame.

    CAMERA is an index from 0, a device such as /dev/video2, or on Windows and macOS a name. Ctrl-C ends its recording.
    For people far from the camera, give --min-face 0.03.
    """
    extras.import_optional("av", "video")
    from dffdm._anonymization.inputs import list_input_files
    from dffdm._batch.checkpoint import list_model_files
    from dffdm._batch.outputs import check_markers
    from dffdm._video.camera import Camera
    from dffdm._video.masking import MaskingOptions, MaskingWriter
    from dffdm._video.pipeline import open_resume_state, open_source, track_frames
    from dffdm._video.rendering import AnnotatingWriter
    from dffdm._video.writing import INTERRUPTS

    if hiding and not output:
        raise click.UsageError("--blur needs --output, for the video in which the faces are masked")
    writer: AnnotatingWriter | MaskingWriter | None = None
    record = None
    try:
        with ExitStack() as stack:
            with convert_usage_errors():
                video = stack.enter_context(closing(open_source(source, size, rate)))
                if output:
                    options = click.get_current_context().params
                    key = options | {"threads": None, "overwrite": None, "has_min_face": is_option_given("min_face")}
                    state = open_resume_state(video, key, list_input_files(blur_settings, list_model_files(options)))
                    if hiding:
                        writer = MaskingWriter(output, video, state, MaskingOptions(**hiding), overwrite=overwrite)
                    else:
                        check_markers({"draw": output})
                        writer = AnnotatingWriter(output, video, state, overwrite=overwrite)
                    stack.enter_context(writer)
            if isinstance(video, Camera) and video.warning:
                click.echo(video.warning, err=True)
            if writer and writer.checkpoint.frame_count:
                click.echo(f"Resuming after the first {writer.checkpoint.frame_count} frames of {output}", err=True)
            for record in stack.enter_context(closing(track_frames(video, create_tracker(), writer, frames))):
                if sender:
                    sender.send_frame(record, video.is_live)
                print(json.dumps(record) + "\n", end="", flush=video.is_live)  # one write, which Ctrl-C cannot split
    except INTERRUPTS:
        if not (record and video.is_live):  # an interrupt is the normal end of a recording
            if record and writer and writer.saved_path:
                advice = " The same command resumes." if writer.is_resumable else ""
                click.echo(
                    f"Interrupted; {writer.saved_path} holds the video to {record['time']:.2f} s.{advice}", err=True
                )
            raise
    finally:
        if writer and writer.saved_path:
            for warning in sorted(writer.warnings):
                click.echo(warning, err=True)
    sys.stdout.flush()
    if isinstance(writer, MaskingWriter) and writer.mask_count:
        click.echo(writer.format_summary(), err=True)
    if video.error:
        raise ImageError(video.error)
