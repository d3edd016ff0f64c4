"""Which of the questions in `analysis.noting` have another answer on another commit."""

import ast
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import pairwise, zip_longest

from hpu_patches.analysis import noting
from hpu_patches.analysis.lazy import served_names
from hpu_patches.analysis.line_flow import words_downstream
from hpu_patches.analysis.memo import Question
from hpu_patches.analysis.modules import Module, Package
from hpu_patches.analysis.outline import Scope
from hpu_patches.analysis.relations.demands import device_imports
from hpu_patches.analysis.words import words_in
from hpu_patches.sources.packages import SourcePackage

_CALLED = re.compile(r"(?<!def )(?<!class )\b(\w+)\(")


def changed_modules(old: SourcePackage, new: SourcePackage) -> set[str]:
    return {name for name, _ in old.stamps.items() ^ new.stamps.items()}


def changed_answers(old: SourcePackage, new: SourcePackage) -> set[Question]:
    """Both packages must still be readable, as two commits are."""
    packages = Package.of(old), Package.of(new)
    changed: set[tuple[str, str]] = set()
    for name in changed_modules(old, new):
        changed.add((noting.FILE, name))
        # A folder without `__init__.py` comes and goes with its files.
        for each in _with_parents(name):
            before, after = (package.module(each) for package in packages)
            if (before and before.file) != (after and after.file):
                changed.add((noting.EXISTS, each))
        was, now = (_Answers(package.module(name)) for package in packages)
        changed.update(_compared(name, was, now))
    return {f"{role} {word}" for role, word in changed}


class _Answers:
    """What one state of a file says. A file that is not there says nothing."""

    def __init__(self, module: Module | None) -> None:
        self.lines = module.lines if module else []
        self.words = words_in("\n".join(self.lines).encode())
        has_hook = module is not None and "__getattr__" in module.scope
        self.served, is_complete = served_names(module) if module and has_hook else ({}, False)
        self.device_imports = list(device_imports(module)) if module else []
        #: A change in this one changes the meaning of any name of the module.
        self.nature = is_complete, bool(module and module.tree and module.fault)
        #: Each statement's own lines, with the names of the definitions around it.
        self.statements = Counter(self._statements(module.tree) if module else ())
        # By `qualified.name`, and for the outlines by `` or `Class.`.
        self.bindings: dict[str, list[object]] = defaultdict(list)
        self.definitions: dict[str, list[object]] = defaultdict(list)
        self.outlines: dict[str, list[object]] = defaultdict(list)
        if module:
            self._read(module, module.scope, "")

    def _read(self, module: Module, scope: Scope, prefix: str) -> None:
        placed = []
        for name, bindings in scope.items():
            for binding in bindings:
                # An outline from the cache has lists where a new one has tuples.
                shape = json.dumps(binding._replace(start=0, line=0, end=0, members=None))
                placed.append((binding.line, name, shape))
                self.bindings[prefix + name].append(shape)
                self.definitions[prefix + name].append(module.text_of(binding))
                if binding.kind == "class":
                    self._read(module, module.members(binding), f"{prefix}{name}.")
        # The order counts, as it does for the fields of a dataclass.
        self.outlines[prefix] += (item[1:] for item in sorted(placed, key=lambda item: item[0]))

    def _statements(self, tree: ast.Module) -> Iterator[tuple[str, str]]:
        starts = sorted({0: "", len(self.lines): "", **dict(_starts(tree, ""))}.items())
        for (start, owner), (end, _) in pairwise(starts):
            yield owner, "\n".join(self.lines[start:end])


def _compared(module: str, was: _Answers, now: _Answers) -> Iterator[tuple[str, str]]:
    """The role and the word of each question that the two states answer differently."""
    for word in was.words ^ now.words:
        yield from ((noting.HOLDERS, word), (noting.HOLDS, f"{module}:{word}"))
    # A search judges a match by the statement around it. To look further, it reads a definition.
    differing = (was.statements - now.statements) + (now.statements - was.statements)
    text = "\n".join(text for _, text in differing)
    yield from ((noting.MENTIONS, f"{module}:{word}") for word in words_in(text.encode()))
    yield from ((noting.CALLS, f"{module}:{word}") for word in _CALLED.findall(text))
    flowing = words_downstream(was.lines, now.lines)
    yield from ((noting.FLOWS, f"{module}:{word}") for word in flowing)
    if was.device_imports != now.device_imports:
        yield noting.DEVICE_IMPORTS, f"{module}:"
    for number, (old, new) in enumerate(zip_longest(was.lines, now.lines), 1):
        if old != new:
            yield noting.LINE, f"{module}:{number}"
    for role, names in (
        (noting.BINDS, _differing(was.bindings, now.bindings)),
        (noting.DEFINITION, _differing(was.definitions, now.definitions)),
        (noting.SERVES, _differing(was.served, now.served)),
        (noting.OUTLINE, _differing(was.outlines, now.outlines)),
    ):
        yield from ((role, f"{module}:{name}") for name in names)
    if was.nature != now.nature:
        yield noting.EXISTS, module


def _differing(old: Mapping[str, object], new: Mapping[str, object]) -> list[str]:
    return [key for key in old.keys() | new.keys() if old.get(key) != new.get(key)]


def _starts(node: ast.AST, owner: str) -> Iterator[tuple[int, str]]:
    """The index of each statement's first line, at any depth, with the definitions around it."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.expr):
            continue
        inner = f"{owner}.{name}" if (name := getattr(child, "name", None)) else owner
        if isinstance(child, ast.stmt):
            yield (
                min(part.lineno for part in (child, *getattr(child, "decorator_list", ()))) - 1,
                inner,
            )
        yield from _starts(child, inner)


def _with_parents(module: str) -> Iterator[str]:
    while module:
        yield module
        module = module.rpartition(".")[0]
