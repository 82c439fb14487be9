"""Records a batch's results and output files, so that the same command resumes after an interruption."""

import os
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from dffdm import modelfile
from dffdm._batch.tasks import Task
from dffdm._utils.files import get_file_signature
from dffdm._utils.outputs import check_output, create_output
from dffdm._utils.resume import ResumeState


class Result(NamedTuple):
    file: str
    records: list[dict[str, Any]]  # the lines of --json: one for each page or frame, and none after an error
    outputs: dict[str, str]  # the signature of each file that was written, by its path
    error: str | None = None  # one line, which names the file
    masks: Sequence[list[list[float]]] = ()  # with --blur, the masked boxes of each record
    warnings: Sequence[str] = ()


def list_model_files(settings: Mapping[str, Any]) -> list[Path]:
    """The file of every model that `Detector` arguments or a command's parameters name, for `ResumeState`."""
    names = [settings.get(key) for key in ("model", "fallback", "details", "details_model")]
    names = ["details" if name is True else name for name in names]
    return [modelfile.locate_model(name) for name in names if isinstance(name, str | os.PathLike)]


class Checkpoint:
    """Besides what `overwrite` allows, a batch may replace the unmodified outputs of its own interrupted run."""

    def __init__(self, state: ResumeState, overwrite: bool) -> None:
        self._state, self._overwrite = state, overwrite
        self._own_outputs = {output for record in state.read() for output in record["outputs"].items()}
        self.has_new_results = self.is_saved = False

    def owns_output(self, path: Path) -> bool:
        return (str(path), get_file_signature(path)) in self._own_outputs

    def may_replace(self, path: Path) -> bool:
        return self._overwrite or self.owns_output(path)

    @contextmanager
    def create_output(self, path: Path, sources: Sequence[str]) -> Iterator[Path]:
        with create_output(path, overwrite=self.may_replace(path), sources=sources) as temporary:
            yield temporary
            check_output(path, overwrite=self.may_replace(path))  # it may have been edited meanwhile
            # Recorded before the rename, which keeps the signature, so that SIGKILL leaves no unrecorded output.
            self._state.append({"outputs": {str(path): get_file_signature(temporary)}})

    def resume(self, tasks: Sequence[Task], run: Callable[[Sequence[Task]], Generator[Result]]) -> Generator[Result]:
        """Yield each task's result in order. Only tasks that are new, or whose files have changed, go to `run`."""
        saved = {
            record["key"]: Result(*(record[name] for name in Result._fields))
            for record in self._state.read()
            if "key" in record and all(get_file_signature(path) == old for path, old in record["outputs"].items())
        }
        keys = [ascii((task.file, task.outputs, get_file_signature(task.file))) for task in tasks]
        with closing(run([task for task, key in zip(tasks, keys, strict=True) if key not in saved])) as results:
            for task, key in zip(tasks, keys, strict=True):
                result = saved.get(key) or next(results)
                if key not in saved and not result.error and task.pipe_data is None:
                    self.is_saved = self._state.append({"key": key, **result._asdict()})
                    self.has_new_results = True
                yield result
