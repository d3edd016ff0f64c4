"""Walk a module's statements in order, knowing what its names stand for."""

import ast
from collections import ChainMap
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from hpu_patches.analysis import Module
from hpu_patches.analysis.outline import import_bindings
from hpu_patches.analysis.syntax import FUNCTIONS, Function, assigned, blocks, string

_MAX_ROUNDS = 2000


class Meaning(NamedTuple):
    """What is known of a value: the dotted `path` that leads to it, and its `literal` source."""

    path: str | None = None
    literal: ast.expr | None = None


@dataclass(frozen=True)
class Place:
    """Where a statement stands. Valid only until the walk goes on, since `names` changes."""

    module: Module
    names: ChainMap[str, Meaning] = field(default_factory=ChainMap)
    #: The enclosing function, or class, and the tests that lead here.
    inside: str = ""
    conditions: tuple[ast.expr, ...] = ()

    def meaning(self, node: ast.AST | None) -> Meaning:
        if isinstance(node, ast.Name):
            return self.names.get(node.id, Meaning())
        if isinstance(node, (ast.Constant, ast.Dict, ast.List, ast.Tuple, ast.Set, ast.UnaryOp)):
            return Meaning(literal=node)
        if isinstance(node, ast.Attribute):
            return _member(self.path(node.value), node.attr)
        if isinstance(node, ast.Subscript) and self.path(node.value) == "sys.modules":
            return Meaning(self.text(node.slice))
        if isinstance(node, ast.Call) and node.args:
            if self.path(node.func) in ("importlib.import_module", "sys.modules.get"):
                name = self.text(node.args[0])
                return Meaning(name and self.module.absolute(name))
            if getattr(node.func, "id", None) == "getattr" and len(node.args) > 1:
                return _member(self.path(node.args[0]), self.text(node.args[1]))
        return Meaning()

    def path(self, node: ast.AST | None) -> str | None:
        return self.meaning(node).path

    def text(self, node: ast.AST | None) -> str | None:
        return string(self.meaning(node).literal)


def walk(module: Module) -> Iterator[tuple[ast.stmt, Place]]:
    """Every statement. A loop over a literal is unrolled, and functions come last."""
    walker = _Walker()
    yield from walker.block(module.tree.body, Place(module))
    done: set[Function] = set()
    while pending := [item for item in walker.functions.items() if item[0] not in done]:
        for function, outer in pending:
            done.add(function)
            parameters = (node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg))
            names = outer.names.new_child(dict.fromkeys(parameters, Meaning()))
            place = replace(outer, names=names, inside=function.name)
            yield from walker.block(function.body, place)


def _member(owner: str | None, name: str | None) -> Meaning:
    return Meaning(f"{owner}.{name}" if owner and name else None)


class _Walker:
    def __init__(self) -> None:
        self.functions: dict[Function, Place] = {}
        self._rounds = 0

    def block(self, body: list[ast.stmt], place: Place) -> Iterator[tuple[ast.stmt, Place]]:
        for node in body:
            yield node, place
            if isinstance(node, ast.If):
                negated = ast.UnaryOp(ast.Not(), node.test)
                for test, branch in ((node.test, node.body), (negated, node.orelse)):
                    yield from self.block(
                        branch, replace(place, conditions=(*place.conditions, test))
                    )
            elif isinstance(node, ast.For) and (rounds := self._unrolled(node, place)):
                for values in rounds:
                    place.names.update(values)
                    yield from self.block(node.body, place)
            elif isinstance(node, ast.ClassDef):
                inner = replace(place, names=place.names.new_child(), inside=node.name)
                yield from self.block(node.body, inner)
                # A method does not see the names of its class.
                for method in node.body:
                    if isinstance(method, FUNCTIONS):
                        self.functions[method] = place
                _bind(node, place)
            elif isinstance(node, FUNCTIONS):
                self.functions.setdefault(node, place)
                _bind(node, place)
            else:
                _bind(node, place)
                for inner_body in blocks(node):
                    yield from self.block(inner_body, place)

    def _unrolled(self, loop: ast.For, place: Place) -> list[dict[str, Meaning]]:
        source, rows = loop.iter, []
        if isinstance(source, ast.Call) and getattr(source.func, "attr", None) == "items":
            table = place.meaning(source.func.value).literal  # type: ignore[attr-defined]
            if isinstance(table, ast.Dict):
                rows = [
                    ast.Tuple([k, v]) for k, v in zip(table.keys, table.values, strict=True) if k
                ]
        else:
            rows = getattr(place.meaning(source).literal, "elts", [])
        self._rounds += len(rows)
        if self._rounds > _MAX_ROUNDS:
            return []
        return [dict(_pairs(loop.target, row, place)) for row in rows]


def _pairs(target: ast.expr, value: ast.expr | None, place: Place) -> Iterator[tuple[str, Meaning]]:
    if isinstance(target, ast.Name):
        yield target.id, place.meaning(value)
    elif isinstance(target, (ast.Tuple, ast.List)):
        items = getattr(place.meaning(value).literal, "elts", [])
        items = items if len(items) == len(target.elts) else [None] * len(target.elts)
        for inner, item in zip(target.elts, items, strict=True):
            yield from _pairs(inner, item, place)


def _bind(node: ast.stmt, place: Place) -> None:
    def own(name: str) -> str | None:
        return None if place.inside else f"{place.module.name}.{name}"

    if isinstance(node, (ast.Import, ast.ImportFrom)):
        for name, source in import_bindings(node):
            place.names[name] = Meaning(place.module.absolute(source).replace(":", "."))
    elif isinstance(node, (*FUNCTIONS, ast.ClassDef)):
        place.names[node.name] = Meaning(own(node.name))
    else:
        known: dict[str, Meaning] = {}
        if isinstance(node, (ast.Assign, ast.AnnAssign)):
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                known.update(_pairs(target, node.value, place))
        for name in (target.id for target in assigned(node) if isinstance(target, ast.Name)):
            meaning, before = known.get(name, Meaning()), place.names.get(name, Meaning())
            # `except ImportError: module = None` says nothing of what the name is when it is used.
            is_none = isinstance(meaning.literal, ast.Constant) and meaning.literal.value is None
            if not (is_none and before.path and before.path != own(name)):
                place.names[name] = meaning._replace(path=meaning.path or own(name))
