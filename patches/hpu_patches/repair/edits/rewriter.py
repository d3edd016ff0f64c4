"""Make the changes that were planned for a file."""

from collections import defaultdict
from typing import Any

import libcst as cst

from hpu_patches.repair.edits import commas
from hpu_patches.repair.edits.source import Source, dotted


def rewritten(source: Source) -> bytes:
    return source.module.visit(_Rewriter(source)).bytes


class _Rewriter(cst.CSTTransformer):
    def __init__(self, source: Source) -> None:
        self._source = source

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        for change in self._source.changes.get(original_node, ()):
            updated_node = change(updated_node)
        if isinstance(original_node, cst.SimpleStatementLine):
            return _one_to_a_line(original_node, updated_node)
        if not isinstance(original_node, (cst.Import, cst.ImportFrom)):
            return updated_node
        statements = self._by_origin(original_node, updated_node)
        return cst.FlattenSentinel([*statements, *self._source.followers.get(original_node, ())])

    def _by_origin(self, original: cst.Import | cst.ImportFrom, updated: Any) -> list[Any]:
        """A copy of the import for each module that its names come from, with their comments."""
        if isinstance(original.names, cst.ImportStar):
            return [updated]
        current = dotted(getattr(original, "module", None))
        positions: dict[str | None, set[int]] = defaultdict(set)
        for position, alias in enumerate(original.names):
            origin = self._source.origins.get(alias)
            positions[None if origin == current else origin].add(position)
        return [_with_names(updated, origin, kept) for origin, kept in positions.items()]


def _with_names(statement: Any, origin: str | None, kept: set[int]) -> Any:
    names = list(statement.names)
    for position in reversed(range(len(names))):
        if position not in kept:
            names = commas.without(names, position)
    if origin:
        statement = statement.with_changes(module=cst.parse_expression(origin))
    return statement.with_changes(names=names)


def _one_to_a_line(original: cst.SimpleStatementLine, updated: cst.SimpleStatementLine) -> Any:
    if len(original.body) > 1 or len(updated.body) == 1:
        return updated
    first, *others = (updated.with_changes(body=[statement]) for statement in updated.body)
    return cst.FlattenSentinel([first, *(line.with_changes(leading_lines=[]) for line in others)])
