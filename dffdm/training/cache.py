"""Caches the results of a training run on disk, so that a stopped run resumes."""

import hashlib
import zipfile
import zlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dffdm._utils.arrays import Array
from dffdm._utils.outputs import create_output
from dffdm.datasets import LabelledPicture

VERSION = 3  # increment it when the meaning of an entry changes
PREFIX, SUFFIX = "step-", ".npz"


@dataclass(frozen=True)
class Cache:
    """Stores arrays by name and `key`. Each `with_*key` method returns a cache whose key also hashes its arguments."""

    directory: Path
    key: str = str(VERSION)

    @classmethod
    def for_model(cls, model: Path) -> Cache:
        return cls(model.with_name(f"{model.stem}-cache"))

    def with_key(self, *values: object) -> Cache:
        digest = hashlib.sha256(self.key.encode())
        for value in values:
            digest.update(value.tobytes() + b";" if isinstance(value, np.ndarray) else f"{value!r};".encode())
        return Cache(self.directory, digest.hexdigest()[:20])

    def with_file_key(self, files: Iterable[Path]) -> Cache:
        """By content, so that checkpoints survive a reinstall, or a copy to another machine."""
        return self.with_key(*((file.name, zlib.crc32(file.read_bytes())) for file in files))

    def with_annotation_key(self, annotations: Sequence[LabelledPicture]) -> Cache:
        labels = (value for image in annotations for value in vars(image).values() if isinstance(value, np.ndarray))
        face_labels = (image.face_labels for image in annotations)
        return self.with_file_key(image.file for image in annotations).with_key(*labels, *face_labels)

    def get_path(self, name: str) -> Path:
        return self.directory / f"{PREFIX}{name}-{self.key}{SUFFIX}"

    def get_or_compute(self, name: str, compute: Callable[[], Iterable[Array]]) -> list[Array]:
        file = self.get_path(name)
        with suppress(FileNotFoundError, EOFError, ValueError, zipfile.BadZipFile), np.load(file) as stored:
            return list(stored.values())
        arrays = list(compute())
        with create_output(file, overwrite=True) as temporary:
            np.savez(temporary, *arrays)
        return arrays

    def clear(self) -> None:
        for file in self.directory.glob(f"{PREFIX}*{SUFFIX}"):
            file.unlink()
        with suppress(OSError):  # it holds something else
            self.directory.rmdir()
