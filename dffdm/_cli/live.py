"""`dffdm live`."""

import threading
import webbrowser
from collections.abc import Callable
from pathlib import Path

import click

from dffdm._cli.tracker_options import tracker_options
from dffdm._utils import extras
from dffdm.tracker import Tracker


@click.command(context_settings={"default_map": {"details": True}})
@click.argument("video", required=False, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=0,
    show_default="a free port",
    help="On 127.0.0.1. With a fixed port, the page reconnects after a restart.",
)
@click.option("--browser/--no-browser", default=True, help="Open the page.")
@tracker_options
def live(video: Path | None, port: int, browser: bool, create_tracker: Callable[..., Tracker]) -> None:
    """Open a local page with the camera, or VIDEO, and an avatar that looks at the target or mirrors it.

    Frames go from the browser to this process and no further. Nothing is stored.
    """

    def announce(address: str) -> None:
        click.echo(f"Open {address} (Ctrl-C stops it)")
        if browser:
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()  # it may block

    extras.import_optional("dffdm._live.server", "video").serve(create_tracker, port, video, announce)
