"""The on-disk cache of unpacked releases. A folder in it is used only while it is whole."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from packaging.version import InvalidVersion, Version
from platformdirs import user_cache_path

from hpu_patches.errors import InputError
from hpu_patches.files import replace_file

# Beside the files lie their number, a digest of their contents, and one of their sizes and times.
_FILE_COUNT, _CONTENTS, _STAMP = "file-count", "contents-digest", "stamp"


def cache_folder() -> Path:
    """The root of everything that the command line caches. Deleting it is always safe."""
    return user_cache_path("hpu-patches")


def cached_versions() -> list[Version]:
    """The release numbers that work offline, oldest first."""
    versions = []
    for marker in (cache_folder() / "releases").glob(f"*/{_FILE_COUNT}"):
        with suppress(InvalidVersion):
            versions.append(Version(marker.parent.name))
    return sorted(versions)


def cached(section: str, name: str, fill: Callable[[Path], None]) -> Path:
    """Return the folder `section/name`. If it is missing or damaged, `fill` makes it anew."""
    folder = cache_folder() / section / name
    if _is_whole(folder):
        mark_used(folder)
        return folder
    with exclusively(folder):
        try:
            if not _is_whole(folder):
                _build(folder, fill)
        except InputError as error:
            if not folder.exists():
                raise
            raise InputError(
                f"{error}\n  The copy in {folder} is damaged, so it is not used."
            ) from None
    return folder


@contextmanager
def exclusively(folder: Path) -> Iterator[None]:
    """Wait until no other process writes to a folder of the cache."""
    from filelock import FileLock  # It takes longer to import than a cached release to open.

    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_name(f".{folder.name}.lock")):
            yield
    except OSError as error:
        raise InputError(
            f"cannot write to the cache at {folder.parent}: {error.strerror or error}. "
            "Set XDG_CACHE_HOME to a folder that you can write to, and that has room."
        ) from error


def mark_used(path: Path) -> None:
    """What has gone unused for longest is the first to be pruned."""
    with suppress(OSError):
        os.utime(path)


def _build(folder: Path, fill: Callable[[Path], None]) -> None:
    # The lock is held, so a draft that exists already was left by a process that was killed.
    draft = folder.with_name(f".{folder.name}.draft")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    try:
        fill(draft)
        files = dict(_python_files(str(draft)))
        (draft / _CONTENTS).write_text(_digest_of_contents(draft, files))
        (draft / _FILE_COUNT).write_text(str(len(files)))
        shutil.rmtree(folder, ignore_errors=True)
        draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _is_whole(folder: Path) -> bool:
    """A lost or truncated file would read as a module or a name that vLLM has removed.

    The files are read only if their sizes or times have changed since they last were.
    """
    try:
        files = dict(_python_files(str(folder)))
        if (folder / _FILE_COUNT).read_text() != str(len(files)):
            return False
        stamp = hashlib.blake2b(repr(files).encode()).hexdigest()
        if _is_stamped(folder, stamp, max((time for _, time in files.values()), default=0)):
            return True
        if (folder / _CONTENTS).read_text() != _digest_of_contents(folder, files):
            return False
    except (OSError, ValueError):
        return False
    _note(folder / _STAMP, stamp)
    return True


def _is_stamped(folder: Path, stamp: str, newest: int) -> bool:
    # Times are coarse: within the tick that the stamp was written in, a file can change unseen.
    with suppress(OSError, ValueError):
        return (folder / _STAMP).read_text() == stamp and newest < (
            folder / _STAMP
        ).stat().st_ctime_ns
    return False


def _note(path: Path, text: str) -> None:
    """Write a file in one step, if the cache can be written to at all."""
    with suppress(OSError):
        replace_file(path, text.encode())


def _python_files(folder: str, prefix: str = "") -> Iterator[tuple[str, tuple[int, int]]]:
    """Each file's path within the folder, with its size and the time of its last change."""
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                yield from _python_files(entry.path, f"{prefix}{entry.name}/")
            elif entry.name.endswith(".py"):
                status = entry.stat()
                yield prefix + entry.name, (status.st_size, status.st_ctime_ns)


def _digest_of_contents(folder: Path, files: dict[str, tuple[int, int]]) -> str:
    digest = hashlib.sha256()
    for name in sorted([*files, *(path.name for path in folder.glob("PKG-INFO"))]):
        content = (folder / name).read_bytes()
        digest.update(os.fsencode(f"{name}\0{len(content)}\0") + content)
    return digest.hexdigest()
