"""JSON files in the cache that only save time: one that is missing or damaged is made again."""

import hashlib
import json
import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from hpu_patches.sources.cache import cache_folder

# The files whose code derives what is in a section. Any other section rests on all the facts.
_OUTLINING = ("generics", "modules", "outline", "skeleton", "syntax")
_DERIVING = {
    "outlines": _OUTLINING,
    "facts": (*_OUTLINING, "facts", "scanner"),
    "words": ("words",),
}
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def stored_path(section: str, content: bytes) -> Path:
    """Where to keep what is derived from `content`."""
    key = hashlib.blake2b(content, digest_size=16).hexdigest()
    return (
        _folder(section, os.environ.get("XDG_CACHE_HOME"), os.environ.get("HOME")) / f"{key}.json"
    )


def load(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None


def save(path: Path, data: object) -> None:
    with suppress(OSError):
        draft, text = f"{path}.{os.getpid()}", _encode(data).encode()
        try:
            _write(draft, text)
        except FileNotFoundError:
            path.parent.mkdir(parents=True, exist_ok=True)
            _write(draft, text)
        os.replace(draft, path)  # noqa: PTH105


def _write(file: str, content: bytes) -> None:
    """A first run writes thousands of files, and making a `Path` for each costs as much again."""
    with open(file, "wb") as stream:  # noqa: PTH123
        stream.write(content)


@cache
def _folder(section: str, *variables: str | None) -> Path:
    """`variables` are those that move the cache."""
    return cache_folder() / section / _format(section)


def _format(section: str) -> str:
    """Changes whenever the code that derives the data does, so stale files are never read."""
    files = (
        Path(__file__).with_name(f"{name}.py")
        for name in _DERIVING.get(section, _DERIVING["facts"])
    )
    return hashlib.blake2b(b"".join(map(Path.read_bytes, files)), digest_size=6).hexdigest()
