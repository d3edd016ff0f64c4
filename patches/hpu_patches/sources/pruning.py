"""Keep the cache under its bound, by removing what has gone unused for longest."""

import math
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hpu_patches.errors import InputError
from hpu_patches.sources.cache import cache_folder, exclusively

LIMIT_VARIABLE = "HPU_PATCHES_CACHE_GB"
_DEFAULT_GB = 3
_HOUR = 3600
# What is derived from a release is quick to make again. A download may be needed offline.
_DERIVED_LIFETIME = 30 * 24 * _HOUR
#: In these sections, a folder is removed whole or not at all.
_DOWNLOADS = ("archives", "clones", "releases")
# Sections that are neither are not ours to remove: the simulator's build, and `accept`'s locks.
_DERIVED = ("captured", "facts", "findings", "outlines", "reviewed", "successors", "words")
_LAST_PRUNED = ".pruned"


class Item(NamedTuple):
    last_used: float
    size: int
    section: str
    path: str


def limit() -> int:
    """The bound, in bytes."""
    text = os.environ.get(LIMIT_VARIABLE, "").strip() or str(_DEFAULT_GB)
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return int(float(text) * 1e9)
    raise InputError(f"{LIMIT_VARIABLE}={text!r} is not a number of gigabytes, such as 0.5 or 10.")


def items() -> Iterator[Item]:
    root = cache_folder()
    for section in _DOWNLOADS:
        for entry in _entries(root / section):
            with suppress(OSError):
                if entry.is_dir(follow_symlinks=False) and not entry.name.startswith("."):
                    size = sum(_size(status) for _, status in _files(entry.path))
                    yield Item(entry.stat().st_mtime, size, section, entry.path)
    for section in _DERIVED:
        for path, status in _files(root / section):
            yield Item(max(status.st_atime, status.st_mtime), _size(status), section, path)


def prune_now_and_then() -> None:
    """Prune once in an hour, as listing the cache takes longer than a cached run."""
    marker = cache_folder() / _LAST_PRUNED
    limit()
    with suppress(OSError):
        if marker.exists() and time.time() - marker.stat().st_mtime < _HOUR:
            return
        marker.touch()
        # Another process may still be reading what was used within the hour.
        prune(spare_seconds=_HOUR)


def prune(spare_seconds: float = 0) -> int:
    """Returns the number of bytes that were freed."""
    now, found = time.time(), sorted(items())
    excess, doomed = sum(item.size for item in found) - limit(), []
    for item in found:
        age = now - item.last_used
        has_expired = item.section in _DERIVED and age > _DERIVED_LIFETIME
        if has_expired or (excess > 0 and age >= spare_seconds):
            doomed.append(item)
            excess -= item.size
    return _remove(doomed)


def clear() -> int:
    return _remove(list(items()))


def _remove(doomed: Iterable[Item]) -> int:
    freed = 0
    for item in doomed:
        path = Path(item.path)
        with suppress(FileNotFoundError):
            if item.section in _DERIVED:
                path.unlink()
            else:
                _remove_folder(path)
            freed += item.size
    return freed


def _remove_folder(folder: Path) -> None:
    """It is renamed first, so that nobody finds half a clone."""
    with exclusively(folder):
        draft = folder.with_name(f".{folder.name}.draft")
        shutil.rmtree(draft, ignore_errors=True)
        with suppress(FileNotFoundError):
            shutil.rmtree(folder.rename(draft))


def _entries(folder: Path | str) -> list[os.DirEntry[str]]:
    """What a link leads to is not the cache's own."""
    with suppress(OSError):
        if not os.path.islink(folder):  # noqa: PTH114
            with os.scandir(folder) as listing:
                return list(listing)
    return []


def _files(folder: Path | str) -> Iterator[tuple[str, os.stat_result]]:
    for entry in _entries(folder):
        if entry.is_dir(follow_symlinks=False):
            yield from _files(entry.path)
        else:
            with suppress(OSError):
                yield entry.path, entry.stat(follow_symlinks=False)


def _size(status: os.stat_result) -> int:
    """The room on disk, which for thousands of small files is far more than their lengths."""
    return max(status.st_size, getattr(status, "st_blocks", 0) * 512)
