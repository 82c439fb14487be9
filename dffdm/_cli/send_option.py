"""The option `--send`."""

import functools
from contextlib import closing
from typing import Any

import click

from dffdm._avatar.sender import AvatarSender, Destination, parse_destination
from dffdm._cli.options import Command, is_option_given


def send_option(command: Command) -> Command:
    """Add `--send`, above `tracker_options`. The command receives `sender`, an open `AvatarSender` or None."""

    @click.option(
        "--send",
        type=parse_destination,
        metavar="PROTOCOL[://HOST:PORT]",
        help="Send the target's head and expression over UDP: vmc, vmc-arkit or opentrack. "
        "The default host is this machine. Implies --details, and plays a file in real time.",
    )
    @functools.wraps(command)
    def wrapper(*args: Any, send: Destination | None, details: bool, **kwargs: Any) -> Any:
        if send is None:
            return command(*args, sender=None, details=details, **kwargs)
        if not details and is_option_given("details"):
            raise click.UsageError("--send cannot be used with --no-details")
        with closing(AvatarSender(send, warn=functools.partial(click.echo, err=True))) as sender:
            return command(*args, sender=sender, details=True, **kwargs)

    return wrapper
