"""Find a plugin's packages on disk, without importing them."""

import importlib.util
import sys
from collections.abc import Collection, Iterator
from pathlib import Path

from hpu_patches.analysis import Package
from hpu_patches.errors import InputError
from hpu_patches.manifest import Manifest

_NOT_SHIPPED = {
    *("benchmarks", "build", "conftest", "docs", "examples", "noxfile", "scripts", "setup"),
    *("test", "tests", "tools", "vllm"),
}
_NEVER_A_PLUGIN = {"vllm", "torch", "transformers", "numpy", "hpu_patches"}


def source_packages(path: Path) -> list[Package]:
    """The packages that `--source` names: a package, a project's folder or one file."""
    try:
        packages = [package for package in _packages_in(path.resolve()) if package.modules]
    except OSError as error:
        raise InputError(f"cannot read --source {path}: {error.strerror or error}") from error
    if not packages:
        raise InputError(f"--source {path} holds no Python code")
    if any(package.name == "vllm" for package in packages):
        raise InputError(f"--source {path} is vLLM itself. Give it to --vllm, and a plugin here.")
    return packages


def manifest_packages(manifest: Manifest, skip: Collection[str] = ()) -> list[Package]:
    """The packages that hold a manifest's code. Those that cannot be found are left out."""
    found: dict[str, Package] = {}
    for reference, file in _references(manifest):
        name = reference.partition(":")[0].partition(".")[0]
        if name in (*found, *skip, *_NEVER_A_PLUGIN) or name in sys.stdlib_module_names:
            continue
        if path := _beside(file.resolve().parent, name) or _installed(name):
            found[name] = Package(name, path)
    return list(found.values())


def _references(manifest: Manifest) -> Iterator[tuple[str, Path]]:
    if plugin := manifest.plugin:
        yield from ((name, plugin.file) for name in (plugin.platform, plugin.activate) if name)
    for entry in manifest.entries:
        if impl := getattr(entry, "impl", None):
            yield impl, entry.file


def _beside(folder: Path, name: str) -> Path | None:
    if folder.name == name and (folder / "__init__.py").is_file():
        return folder
    for parent in (folder, folder / "src"):
        if (parent / name / "__init__.py").is_file():
            return parent / name
        if (parent / f"{name}.py").is_file():
            return parent / f"{name}.py"
    return None


def _installed(name: str) -> Path | None:
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return None
    if spec and spec.submodule_search_locations:
        return Path(next(iter(spec.submodule_search_locations)))
    return Path(spec.origin) if spec and spec.origin and spec.origin.endswith(".py") else None


def _packages_in(path: Path) -> list[Package]:
    if path.is_file() and path.suffix != ".py":
        return []
    if path.is_file() or (path / "__init__.py").is_file():
        # A part of a package is read with the whole, which its relative imports need.
        while (path.parent / "__init__.py").is_file() and path.parent != path:
            path = path.parent
        return [Package(path.name.removesuffix(".py").replace(".", "_"), path)]
    parents = [path, path / "src"] if (path / "src").is_dir() else [path]
    children = [child for parent in parents for child in sorted(parent.iterdir())]
    is_project = any(
        child.name in ("pyproject.toml", "setup.py", "setup.cfg") for child in children
    )
    packages = [
        Package(child.stem, child)
        for child in children
        if child.stem.isidentifier()
        and child.stem not in _NOT_SHIPPED
        and (child.suffix == ".py" or (child / "__init__.py").is_file())
    ]
    if packages and (is_project or all(package.path.is_dir() for package in packages)):
        return packages
    return [Package(path.name.replace(".", "_"), path)]
