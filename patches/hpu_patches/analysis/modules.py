"""Packages and modules on disk. A file is parsed only as far as somebody asks about it."""

import ast
import hashlib
import importlib.util
from array import array
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any

from hpu_patches.analysis import outline as outlines
from hpu_patches.analysis import skeleton, store, syntax
from hpu_patches.analysis.memo import Reads
from hpu_patches.analysis.outline import ANY_NAME, Binding, Scope
from hpu_patches.analysis.words import WordIndex
from hpu_patches.sources.packages import SourcePackage

# A file's syntax tree and sites take about 200 times its size. vLLM's largest is under 0.5 MB.
MAX_FILE_SIZE = 2_000_000
TOO_LARGE = f"it is larger than the limit of {MAX_FILE_SIZE // 1_000_000} MB"


class Module:
    """One Python file, or a folder without `__init__.py`."""

    def __init__(self, package: "Package", name: str, path: Path) -> None:
        self.package = package
        self.name = name
        self.path = path
        self.is_package = path.name == "__init__.py" or path.suffix != ".py"
        self.is_upstream = package.name == "vllm"
        self._statements: dict[tuple[int, int], ast.stmt] = {}
        self._headers: dict[tuple[int, int], ast.stmt] = {}
        self._members: dict[int, Scope] = {}
        #: What the layers above have worked out from this file alone, such as its frames.
        self.derived: dict[Hashable, Any] = {}
        #: The same file, for reading what has been noted otherwise. See `analysis.noting`.
        self.unnoted = self

    def __repr__(self) -> str:
        return f"<Module {self.name}>"

    @property
    def fault(self) -> tuple[int, str] | None:
        """The line and the cause, once the file has turned out to be unreadable."""
        return self.package.faults.get(self)

    @cached_property
    def file(self) -> str:
        """The path from the package's own folder on, such as `vllm/v1/request.py`."""
        return self.package.source.relative(self.path)

    @cached_property
    def content(self) -> bytes:
        return self._read()

    @cached_property
    def text(self) -> str:
        try:
            # A search reads thousands of vLLM's files, whose bytes nobody needs again.
            return importlib.util.decode_source(self._read() if self.is_upstream else self.content)
        except (SyntaxError, ValueError, LookupError) as error:
            self.package.faults[self] = (1, str(error))
            return ""

    @cached_property
    def lines(self) -> list[str]:
        """This list has twice the text's size, so a search of vLLM uses `between` instead."""
        return self.text.split("\n")

    @cached_property
    def _lengths(self) -> Sequence[int]:
        """For each number of lines from the top, their length without the breaks."""
        return array("L", accumulate(map(len, self.text.split("\n")), initial=0))

    @cached_property
    def tree(self) -> ast.Module:
        """The whole syntax tree, which is empty if the file does not parse."""
        return self._parse()

    @cached_property
    def digest(self) -> str:
        if known := self.package.source.digest(self.path):
            return known
        content = self._read() if self.is_upstream else self.content
        return hashlib.sha256(content).hexdigest()[:32]

    @cached_property
    def scope(self) -> Scope:
        """The outline of the module's top level. Ask `members` for what its classes bind."""
        scope = self._stored(
            self.digest, lambda: outlines.outline(self.top_level(), not self.is_upstream)
        )
        return {ANY_NAME: [Binding("variable", 1, 1, 1, 0)]} if self.fault else scope

    def members(self, cls: Binding) -> Scope:
        """The outline of a class: what its body binds, and what its methods set on `self`."""
        if cls.members is not None or cls.kind != "class":
            return cls.members or {}
        if cls.line not in self._members:
            self._members[cls.line] = self._shared_outline(cls)
        return self._members[cls.line]

    def top_level(self) -> ast.Module:
        """The syntax tree. In vLLM, most functions and classes have an empty body in it."""
        if self.is_upstream and "tree" not in vars(self):
            with suppress(*syntax.PARSE_ERRORS):
                return syntax.parse(skeleton.module_skeleton(self.text))
        return self.tree

    def statement(self, binding: Binding) -> ast.stmt:
        """The statement that makes a binding. Nothing else of the file is parsed for it."""
        key = binding.line, binding.column
        if key not in self._statements:
            alone = None if "tree" in vars(self) else self._parse_alone(binding)
            self._statements[key] = alone or syntax.statement_at(self.tree.body, *key)
        return self._statements[key]

    def header(self, function: Binding) -> ast.stmt:
        """Like `statement`, but the body may be cut short. Most calls need only the signature."""
        key = function.line, function.column
        if key in self._statements or "tree" in vars(self):
            return self.statement(function)
        if key not in self._headers:
            alone = self._parse_alone(function, skeleton.function_skeleton)
            self._headers[key] = alone or self.statement(function)
        return self._headers[key]

    def text_of(self, binding: Binding) -> str:
        """The lines of the statement that makes a binding, with its decorators."""
        return self.between(binding.start, binding.end)

    def between(self, first: int, last: int) -> str:
        """The text from one line to another, without the last line's break."""
        lengths = self._lengths
        last = min(last, len(lengths) - 1)
        if first > last:
            return ""
        return self.text[lengths[first - 1] + first - 1 : lengths[last] + last - 1]

    def searched_for(self, word: str) -> "Module":
        """The file, for a search that looks only at the statements which hold a word."""
        return self

    def asked(self, role: str, word: str = "") -> "Module":
        """The file, for a question that `analysis.differences` knows how to compare."""
        return self

    def depend_on(self, binding: Binding | None = None) -> None:
        """Say that something in `derived` rests on a definition, or else on the whole file."""

    def adopt(self, statement: ast.stmt) -> None:
        """Make `statement` answer for a node that the file does not spell so, such as a lambda."""
        self._statements[statement.lineno, statement.col_offset] = statement

    def absolute(self, name: str) -> str:
        """Resolve the leading dots of a relative `module` or `module:name`."""
        rest = name.lstrip(".")
        if not (level := len(name) - len(rest)):
            return name
        parts = self.name.split(".")
        parent = ".".join(parts[: max(0, len(parts) - level + self.is_package)])
        return parent + rest if rest[:1] in ("", ":") else f"{parent}.{rest}"

    def _read(self) -> bytes:
        if self.path.suffix != ".py":
            return b""
        try:
            return self.package.source.read(self.path)
        except OSError as error:
            self.package.faults[self] = (1, error.strerror or str(error))
            return b""

    def _shared_outline(self, cls: Binding) -> Scope:
        """It is stored by the class's text, so every release that has that text shares it."""
        text, offset = self.text_of(cls), cls.start
        return outlines.moved(
            self._stored(text, lambda: outlines.moved(self._outline(cls), -offset)), offset
        )

    def _stored(self, content: str, make: Callable[[], Scope]) -> Scope:
        path = store.stored_path(
            "outlines", f"{self.is_upstream}{content}".encode(errors="replace")
        )
        with suppress(TypeError, LookupError, AttributeError):
            return outlines.from_json(store.load(path))
        scope = make()
        if self.fault is None:
            store.save(path, scope)
        return scope

    def _outline(self, cls: Binding) -> Scope:
        node = None if cls.column else self._parse_alone(cls, skeleton.class_skeleton)
        node = node or self.statement(cls)
        return outlines.members(node) if isinstance(node, ast.ClassDef) else {ANY_NAME: [cls]}

    def _parse(self) -> ast.Module:
        if len(self.text) > MAX_FILE_SIZE:
            self.package.faults[self] = (1, TOO_LARGE)
            return ast.Module([], [])
        try:
            return syntax.parse(self.text)
        except syntax.PARSE_ERRORS as error:
            cause = getattr(error, "msg", None) or str(error) or "too deeply nested"
            self.package.faults[self] = (getattr(error, "lineno", None) or 1, cause)
            return ast.Module([], [])

    def _parse_alone(
        self, binding: Binding, shorten: Callable[[str], str] = str
    ) -> ast.stmt | None:
        opening = "if 1:\n" if binding.column else ""
        padding = "\n" * (binding.start - 1 - bool(opening))
        try:
            found = syntax.parse(padding + opening + shorten(self.text_of(binding))).body[0]
        except (*syntax.PARSE_ERRORS, IndexError):
            return None
        if opening and isinstance(found, ast.If):
            found = found.body[0]
        return found if (found.lineno, found.col_offset) == (binding.line, binding.column) else None


class Package:
    """A top-level package called `name` in the folder `path`, or a single module's file."""

    def __init__(self, name: str, path: Path) -> None:
        self.name = name
        self.path = path
        self.source = SourcePackage(name, path)
        #: The modules that have been needed so far and could not be read, with line and cause.
        self.faults: dict[Module, tuple[int, str]] = {}
        self._modules: dict[str, Module | None] = {}

    @classmethod
    def of(cls, source: SourcePackage) -> "Package":
        package = cls(source.name, source.path)
        package.source = source
        return package

    def module(self, name: str) -> Module | None:
        if name not in self._modules:
            listed = self.source.file_names.get(name) if "words" in vars(self) else None
            path = Path(listed) if listed else self.source.find(name)
            self._modules[name] = self._open(name, path) if path else None
        return self._modules[name]

    def opened(self, name: str) -> Module | None:
        """A module that somebody has asked for already."""
        return self._modules.get(name)

    def _open(self, name: str, path: Path) -> Module:
        return Module(self, name, path)

    def few_holding(self, words: list[str], limit: int) -> list[Module] | None:
        """The modules that hold all of the words. None if there are more than `limit`."""
        names = self._holders_of_all(words)
        return None if len(names) > limit else list(filter(None, map(self.module, names)))

    def holds(self, module: str, word: str) -> bool:
        """Whether one module's source holds this whole identifier."""
        return module in self.words.unnoted_holders(word)

    def _holders_of_all(self, words: list[str]) -> list[str]:
        return sorted(set.intersection(*(set(self.words.unnoted_holders(w)) for w in words)))

    def note_in(self, reads: Reads, *, is_since: bool = False) -> None:
        """Note there what is read of the package, if this kind of package takes notes."""

    def is_built(self, name: str) -> bool:
        """Whether a module may exist with no source here, as a compiled extension does."""
        return self._modules.get(name) is None and self.source.may_exist(name)

    @cached_property
    def modules(self) -> list[Module]:
        """Every file of the package, in a stable order."""
        found = []
        for name, path in self.source.files.items():
            if self._modules.get(name) is None:
                self._modules[name] = self._open(name, path)
            found.append(self._modules[name])
        return [module for module in found if module]

    def holding(self, word: str) -> list[Module]:
        """The modules whose source holds this whole identifier, even in a string or a comment."""
        return list(filter(None, map(self.module, self.words.holders(word))))

    @cached_property
    def words(self) -> WordIndex:
        return WordIndex(self.source)

    @cached_property
    def stamp(self) -> str:
        """Changes when any file of the package does. No file is read for it."""
        return self.source.stamp
