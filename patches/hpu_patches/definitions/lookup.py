"""Look a name up in source files, through re-exports and base classes.

This is far less than `analysis` knows, and light enough for every vLLM process.
"""

import ast
import importlib.machinery
import importlib.util
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Protocol

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_IMPORTS = (ast.Import, ast.ImportFrom)


class Files(Protocol):
    """The files of one top-level package."""

    def find(self, module: str) -> Path | None: ...

    def read(self, path: Path) -> bytes: ...


class SourceFile:
    def __init__(self, module: str, path: Path, text: str) -> None:
        self.module, self.path, self.text = module, path, text

    @cached_property
    def tree(self) -> ast.Module:
        """The syntax tree, which is empty if this Python cannot parse the file."""
        try:
            return parse(self.text)
        except (SyntaxError, ValueError):
            return ast.Module([], [])

    @property
    def shown(self) -> str:
        """The path from the package's own folder on, such as `vllm/v1/request.py`."""
        depth = self.module.count(".") + 1 + (self.path.stem == "__init__")
        return "/".join(self.path.parts[-depth:])

    def origin(self, statement: ast.ImportFrom) -> str:
        """The module that a from-import reads, without leading dots."""
        parts = self.module.split(".") + ["__init__"] * (self.path.stem == "__init__")
        parents = parts[: -statement.level] if statement.level else []
        return ".".join(filter(None, [*parents, statement.module]))


class Definition(NamedTuple):
    """Where a name is defined. A module has an empty `qualname`, and no `statements`."""

    file: SourceFile
    qualname: str = ""
    #: Every statement that binds the name in its scope: each branch, overload and setter.
    statements: tuple[ast.stmt, ...] = ()

    @property
    def target(self) -> str:
        return f"{self.file.module}:{self.qualname}".removesuffix(":")

    @property
    def as_class(self) -> ast.ClassDef | None:
        return next((s for s in reversed(self.statements) if isinstance(s, ast.ClassDef)), None)


class SourceTree:
    """The source of these packages, and of any other that is installed."""

    def __init__(self, packages: Mapping[str, Files] | None = None) -> None:
        self._packages = dict(packages or {})
        self._files: dict[str, SourceFile | None] = {}
        self._under_way: set[tuple[str, str]] = set()

    def file(self, module: str) -> SourceFile | None:
        if module not in self._files:
            files = self._packages.get(module.partition(".")[0], _INSTALLED)
            path = files.find(module)
            self._files[module] = SourceFile(module, path, _text(files, path)) if path else None
        return self._files[module]

    def copy(self) -> "SourceTree":
        other = SourceTree(self._packages)
        other._files.update(self._files)
        return other

    def replace(self, file: SourceFile) -> None:
        self._files[file.module] = file

    def exists(self, name: str) -> bool:
        return self.find(name) is not None

    def find(self, name: str) -> Definition | None:
        """Look up `module` or `module:qualified.name`."""
        module, _, qualname = name.partition(":")
        file = self.file(module)
        found = Definition(file) if file else None
        for step in filter(None, qualname.split(".")):
            found = found and self.member(found, step)
        return found

    def member(self, owner: Definition, name: str) -> Definition | None:
        # Imports and base classes may lead in a circle.
        if (question := (owner.target, name)) in self._under_way:
            return None
        self._under_way.add(question)
        try:
            if owner.qualname:
                return self._inner_member(owner, name)
            return self._module_member(owner.file, name)
        finally:
            self._under_way.discard(question)

    def _module_member(self, file: SourceFile, name: str) -> Definition | None:
        submodule = self.file(f"{file.module}.{name}")
        if name not in file.text and "import *" not in file.text:
            return Definition(submodule) if submodule else None
        body = file.tree.body
        # A module with `__getattr__` tells type checkers what that serves.
        is_lazy = bool(binding_statements(body, "__getattr__"))
        statements = binding_statements(body, name, for_type_checkers=is_lazy)
        if own := tuple(s for s in statements if not isinstance(s, _IMPORTS)):
            return Definition(file, name, own)
        for statement in (*statements, *binding_statements(body, "*")):
            if imported := self._imported(file, statement, name):
                return imported
        if submodule:
            return Definition(submodule)
        is_served = is_lazy and (f'"{name}"' in file.text or f"'{name}'" in file.text)
        return Definition(file, name, tuple(statements)) if statements or is_served else None

    def _imported(self, file: SourceFile, statement: ast.stmt, name: str) -> Definition | None:
        """Other libraries are not followed, since `verify` runs where they are not installed."""
        assert isinstance(statement, _IMPORTS)
        alias = next(a for a in statement.names if bound_by_import(a) in (name, "*"))
        if isinstance(statement, ast.Import):
            module, member = alias.name if alias.asname else name, None
        else:
            module, member = file.origin(statement), name if alias.name == "*" else alias.name
        if module.partition(".")[0] not in ("vllm", file.module.partition(".")[0]):
            return None
        if (origin := self.file(module)) is None:
            return None
        return self.member(Definition(origin), member) if member else Definition(origin)

    def _inner_member(self, owner: Definition, name: str) -> Definition | None:
        """A class's member, or a function's parameter."""
        qualname = f"{owner.qualname}.{name}"
        if (cls := owner.as_class) is None:
            functions = (s for s in owner.statements if isinstance(s, FUNCTIONS))
            nodes = (node for function in functions for node in ast.iter_child_nodes(function.args))
            is_parameter = any(isinstance(node, ast.arg) and node.arg == name for node in nodes)
            return Definition(owner.file, qualname) if is_parameter else None
        if statements := binding_statements(cls.body, name):
            return Definition(owner.file, qualname, tuple(statements))
        for base in cls.bases:
            found: Definition | None = Definition(owner.file)
            for step in [*ast.unparse(base).partition("[")[0].split("."), name]:
                found = self.member(found, step) if found and step.isidentifier() else None
            if found:
                return found
        return Definition(owner.file, qualname) if _sets_on_self(cls, name) else None


def parse(text: str) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Somebody else's invalid escape sequences.
        return ast.parse(text)


def binding_statements(
    body: Iterable[ast.stmt], name: str, *, for_type_checkers: bool = False
) -> list[ast.stmt]:
    """The statements of a module's or a class's body that bind a name."""
    return [s for s in flattened(body, for_type_checkers) if name in names_bound_by(s)]


def flattened(body: Iterable[ast.stmt], for_type_checkers: bool = False) -> Iterator[ast.stmt]:
    """A body's statements, with those in its `if`, `try` and other blocks."""
    for statement in body:
        yield statement
        if isinstance(statement, (*FUNCTIONS, ast.ClassDef)):
            continue
        is_hidden = is_for_type_checkers(statement) and not for_type_checkers
        for block in (statement, *getattr(statement, "handlers", ())):
            for part in ("orelse",) if is_hidden else ("body", "orelse", "finalbody"):
                yield from flattened(getattr(block, part, ()), for_type_checkers)


def is_for_type_checkers(statement: ast.stmt) -> bool:
    test = statement.test if isinstance(statement, ast.If) else None
    return "TYPE_CHECKING" in (getattr(test, "id", ""), getattr(test, "attr", ""))


def names_bound_by(statement: ast.stmt) -> list[str]:
    if isinstance(statement, (*FUNCTIONS, ast.ClassDef)):
        return [statement.name]
    if isinstance(statement, _IMPORTS):
        return [bound_by_import(alias) for alias in statement.names]
    if isinstance(statement, ast.Assign):
        targets = statement.targets
    elif isinstance(statement, ast.AnnAssign | ast.AugAssign):
        targets = [statement.target]
    else:
        return []
    nodes = (node for target in targets for node in ast.walk(target))
    return [n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]


def bound_by_import(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _sets_on_self(cls: ast.ClassDef, name: str) -> bool:
    return any(
        isinstance(node, ast.Attribute)
        and isinstance(node.ctx, ast.Store)
        and (getattr(node.value, "id", ""), node.attr) == ("self", name)
        for node in ast.walk(cls)
    )


def _text(files: Files, path: Path) -> str:
    """A folder and a compiled module have no text."""
    try:
        return importlib.util.decode_source(files.read(path)) if path.suffix == ".py" else ""
    except (OSError, SyntaxError, ValueError):
        return ""


class _Installed:
    """The packages of this environment. `find_spec` would import a module's parents."""

    def find(self, module: str) -> Path | None:
        package, *rest = module.split(".")
        spec = getattr(sys.modules.get(package), "__spec__", None)
        try:
            spec = spec or importlib.util.find_spec(package)
        except (ImportError, ValueError):
            return None
        if spec is None:
            return None
        if not spec.submodule_search_locations:
            return None if rest else Path(spec.origin or package)
        folders = [Path(root, *rest) for root in spec.submodule_search_locations]
        suffixes = importlib.machinery.all_suffixes()
        files = [folder / "__init__.py" for folder in folders]
        files += [Path(f"{folder}{suffix}") for folder in folders if rest for suffix in suffixes]
        # A deleted package may have left a folder with nothing but __pycache__.
        namespaces = (folder for folder in folders if any(folder.rglob("*.py")))
        return next(filter(Path.is_file, files), None) or next(namespaces, None)

    def read(self, path: Path) -> bytes:
        return path.read_bytes()


_INSTALLED = _Installed()
