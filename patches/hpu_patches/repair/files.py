"""Write a user's file so that it is never left half written."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from hpu_patches.errors import InputError


def write_atomically(path: Path, content: bytes) -> None:
    """Replace the file, or the one that it links to, and keep its permissions."""
    try:
        if path.exists() and not path.is_file():  # Such as /dev/stdout, which cannot be replaced.
            path.write_bytes(content)
        else:
            _replace(Path(os.path.realpath(path)), content)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error


def _replace(path: Path, content: bytes) -> None:
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()
