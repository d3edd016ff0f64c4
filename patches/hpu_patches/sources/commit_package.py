"""The `vllm` package as one commit has it, read from git's objects."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

from hpu_patches.errors import InputError
from hpu_patches.sources.packages import (
    CLUTTER,
    SourcePackage,
    Unread,
    can_be_imported,
    is_made_by_build,
)
from hpu_patches.sources.repository import Commit, FileChange, Repository


@dataclass(frozen=True, kw_only=True)
class CommitPackage(SourcePackage):
    """Its paths are those of a checkout at `path`, but no file is there."""

    repository: Repository = field(compare=False)
    #: The blob id of each Python file, by a path such as `vllm/v1/request.py`.
    blobs: dict[str, str] = field(compare=False, repr=False)

    @classmethod
    def at(cls, commit: Commit, root: Path) -> "CommitPackage":
        repository = commit.repository
        files = repository.files(commit, "vllm")
        if "vllm/__init__.py" not in files:
            raise InputError(
                f"the commit {commit} of {repository.name} is not vLLM's source: it has no "
                "vllm/__init__.py"
            )
        blobs = {path: blob for path, blob in files.items() if module_at(path)}
        repository.prefetch([commit], set(blobs.values()))
        return cls("vllm", root / "vllm", repository=repository, blobs=blobs)

    def after(self, changes: Iterable[FileChange]) -> "CommitPackage":
        """The package of a later commit, at the same path. Git is not asked."""
        blobs = dict(self.blobs)
        for path, _, blob in changes:
            if blob and module_at(path):
                blobs[path] = blob
            else:
                blobs.pop(path, None)
        return CommitPackage(self.name, self.path, repository=self.repository, blobs=blobs)

    @property
    def home(self) -> str:
        return str(self.repository.folder)

    @cached_property
    def stamps(self) -> dict[str, str]:
        return {name: self.blobs[file] for name, file in self._files.items()}

    def read(self, path: Path | str) -> bytes:
        return self.repository.read(self.blobs[self._inner(path)])

    def digest(self, path: Path) -> str | None:
        return self.blobs.get(self._inner(path))

    def find(self, module: str) -> Path | None:
        if file := self._files.get(module):
            return self.path.parent / file
        is_folder = module in self._folders
        return self.path.parent / module.replace(".", "/") if is_folder else None

    def relative(self, path: Path) -> str:
        return self._inner(path)

    def _inner(self, path: Path | str) -> str:
        """All commits' paths are equally long up to `vllm/`, so any of them will do here."""
        return str(path)[len(str(self.path)) - len(self.name) :]

    @cached_property
    def _files(self) -> dict[str, str]:
        # Sorted by length, a package comes after a module of its name, and wins as in Python.
        files = {module_at(file) or "": file for file in sorted(self.blobs, key=len)}
        return dict(sorted(files.items()))

    @cached_property
    def _folders(self) -> set[str]:
        homes = {file.rpartition("/")[0] for file in self.blobs}
        parts = [home.split("/") for home in homes]
        return {".".join(each[: depth + 1]) for each in parts for depth in range(len(each))}

    @cached_property
    def _listing(self) -> tuple[dict[str, str], list[Unread]]:
        root = str(self.path.parent)
        return {name: f"{root}/{file}" for name, file in self._files.items()}, []


@cache
def module_at(path: str) -> str | None:
    """The name of the module of vLLM's that a path in its repository holds, if any."""
    parts = path.removesuffix(".py").removesuffix("/__init__").split("/")
    if parts[0] != "vllm" or not path.endswith(".py") or path == "vllm.py":
        return None
    if any(part in CLUTTER or not can_be_imported(part) for part in parts):
        return None
    name = ".".join(parts)
    return None if is_made_by_build(name) else name
