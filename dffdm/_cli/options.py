"""The options of every command that runs a detector."""

import functools
import json
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from dffdm._anonymization.masks import STYLES
from dffdm._utils.filenames import decode_filename
from dffdm._utils.parallel import get_cpu_count
from dffdm.detector import DEFAULT_MODEL, Detector
from dffdm.errors import DffdmError
from dffdm.hiding import Hider

type Command = Callable[..., Any]
MODEL_HELP = "A shipped model's name, or the path of a trained one."
SETTINGS = ("model", "device", "threads", "threshold", "min_face", "max_faces")  # each has an option of its own


class NumberRange(click.FloatRange):
    """Also refuses NaN, which click accepts."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        if not math.isfinite(number := super().convert(value, param, ctx)):
            self.fail(f"{value} is not a number.", param, ctx)
        return number


class OutputPath(click.Path):
    """Click would take the second option of `--csv --json` for the file's name."""

    def __init__(self, **constraints: Any) -> None:
        super().__init__(path_type=Path, readable=False, **constraints)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if str(value).startswith("--") or value == "":
            self.fail(f"it takes the {self.name} to write, not {value!r}.", param, ctx)
        return super().convert(value, param, ctx)


threshold_option = click.option(
    "--threshold", type=NumberRange(0, 1), show_default="the model's", help="The minimum score."
)
overwrite_option = click.option("--overwrite", is_flag=True, help="Replace output files that exist.")


_BLUR_OPTIONS = [
    click.option("--blur-style", "style", type=click.Choice(STYLES), show_default=STYLES[0], help="The masks' fill."),
    click.option(
        "--blur-min-face",
        type=NumberRange(1),
        metavar="PIXELS",
        show_default="20",
        help="The smallest face that --blur searches for. A larger value is faster, and masks fewer faces.",
    ),
    click.option(
        "--blur-threshold",
        type=NumberRange(0, 1),
        show_default="the model's mask_threshold",
        help="The minimum score for --blur. A higher value masks fewer faces.",
    ),
    click.option(
        "--keep",
        type=click.Path(exists=True, dir_okay=False),
        metavar="PHOTO",
        multiple=True,
        help="A photo of one person, who stays visible where they are recognized. May be repeated.",
    ),
    click.option("--recognizer", metavar="MODEL", show_default="sface", help="For --keep: sface, or an ONNX file."),
    click.option("--save-boxes", type=OutputPath(dir_okay=False), help="Write the masked boxes as CSV, to correct."),
    click.option(
        "--boxes",
        type=click.Path(exists=True),
        metavar="FILE",
        help="A label file. The images or frames that it lists get exactly its boxes as masks.",
    ),
]
_BLUR_PARAMETERS = ("style", "blur_min_face", "blur_threshold", "keep", "keep_ids", "recognizer", "save_boxes", "boxes")


def blur_options(command: Command) -> Command:
    """Add the options that go with a command's `--blur`. It receives those that are given as `blur_settings`."""

    @functools.wraps(command)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        context = click.get_current_context()
        values = {name: kwargs.pop(name, None) for name in _BLUR_PARAMETERS}
        blur_settings = {name: value for name, value in values.items() if value not in (None, ())}
        if blur_settings and not context.params["blur"]:
            names = [option.opts[0] for option in context.command.params if option.name in blur_settings]
            raise click.UsageError(f"options such as {names[0]} require --blur")
        if "recognizer" in blur_settings and "keep" not in blur_settings:
            raise click.UsageError("--recognizer requires --keep")
        return command(*args, blur_settings=blur_settings, **kwargs)

    decorated: Command = wrapper
    for option in reversed(_BLUR_OPTIONS):
        decorated = option(decorated)
    return decorated


def min_face_option(default: float | None = None) -> Callable[[Command], Command]:
    return click.option(
        "--min-face",
        type=NumberRange(0, 1, min_open=True),
        default=default,
        show_default=True if default else "the model's",
        help="The smallest face, as a fraction of the image's short side.",
    )


def details_options(command: Command) -> Command:
    """Add two options, which reach the command as `details`, in the form that `Detector` takes."""

    @click.option("--details/--no-details", help="Also estimate 68 landmarks, head pose, eyes and mouth.")
    @click.option("--details-model", metavar="FILE", help="Estimate them with a model from `dffdm train details`.")
    @functools.wraps(command)
    def wrapper(*args: Any, details: bool, details_model: str | None, **kwargs: Any) -> Any:
        return command(*args, details=details_model or details, **kwargs)

    return wrapper


def detector_options(
    *, min_face: float | None = None, threads: int | None = 1, several_models: bool = False
) -> Callable[[Command], Command]:
    """Add the options, and pass them to the command as one dict, `settings`, for `open_detector`.

    Args:
        min_face: the default; None is the model's own.
        threads: the default; None is all cores.
        several_models: let --model be repeated, which makes settings["model"] a tuple.
    """
    options = [
        click.option(
            "--model",
            "-m",
            multiple=several_models,
            default=[DEFAULT_MODEL] if several_models else DEFAULT_MODEL,
            help=MODEL_HELP + " Repeat it to compare models." * several_models,
        ),
        click.option("--device", default="auto", help="auto, cpu, opencl or opencl:N."),
        click.option(
            "--threads",
            type=click.IntRange(1, 1024),
            default=threads or get_cpu_count,
            show_default=True if threads else "all cores",
            help="CPU threads.",
        ),
        threshold_option,
        min_face_option(min_face),
        click.option("--max-faces", type=click.IntRange(1), help="Keep only this many faces, by score."),
        click.option("--rotations", is_flag=True, help="Also detect faces that are sideways or upside down."),
        details_options,
        click.option(
            "--set",
            "overrides",
            multiple=True,
            metavar="NAME=VALUE",
            callback=_parse_overrides,
            help="One of the model's own settings, such as step=2. May be repeated.",
        ),
    ]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def wrapper(*args: Any, rotations: bool, details: bool | str, overrides: dict[str, Any], **kwargs: Any) -> Any:
            settings = {name: kwargs.pop(name) for name in SETTINGS} | overrides
            if rotations:
                settings["rotations"] = True
            if details:
                settings["details"] = details
            return command(*args, settings=settings, **kwargs)

        decorated: Command = wrapper
        for option in reversed(options):
            decorated = option(decorated)
        return decorated

    return decorate


def data_options(command: Command) -> Command:
    """Add `classes` and `images`, for `datasets.read`."""
    directory = click.Path(exists=True, file_okay=False, path_type=Path)
    images = click.option("--images", type=directory, help="The image directory, if it is not near the annotations.")
    classes = click.option(
        "--class",
        "classes",
        type=decode_filename,
        metavar="NAME",
        multiple=True,
        help="A class that counts as a face. May be repeated.",
    )
    return classes(images(command))


def open_detector(settings: dict[str, Any], **changes: Any) -> Detector:
    with convert_usage_errors():
        return Detector(**settings | changes)


def open_hider(settings: dict[str, Any]) -> Hider:
    """For --blur, to which the command's default for --min-face does not apply."""
    with convert_usage_errors():
        arguments = {name: value for name, value in settings.items() if name != "min_face" or is_option_given(name)}
        arguments["details"] = False
        return Hider(**arguments)


def is_option_given(option: str) -> bool:
    return click.get_current_context().get_parameter_source(option) != click.core.ParameterSource.DEFAULT


@contextmanager
def convert_usage_errors() -> Iterator[None]:
    """For a block that builds a detector from the user's settings."""
    try:
        yield
    except DffdmError:
        raise
    except (TypeError, ValueError) as error:
        raise click.UsageError(str(error)) from error


def _parse_overrides(_context: click.Context, _option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, Any]:
    overrides = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not equals:
            raise click.BadParameter(f"{pair!r} is not NAME=VALUE")
        if (name := name.replace("-", "_")) in SETTINGS:
            raise click.BadParameter(f"give {name} with --{name.replace('_', '-')}")
        try:
            overrides[name] = json.loads(text.lower())
        except ValueError:
            overrides[name] = text
    return overrides
