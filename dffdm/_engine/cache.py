"""A disk cache whose failures are cache misses.

Entries are replaced atomically, so there is no lock. Each starts with its SHA-256, since drivers crash on corrupt data.
"""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from dffdm._utils.cache_directory import get_cache_directory
from dffdm._utils.outputs import create_output

MAX_ENTRIES = 512  # per namespace


def get_entry(namespace: str, key: object) -> bytes | None:
    with suppress(OSError):
        entry = _get_path(namespace, key).read_bytes()
        digest, data = entry[:32], entry[32:]
        return data if hashlib.sha256(data).digest() == digest else None
    return None


def put_entry(namespace: str, key: object, data: bytes) -> None:
    with suppress(OSError):
        path = _get_path(namespace, key)
        with create_output(path, overwrite=True) as temporary:
            temporary.write_bytes(hashlib.sha256(data).digest() + data)
        for evicted in sorted(path.parent.iterdir(), key=os.path.getmtime)[:-MAX_ENTRIES]:
            evicted.unlink()


def _get_path(namespace: str, key: object) -> Path:
    return get_cache_directory(namespace) / hashlib.sha256(repr(key).encode()).hexdigest()[:32]
