"""JSON files in the cache that only save time: one that is missing or damaged is made again."""

import hashlib
import json
import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import hpu_patches
from hpu_patches.files import replace_file
from hpu_patches.sources.cache import cache_folder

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
    save_encoded(path, _encode(data).encode())


def save_encoded(path: Path, content: bytes) -> None:
    with suppress(OSError):
        try:
            replace_file(path, content)
        except FileNotFoundError:
            path.parent.mkdir(parents=True, exist_ok=True)
            replace_file(path, content)


@cache
def _folder(section: str, *variables: str | None) -> Path:
    """`variables` are those that move the cache."""
    return cache_folder() / section / _code_digest()


@cache
def _code_digest() -> str:
    """Changes whenever any of hpu-patches' code does, so stale files are never read."""
    files = sorted(Path(hpu_patches.__file__).parent.rglob("*.py"))
    return hashlib.blake2b(b"".join(map(Path.read_bytes, files)), digest_size=6).hexdigest()
