"""The `dffdm` command. Each subcommand is imported only when it is used."""

import io
import signal
import sys
import threading
import warnings
from functools import partial
from typing import Any

import click

from dffdm._cli.groups import LazyGroup
from dffdm._cli.pipes import translate_pipe_errors
from dffdm._utils.filenames import decode_filename
from dffdm._utils.interrupts import STOP_SIGNALS
from dffdm._version import __version__
from dffdm.errors import DffdmError

COMMANDS = {
    "detect": "dffdm._cli.detect:detect",
    "track": "dffdm._cli.track:track",
    "live": "dffdm._cli.live:live",
    "guard": "dffdm._cli.guard:guard",
    "eval": "dffdm._cli.evaluate:evaluate",
    "train": "dffdm._cli.train:train",
    "export": "dffdm._cli.export:export",
    "bench": "dffdm._cli.bench:bench",
    "devices": "dffdm._cli.devices:devices",
}


class _RootGroup(LazyGroup):
    """Prints a user's error as one line. Any other exception is a bug, and keeps its traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        _handle_stop_signals(ctx)
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # as under `| head`; click ends quietly
        except DffdmError as error:
            raise click.ClickException(decode_filename(str(error))) from error
        except OSError as error:
            name = error.filename2 or error.filename
            raise click.ClickException(decode_filename(f"{name}: {error.strerror}" if name else str(error))) from error


def _handle_stop_signals(ctx: click.Context) -> None:
    """Raise KeyboardInterrupt on each stop signal, so that a command saves its work and removes temporary files."""
    for number in STOP_SIGNALS:
        if signal.getsignal(number) == signal.SIG_DFL and threading.current_thread() is threading.main_thread():
            signal.signal(number, signal.default_int_handler)
            ctx.call_on_close(partial(signal.signal, number, signal.SIG_DFL))


@click.group(
    cls=_RootGroup, table=COMMANDS, context_settings={"help_option_names": ["-h", "--help"], "show_default": True}
)
@click.version_option(__version__, message="dffdm %(version)s")
def main() -> None:
    """Detect faces in photos, videos and camera frames."""
    warnings.formatwarning = lambda message, *_: f"Warning: {message}\n"
    warnings.filterwarnings("ignore", module=r"PIL\.")  # warnings about metadata that is not used
    translate_pipe_errors()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a name that the terminal cannot show
