"""Import the implementations that lie beside an overlay.

The overlay's folder does not go on `sys.path`, where any file in it could stand in for a library.
Only the modules that its entries name are served, and those that they import from beside them.
"""

import importlib.abc
import importlib.util
import re
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

from hpu_patches.errors import ManifestError
from hpu_patches.manifest import Entry
from hpu_patches.manifest.references import code_folders

_IMPORTED = rb"(?m)^[ \t]*(?:from[ \t]+(\w+)|import[ \t]+([\w., \t]+))"


class OverlayCode(importlib.abc.MetaPathFinder):
    """The last finder that Python asks, so an installed package always wins."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._folders: dict[str, Path] = {}
        self.warnings: list[str] = []
        for entry in entries:
            if impl := getattr(entry, "impl", None):
                self._serve(re.split("[.:]", impl)[0], entry, is_named=True)
        if self._folders:
            sys.meta_path.append(self)

    def remove(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return _spec(name, self._folders[name]) if name in self._folders else None

    def _serve(self, name: str, entry: Entry, *, is_named: bool) -> None:
        folders = code_folders(entry.file.resolve().parent, name)
        folder = next((folder for folder in folders if _files(name, folder)), None)
        if folder is None or self._folders.get(name) == folder:
            return
        if name in self._folders:
            message = f"`{name}` is both in {self._folders[name]} and in {folder}. Rename one."
            raise ManifestError([entry.fault(message, "impl")])
        if installed := _installed(name):
            ours = _spec(name, folder)
            if is_named and ours and ours.origin and not _is_same_file(ours, installed):
                message = f"`{name}` is installed, so {ours.origin} is not used. Rename it."
                self.warnings.append(str(entry.fault(message, "impl")))
            return
        self._folders[name] = folder
        for imported in {n for file in _files(name, folder) for n in _imported_by(file)}:
            self._serve(imported, entry, is_named=False)


def _spec(name: str, folder: Path) -> ModuleSpec | None:
    spec = PathFinder.find_spec(name, [str(folder)])
    if spec and spec.origin is None:
        # Left alone, a namespace package would look for its folders on `sys.path` again.
        spec.submodule_search_locations = [str(folder / name)]
    return spec


def _installed(name: str) -> ModuleSpec | None:
    try:
        return importlib.util.find_spec(name)
    except ValueError:
        return ModuleSpec(name, None)


def _is_same_file(first: ModuleSpec, second: ModuleSpec) -> bool:
    return Path(first.origin or "").resolve() == Path(second.origin or "").resolve()


def _files(name: str, folder: Path) -> list[Path]:
    candidates = [folder / f"{name}.py", *(folder / name).rglob("*.py")]
    return [file for file in candidates if file.is_file()]


def _imported_by(file: Path) -> Iterator[str]:
    for package, listed in re.findall(_IMPORTED, file.read_bytes()):
        for item in (package or listed).decode().split(","):
            yield from re.findall(r"\w+", item)[:1]
