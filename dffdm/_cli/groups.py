"""A group of commands that imports each one on first use."""

from pkgutil import resolve_name
from typing import Any

import click


class LazyGroup(click.Group):
    """`table` maps each command's name to "module:attribute"."""

    def __init__(self, *args: Any, table: dict[str, str], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.table = table

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.table)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return resolve_name(self.table[cmd_name]) if cmd_name in self.table else None
