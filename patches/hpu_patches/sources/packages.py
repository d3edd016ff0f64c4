"""A top-level package on disk: which modules it has, and in which files. Nothing is parsed."""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

# Compiled or vendored by vLLM's build, so present in a wheel but not in an sdist or a checkout.
_BUILT = re.compile(
    r"vllm\.(_version|_\w*C(_\w+)?|_rust\w*|\w*_allocator|spinloop|third_party|vllm_flash_attn)"
    r"(\.|$)"
)
#: Folders that nobody would expect to be read, so leaving them out is not worth a word.
CLUTTER = frozenset({".git", "__pycache__", "node_modules"})
VLLM_ITSELF = "vLLM's own package"
_NOT_PYTHON = {".pyi": "a type stub", ".pyx": "Cython", ".ipynb": "a notebook"}


class Unread(NamedTuple):
    """A file or folder that may hold Python code and was left out. `reason` is a noun phrase."""

    path: Path
    reason: str


@dataclass(frozen=True)
class SourcePackage:
    """The package `name` in the folder `path`, or the single module in that file.

    A namespace package may go on in other folders, its `portions`.
    """

    name: str
    path: Path
    portions: tuple[Path, ...] = ()

    @cached_property
    def files(self) -> dict[str, Path]:
        """Each module's file by the module's name, sorted by name."""
        return {name: Path(file) for name, file in self.file_names.items()}

    @property
    def file_names(self) -> dict[str, str]:
        """The same as text. For vLLM, making the paths takes longer than listing the folders."""
        return self._listing[0]

    @property
    def unread(self) -> list[Unread]:
        """What lies inside the package's folder and is not among its `files`."""
        return self._listing[1]

    @property
    def home(self) -> str:
        """What the package has in common with its earlier and later states."""
        return str(self.path)

    @cached_property
    def stamps(self) -> dict[str, str]:
        """For each module, a text that changes when its file does. No file is read for it."""
        stamps = dict.fromkeys(self.file_names, "")
        for name, file in self.file_names.items():
            with suppress(OSError):
                status = os.stat(file)  # noqa: PTH116
                stamps[name] = f"{status.st_size} {status.st_ctime_ns} {status.st_ino}"
        return stamps

    @cached_property
    def stamp(self) -> str:
        """Changes when any file of the package does."""
        return hashlib.blake2b(repr((self.home, self.stamps)).encode()).hexdigest()

    def read(self, path: Path | str) -> bytes:
        """The content of one of the package's files, which need not be on disk. Raises OSError."""
        with open(path, "rb", buffering=0) as stream:  # noqa: PTH123
            return stream.read()

    def digest(self, path: Path) -> str | None:
        """A digest of a file's content, if one is known without reading it."""
        return None

    def find(self, module: str) -> Path | None:
        """A module's file, or its folder if it is a package without `__init__.py`."""
        first, *rest = module.split(".")
        if first != self.name or not all(part and "/" not in part for part in rest):
            return None
        if os.path.isfile(self.path):  # noqa: PTH113 (never raises, unlike Path.is_file)
            return None if rest else self.path
        folders = [root.joinpath(*rest) for root in self._roots]
        for folder in folders:
            files = [folder / "__init__.py", *([Path(f"{folder}.py")] if rest else [])]
            if file := next(filter(os.path.isfile, files), None):
                return file
        # A checkout keeps the folder of a deleted package for as long as it holds __pycache__.
        return next(filter(holds_code, folders), None)

    def may_exist(self, module: str) -> bool:
        """Whether a module may be importable with no source here.

        A compiled extension is, and so is what another distribution adds to a namespace package.
        """
        if self.name == "vllm":
            is_vendored = module.startswith("vllm.third_party") and self.find(module)
            return bool(_BUILT.match(module)) and not is_vendored
        *folders, last = module.split(".")[1:] or [""]
        if not last.isidentifier() or self.find(module):
            return False
        if any(any(root.joinpath(*folders).glob(f"{last}.*so")) for root in self._roots):
            return True
        levels = [self.path.joinpath(*folders[:depth]) for depth in range(len(folders) + 1)]
        return self.path.is_dir() and not any(any(level.glob("*.py")) for level in levels)

    def relative(self, path: Path) -> str:
        """The path from the package's own folder on, such as `vllm/v1/request.py`."""
        root = next(root for root in self._roots if path.is_relative_to(root))
        return path.relative_to(root.parent).as_posix()

    @property
    def _roots(self) -> tuple[Path, ...]:
        return (self.path, *self.portions)

    @cached_property
    def _listing(self) -> tuple[dict[str, str], list[Unread]]:
        if os.path.isfile(self.path):  # noqa: PTH113
            return {self.name: str(self.path)}, []
        files: dict[str, str] = {}
        unread: list[Unread] = []
        for root in self._roots:
            for name, path in _Walk(root, unread).modules(str(root), self.name):
                if is_made_by_build(name):
                    continue
                if files.setdefault(name, path) is not path:
                    unread.append(Unread(Path(path), f"a second module called {name}"))
        return dict(sorted(files.items())), sorted(unread)


def can_be_imported(name: str) -> bool:
    """`importlib` takes more than `import` does, such as `my-model`. `x copy` is a stray copy."""
    return "." not in name and " " not in name


def is_made_by_build(module: str) -> bool:
    return bool(_BUILT.match(module)) and not module.startswith("vllm.third_party")


def holds_code(folder: Path | str) -> bool:
    """Whether there is a Python file anywhere below a folder."""
    for _, folders, files in os.walk(folder):
        if any(name.endswith(".py") for name in files):
            return True
        folders[:] = [name for name in folders if name not in CLUTTER]
    return False


def why_not_source(folder: Path) -> str | None:
    """What a folder is, if its Python files are copies or other people's wherever it lies."""
    if os.path.exists(f"{folder}/__init__.py"):  # noqa: PTH110 (never raises)
        return VLLM_ITSELF if _is_copy_of_vllm(folder) else None
    with suppress(OSError):
        names = {child.name for child in folder.iterdir()}
        if names & {"pyvenv.cfg", "conda-meta"} or folder.name in (
            "site-packages",
            "dist-packages",
        ):
            return "a virtual environment"
        is_built = any(name == "lib" or name.startswith(("lib.", "bdist.")) for name in names)
        if "CMakeCache.txt" in names or (is_built and "build" in folder.name):
            return "a build's output"
    return None


def _is_copy_of_vllm(folder: Path) -> bool:
    """Many plugins have a subpackage called `vllm`, but not with these files."""
    marks = ("_version.py",), ("version.py", "envs.py", "sampling_params.py")
    return folder.name == "vllm" and any(
        all((folder / name).is_file() for name in names) for names in marks
    )


class _Walk:
    """Lists one folder's modules. It follows links, but enters no folder twice."""

    def __init__(self, root: Path, unread: list[Unread]) -> None:
        self._entered = [Path(os.path.realpath(root))]
        self._unread = unread

    def modules(self, folder: str, package: str) -> Iterator[tuple[str, str]]:
        """A package comes before a file of the same name, since it is the one that imports."""
        try:
            with os.scandir(folder) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except OSError as error:
            self._unread.append(Unread(Path(folder), f"a folder that is closed: {error.strerror}"))
            return
        without_init = []
        for entry in entries:
            stem, path = entry.name.removesuffix(".py"), entry.path
            if entry.name in CLUTTER:
                continue
            is_link = entry.is_symlink()
            if os.path.isdir(path) if is_link else entry.is_dir():  # noqa: PTH112
                if self._may_enter(Path(path), is_link):
                    inner = self.modules(path, f"{package}.{entry.name}")
                    if os.path.exists(f"{path}/__init__.py"):  # noqa: PTH110
                        yield from inner
                    else:
                        without_init.append(inner)
            elif stem == entry.name:
                if is_link and stem.isidentifier() and not os.path.exists(path):  # noqa: PTH110
                    self._unread.append(Unread(Path(path), "a link that leads nowhere"))
                elif kind := _NOT_PYTHON.get(Path(entry.name).suffix):
                    self._unread.append(Unread(Path(path), kind))
            elif not can_be_imported(stem):
                self._unread.append(Unread(Path(path), "a name that cannot be imported"))
            elif is_link or entry.is_file():
                yield package if stem == "__init__" else f"{package}.{stem}", path
            else:
                self._unread.append(Unread(Path(path), "not a regular file"))
        for inner in without_init:
            yield from inner

    def _may_enter(self, folder: Path, is_link: bool) -> bool:
        reason = why_not_source(folder)
        if reason is None and not can_be_imported(folder.name):
            reason = "a name that cannot be imported"
        if reason is None and is_link:
            real = Path(os.path.realpath(folder))
            if any(real.is_relative_to(seen) for seen in self._entered):
                reason = "a link to a folder that is read already"
            elif self._entered[0].is_relative_to(real):
                reason = "a link to a folder above it"
            else:
                self._entered.append(real)
        if reason and holds_code(folder):
            self._unread.append(Unread(folder, reason))
        return reason is None
