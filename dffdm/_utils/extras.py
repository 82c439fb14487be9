"""Imports optional dependencies."""

from importlib import import_module
from types import ModuleType

from dffdm.errors import DffdmError


class MissingExtraError(DffdmError, ImportError):
    """An optional package is not installed."""


def import_optional(module: str, extra: str) -> ModuleType:
    """Import `module`. If it or one of its dependencies is missing, the error names `extra`."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        package = (error.name or module).partition(".")[0]
        if package == "dffdm":
            raise
        advice = f'in dffdm\'s source directory, run: pip install ".[{extra}]"'  # cmd.exe has no single quotes
        raise MissingExtraError(f"this needs {package}; {advice}") from None
