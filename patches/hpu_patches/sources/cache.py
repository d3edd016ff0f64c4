"""The on-disk cache of unpacked releases. A folder in it is either complete or absent."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock
from packaging.version import InvalidVersion, Version
from platformdirs import user_cache_path

from hpu_patches.errors import InputError

_FILE_COUNT = "file-count"


def cache_folder() -> Path:
    """The root of everything that the command line caches. Deleting it is always safe."""
    return user_cache_path("hpu-patches")


def cached_versions() -> list[Version]:
    """The release numbers that work offline, oldest first."""
    versions = []
    for marker in (cache_folder() / "releases").glob(f"*/{_FILE_COUNT}"):
        try:
            versions.append(Version(marker.parent.name))
        except InvalidVersion:
            continue
    return sorted(versions)


def cached(section: str, name: str, fill: Callable[[Path], None]) -> Path:
    """Return the folder `section/name`, after calling `fill` on an empty one if it is missing."""
    folder = cache_folder() / section / name
    if _is_complete(folder):
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_name(f".{name}.lock")):
            if not _is_complete(folder):
                _build(folder, fill)
    except OSError as error:
        raise InputError(
            f"cannot write to the cache at {folder.parent}: {error.strerror or error}. "
            "Set XDG_CACHE_HOME to a folder that you can write to."
        ) from error
    return folder


def _build(folder: Path, fill: Callable[[Path], None]) -> None:
    # The lock is held, so a draft that exists already was left by a process that was killed.
    draft = folder.with_name(f".{folder.name}.draft")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    try:
        fill(draft)
        (draft / _FILE_COUNT).write_text(str(_count_files(draft)))
        shutil.rmtree(folder, ignore_errors=True)
        draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _is_complete(folder: Path) -> bool:
    # Cache cleaners delete single files, and a missing file would read as a removed module.
    try:
        return (folder / _FILE_COUNT).read_text() == str(_count_files(folder))
    except (OSError, ValueError):
        return False


def _count_files(folder: Path) -> int:
    return sum(name.endswith(".py") for _, _, names in os.walk(folder) for name in names)
