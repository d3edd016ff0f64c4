"""Write a user's file so that it is never left half written."""

import io
import os
import sys
from pathlib import Path

from hpu_patches.errors import InputError
from hpu_patches.files import replace_file
from hpu_patches.paths import STANDARD_OUTPUT


def write_atomically(path: Path, content: bytes) -> None:
    """Replace the file, or the one that it links to, and keep its permissions."""
    if path == STANDARD_OUTPUT:
        return _print(content)
    try:
        if path.exists() and not path.is_file():  # Such as a pipe, which cannot be replaced.
            path.write_bytes(content)
        else:
            replace_file(Path(os.path.realpath(path)), content, is_precious=True)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error


def holds_earlier_content(path: Path) -> bool:
    """Whether there is something to read before writing. Reading a pipe would wait for ever."""
    return path != STANDARD_OUTPUT and path.is_file() and path.stat().st_size > 0


def _print(content: bytes) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.flush()
        sys.stdout.buffer.write(content)
    else:
        sys.stdout.write(os.fsdecode(content))
