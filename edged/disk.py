"""Writing files so that a power cut cannot tear them, and noticing when others have."""

import os
from collections.abc import Iterable
from pathlib import Path


def write_atomically(path: Path, data: bytes) -> None:
    """After any crash, `path` holds the old contents or the new."""
    draft = path.with_name(f".{path.name}.new")
    try:
        draft.write_bytes(data)
        sync(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    sync(path.parent)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def fingerprint(paths: Iterable[Path]) -> object:
    """A value that changes when any of these files does."""
    try:
        return [(path, (stat := path.stat()).st_ino, stat.st_size, stat.st_ctime_ns) for path in paths]
    except OSError as error:
        return str(error)
