"""The errors that users can cause and correct. The command line prints each as one line."""

import errno
import os


class DffdmError(Exception):
    """The base class of dffdm's errors."""


class ImageError(DffdmError, ValueError):
    """An image or video cannot be read, or is ambiguous."""


class ModelError(DffdmError, ValueError):
    """A model or ONNX file is missing, damaged, or cannot be run."""


class DataError(DffdmError, ValueError):
    """A dataset cannot be read, or is too small for the job."""


class DeviceError(DffdmError, RuntimeError):
    """The requested device cannot be used."""


class OutputExistsError(DffdmError, FileExistsError):
    """An output file exists, and `overwrite` is false."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(path)  # the only argument, so that the error survives pickling
        self.errno, self.path = errno.EEXIST, os.fspath(path)

    def __str__(self) -> str:
        return f"{self.path} exists; pass --overwrite (overwrite=True in Python) to replace it"


def require(condition: object, message: str, error: type[Exception] = ModelError) -> None:
    if not condition:
        raise error(message)
