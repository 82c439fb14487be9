"""PyInstaller finds the hook beside this file through an entry point."""

from pathlib import Path


def get_hook_directories() -> list[str]:
    return [str(Path(__file__).parent)]
