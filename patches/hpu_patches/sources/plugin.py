"""Find a plugin's packages on disk, without importing them."""

import importlib.util
import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path

from hpu_patches.errors import InputError
from hpu_patches.manifest import Manifest
from hpu_patches.manifest.references import code_folders
from hpu_patches.sources.layout import (
    NEVER_A_PLUGIN,
    TEST_NAMES,
    TESTS,
    is_project,
    layout_of,
)
from hpu_patches.sources.packages import VLLM_ITSELF, SourcePackage, Unread


@dataclass(frozen=True)
class Selection:
    """What to read beside a run's first source."""

    more_sources: tuple[Path, ...] = ()
    tests: bool = False


@dataclass(frozen=True)
class PluginSources:
    """The packages that are read, and the Python code in and beside them that is not."""

    packages: list[SourcePackage]
    unread: list[Unread]
    #: The paths that the user named. Other code counts only where a manifest leads to it.
    named: tuple[Path, ...] = ()
    #: Those of the packages that are tests.
    tests: tuple[SourcePackage, ...] = ()

    @property
    def file_count(self) -> int:
        return sum(len(package.files) for package in self.packages)

    def without_tests(self) -> "PluginSources":
        paths = {package.path for package in self.tests}
        packages = [package for package in self.packages if package.path not in paths]
        return PluginSources(packages, self.unread, tuple(p for p in self.named if p not in paths))


def find_plugin(
    source: Path | None,
    manifest: Manifest | None = None,
    *,
    selection: Selection | None = None,
    flag: str = "--source ",
) -> PluginSources:
    """The packages in the sources, then those that hold the manifest's code, then the tests.

    A source is a project's folder, a package, a part of one, or a file. Errors call it `flag`.
    """
    selection = selection or Selection()
    sources = [source, *selection.more_sources] if source else []
    packages, unread = _packages_of_all(sources, flag)
    known = {package.name for package in packages} | NEVER_A_PLUGIN
    for module, file in _named_modules(manifest) if manifest else ():
        name = module.partition(".")[0]
        if name in known:
            continue
        if package := _beside(file.resolve().parent, name) or _installed(name, module):
            packages.append(package)
        else:
            unread.append(Unread(Path(name), "a package that the manifest names, found nowhere"))
        known |= {name}
    tests = _tests_of(packages, unread) if selection.tests else []
    packages += tests
    read = {package.path for package in packages}
    unread = [item for item in unread if item.path not in read]
    unread += [item for package in packages for item in package.unread]
    named = (*map(real_path, sources), *(package.path for package in tests))
    return PluginSources(packages, sorted(set(unread)), named, tuple(tests))


def real_path(source: Path) -> Path:
    """An absolute path without links, but for one that places a folder or a file in a package."""
    for part in (source.absolute(), *source.absolute().parents):
        if part.is_symlink() and (part.parent / "__init__.py").is_file():
            return real_path(part.parent) / source.absolute().relative_to(part.parent)
    return Path(os.path.realpath(source, strict=True))


def _packages_of_all(sources: list[Path], flag: str) -> tuple[list[SourcePackage], list[Unread]]:
    by_name: dict[str, SourcePackage] = {}
    unread = []
    for source in sources:
        packages, left_out = _packages_in(source, f"{flag}{source}")
        unread += left_out
        for package in packages:
            first = by_name.setdefault(package.name, package)
            if first.path != package.path:
                raise InputError(
                    f"{first.path} and {package.path} are both a package called {package.name}. "
                    "Check each in a run of its own."
                )
    return list(by_name.values()), unread


def _tests_of(packages: list[SourcePackage], unread: list[Unread]) -> list[SourcePackage]:
    """The tests beside the packages, or at the top of their projects."""
    paths = [item.path for item in unread if item.reason == TESTS]
    for package in packages:
        project = next(filter(is_project, package.path.parents), package.path.parent)
        for folder in (package.path.parent, project):
            paths += [folder / name for name in TEST_NAMES] + [folder / "conftest.py"]
    read, taken = {package.path for package in packages}, {package.name for package in packages}
    tests = []
    for path in dict.fromkeys(path for path in paths if path not in read):
        names = chain([path.stem], (f"{path.stem}_{number}" for number in count(2)))
        package = SourcePackage(next(name for name in names if name not in taken), path)
        if (path.is_dir() or path.suffix == ".py") and path.exists() and package.files:
            tests.append(package)
            taken.add(package.name)
    return tests


def _packages_in(source: Path, label: str) -> tuple[list[SourcePackage], list[Unread]]:
    try:
        layout = layout_of(real_path(source))
    except OSError as error:
        raise InputError(f"cannot read {label}: {error.strerror or error}") from error
    packages = [package for package in layout.packages.values() if package.files]
    holds_vllm = any(
        item.reason == VLLM_ITSELF and (item.path / "version.py").is_file()
        for item in layout.unread
    )
    if "vllm" in layout.packages or (holds_vllm and all(p.path.is_file() for p in packages)):
        raise InputError(f"{label} is vLLM itself. Give it to --vllm, and a plugin here.")
    if not packages:
        left_out = "".join(f"\n  left out: {path} ({why})" for path, why in layout.unread)
        advice = " of a plugin. To have a folder read, name it directly." if left_out else ""
        raise InputError(f"{label} holds no Python code{advice}{left_out}")
    return packages, layout.unread


def _named_modules(manifest: Manifest) -> Iterator[tuple[str, Path]]:
    """Each module that a manifest takes code from, with the file that names it."""
    if plugin := manifest.plugin:
        for name in filter(None, (plugin.platform, plugin.activate)):
            yield name.partition(":")[0], plugin.file
    for entry in manifest.entries:
        if impl := getattr(entry, "impl", None):
            yield impl.partition(":")[0], entry.file


def _beside(folder: Path, name: str) -> SourcePackage | None:
    """The package next to a manifest, or around it."""
    paths = [home / leaf for home in code_folders(folder, name) for leaf in (name, f"{name}.py")]
    candidates = [SourcePackage(name, path) for path in paths]
    homes = {package: home for package in candidates if (home := package.find(name))}
    # As in Python, a folder without `__init__.py` counts only if nothing else has the name.
    return min(homes, key=lambda package: homes[package].is_dir(), default=None)


def _installed(name: str, module: str) -> SourcePackage | None:
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return None
    if spec is None:
        return None
    if not spec.submodule_search_locations:
        is_source = spec.origin and spec.origin.endswith(".py")
        return SourcePackage(name, Path(spec.origin or "")) if is_source else None
    # The other portions of a namespace package belong to other distributions.
    portions = [SourcePackage(name, Path(path)) for path in spec.submodule_search_locations]
    return next((portion for portion in portions if portion.find(module)), portions[0])
