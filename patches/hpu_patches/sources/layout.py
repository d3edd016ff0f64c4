"""Tell which folders of a project are packages, and what Python calls them.

`acme/plug/__init__.py` is the package `acme.plug`, and `python/plug/__init__.py` is `plug`. Only
the build knows for sure, so this goes by how the project spells its own name: in its imports, and
in its entry points.
"""

import os
import re
import sys
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from hpu_patches.manifest.references import SOURCE_FOLDERS
from hpu_patches.sources.entry_points import declared_entry_points
from hpu_patches.sources.packages import (
    CLUTTER,
    VLLM_ITSELF,
    SourcePackage,
    Unread,
    holds_code,
    why_not_source,
)

#: Packages that a manifest or a plugin may name, and that are never the plugin's own.
NEVER_A_PLUGIN = frozenset(
    {"vllm", "torch", "transformers", "numpy", "hpu_patches", *sys.stdlib_module_names}
)

TEST_NAMES = ("tests", "test", "testing", "e2e")
TESTS = "tests"

_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg", ".git")
_NOT_SHIPPED = {
    name: reason
    for reason, names in {
        TESTS: " ".join(["conftest", *TEST_NAMES]),
        "documentation or examples": "benchmark benchmarks doc docs example examples samples",
        "tooling": "ci cmake csrc docker noxfile scripts setup tools",
        "a build's output": "_build build dist",
        "other projects' code": "3rdparty extern external third_party thirdparty vendor",
    }.items()
    for name in names.split()
}
_IMPORT = re.compile(rb"\n[ \t]*(?:from|import)[ \t]+([\w.]+)")


@dataclass
class Layout:
    """The packages in a folder, and the Python code beside them that was left out."""

    packages: dict[str, SourcePackage] = field(default_factory=dict)
    unread: list[Unread] = field(default_factory=list)

    def add(self, path: Path) -> None:
        name = path.name.removesuffix(".py").replace(".", "_")
        first = self.packages.get(name)
        if first is None:
            self.packages[name] = SourcePackage(name, path)
        elif _is_namespace(first.path) and _is_namespace(path):
            self.packages[name] = SourcePackage(name, first.path, (*first.portions, path))
        else:
            self.unread.append(Unread(path, f"a second package called {name}"))


def layout_of(path: Path) -> Layout:
    """What a user means by a path: a project, a package, a part of one, or a single file."""
    layout = Layout()
    if path.is_file() and path.suffix != ".py":
        return layout
    # A part of a package is read with the whole, which its imports need.
    top = _top_package(path)
    if top == path and path.is_dir() and _holds_packages(path):
        _search(path, layout)
    else:
        layout.add(top)
    return layout


def is_project(folder: Path) -> bool:
    return any(os.path.lexists(folder / name) for name in _PROJECT_FILES)


def _is_regular(folder: Path) -> bool:
    return os.path.isfile(folder / "__init__.py")  # noqa: PTH113 (never raises)


def _is_namespace(path: Path) -> bool:
    return path.is_dir() and not _is_regular(path)


def _top_package(path: Path) -> Path:
    top, name = path, path.name.removesuffix(".py")
    spelled: set[str] | None = None
    for parent in path.parents:
        if is_project(parent) and (not _is_regular(parent) or _holds_packages(parent)):
            break
        name = f"{parent.name}.{name}"
        if _is_regular(parent) and (top.parent == parent or not is_project(path)):
            top = parent
        elif not parent.name.isidentifier():
            break
        else:
            spelled = _imports_in(path) if spelled is None else spelled
            head = name.split(".")[:2]
            if head[0] not in NEVER_A_PLUGIN and any(s.split(".")[:2] == head for s in spelled):
                top = parent
    return top


def _holds_packages(folder: Path) -> bool:
    """Whether the folder that the user named belongs on `sys.path`, or is itself a package."""
    if not _is_regular(folder):
        if is_project(folder) or any((folder / name).is_dir() for name in SOURCE_FOLDERS[:2]):
            return True
        verdict = _is_on_path(folder)
        loose = [file for file in folder.glob("*.py") if file.stem not in _NOT_SHIPPED]
        return (not loose and _leads_to_package(folder)) if verdict is None else verdict
    # Some projects keep a stray `__init__.py` beside their `pyproject.toml`.
    return is_project(folder) and bool(_is_on_path(folder))


def _is_on_path(folder: Path) -> bool | None:
    """Whether the code in a folder imports its neighbours without that folder's name."""
    first_names = {name.partition(".")[0] for name in _imports_in(folder)} - NEVER_A_PLUGIN
    children = {child.name.removesuffix(".py") for child in folder.iterdir()}
    if folder.name in first_names - children:
        return False
    return bool(first_names & (children | _outermost_packages(folder))) or None


def _outermost_packages(folder: Path) -> set[str]:
    files = SourcePackage("code", folder).files.values()
    homes = {file.parent for file in files if file.name == "__init__.py"} - {folder}
    return {home.name for home in homes if homes.isdisjoint(home.parents)}


def _imports_in(path: Path) -> set[str]:
    """The modules that the code below a path imports, and those that entry points name."""
    names = _named_by_entry_points(path)
    for file in SourcePackage("code", path).files.values():
        with suppress(OSError):
            names.update(name.decode() for name in _IMPORT.findall(b"\n" + file.read_bytes()))
    return names


def _named_by_entry_points(path: Path) -> set[str]:
    project = next(filter(is_project, (path, *path.parents)), path)
    return {point.value.partition(":")[0] for point in declared_entry_points(project)}


def _leads_to_package(folder: Path) -> bool:
    return _is_regular(folder) or bool(_outermost_packages(folder))


def _search(project: Path, layout: Layout) -> None:
    """Add the packages below a folder, the shallowest first."""
    pending, entered, scripts = deque([project]), {project.resolve()}, []
    while pending:
        folder = pending.popleft()
        named = {name.partition(".")[0] for name in _named_by_entry_points(folder)}
        for child in sorted(folder.iterdir()):
            if child.is_symlink() and child.name.isidentifier() and not os.path.exists(child):  # noqa: PTH110
                layout.unread.append(Unread(child, "a link that leads nowhere"))
            elif not _is_code(child):
                continue
            elif reason := _why_left_out(child, named):
                layout.unread.append(Unread(child, reason))
            elif child.is_file() or child.name in named or _is_package(child):
                layout.add(child)
            elif not _is_container(child):
                scripts.append(child)
            elif child.resolve() not in entered and not project.is_relative_to(child.resolve()):
                entered.add(child.resolve())
                pending.append(child)
    _sort_scripts(scripts, layout)


def _is_code(path: Path) -> bool:
    if os.path.isdir(path):  # noqa: PTH112 (never raises)
        return path.name not in CLUTTER and (holds_code(path) or _leads_to_package(path))
    return path.suffix == ".py" and path.name != "__init__.py" and os.path.isfile(path)  # noqa: PTH113


def _why_left_out(path: Path, named: set[str]) -> str | None:
    name = path.name.removesuffix(".py")
    if name == "vllm" or (_is_regular(path / "vllm") and is_project(path)):
        return VLLM_ITSELF
    if name in named:
        return None
    if reason := why_not_source(path) or _NOT_SHIPPED.get(name):
        return reason
    if name.startswith(".") or (path.is_file() and not name.isidentifier()):
        return "a name that cannot be imported"
    return None


def _is_package(folder: Path) -> bool:
    if _is_regular(folder):
        return not _holds_packages(folder)
    if is_project(folder) or not folder.name.isidentifier() or not _leads_to_package(folder):
        return False
    verdict = _is_on_path(folder)
    if verdict is None:
        holds_projects = any(map(is_project, folder.iterdir()))
        return folder.name not in SOURCE_FOLDERS and not holds_projects
    return not verdict


def _is_container(folder: Path) -> bool:
    return folder.name in SOURCE_FOLDERS or is_project(folder) or _leads_to_package(folder)


def _sort_scripts(folders: list[Path], layout: Layout) -> None:
    """A folder with no `__init__.py` at all is a package if it is imported, or is all there is."""
    if not folders:
        return
    found = [package.path for package in layout.packages.values()]
    has_package = any(path.is_dir() for path in found)
    imported = {name.partition(".")[0] for path in found + folders for name in _imports_in(path)}
    for folder in folders:
        if folder.name in imported - NEVER_A_PLUGIN or not has_package:
            layout.add(folder)
        else:
            layout.unread.append(Unread(folder, "scripts that no package imports"))
