"""The options of the commands that run a tracker."""

import functools
from typing import Any

import click

from dffdm._cli.options import Command, detector_options, is_option_given, open_detector, open_hider
from dffdm._utils.parallel import get_cpu_count
from dffdm.tracker import DEFAULT_MAX_AGE, POLICIES, Tracker

VIDEO_SETTINGS = ("keep_ids", "boxes", "save_boxes")  # the blur settings that are not for `Hider`
OPTIONS = [
    click.option("--fallback", metavar="MODEL", help="A second model, which runs while a track is lost."),
    click.option("--policy", type=click.Choice(POLICIES), default=POLICIES[0], help="Which face is the target."),
    click.option(
        "--memory",
        type=click.FloatRange(0),
        default=DEFAULT_MAX_AGE,
        help="Seconds after which a lost track is deleted (max_age).",
    ),
    click.option(
        "--idle-rate",
        type=click.FloatRange(0, min_open=True),
        show_default="every frame",
        help="Detections a second while there is no motion.",
    ),
]


def tracker_options(command: Command) -> Command:
    """Add them and the detector's. The command gets `create_tracker`, which takes `Tracker`'s keywords as changes.

    A command with a flag `--blur` gets `hiding` instead, if the flag is set: the fields of `MaskingOptions`.
    """

    @functools.wraps(command)
    def gather(*args: Any, settings: dict[str, Any], fallback: str | None, **rest: Any) -> Any:
        detector = open_detector(settings, fallback=fallback)
        create_tracker = functools.partial(
            Tracker, detector, **{name: rest.pop(name) for name in ("policy", "memory", "idle_rate")}
        )
        try:
            create_tracker()
        except ValueError as error:
            raise click.UsageError(str(error)) from error
        if rest.pop("blur", False):  # `threads` is how many frames are searched at once, each on one thread
            threads = settings["threads"] if is_option_given("threads") else get_cpu_count()
            blur_settings = dict(rest["blur_settings"])
            hiding = {name: blur_settings.pop(name) for name in VIDEO_SETTINGS if name in blur_settings}
            hider = open_hider(settings | blur_settings | {"threads": 1})
            rest["hiding"] = hiding | {"hider": hider, "threads": threads}
        return command(*args, create_tracker=create_tracker, **rest)

    return detector_options()(functools.reduce(lambda inner, option: option(inner), reversed(OPTIONS), gather))
