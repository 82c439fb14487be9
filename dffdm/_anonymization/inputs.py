"""Lists the files on which masks depend, so that a run resumes only while they are unchanged."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from dffdm import modelfile


def list_input_files(settings: Mapping[str, Any], models: Iterable[Any]) -> list[Path] | None:
    """The files of `models` and of `Hider`'s `keep`, `recognizer` and `boxes`; None if one of them is in memory."""
    keep = settings.get("keep", ())
    sources = [*keep] if isinstance(keep, list | tuple) else [keep]
    sources += [settings[name] for name in ("recognizer", "boxes") if settings.get(name)]
    models = list(models)
    if not all(isinstance(source, str | os.PathLike) for source in [*models, *sources]):
        return None
    files = [*map(modelfile.locate_model, models), *map(Path, sources)]
    label_files = [file for directory in files if directory.is_dir() for file in directory.rglob("*")]
    return files + sorted(file for file in label_files if file.suffix.lower() in (".txt", ".xml", ".csv", ".json"))
