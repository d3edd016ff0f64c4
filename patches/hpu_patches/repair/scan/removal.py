"""Take the lines that became entries out of one module. The rest keeps its formatting."""

import ast
from collections.abc import Sequence
from typing import Any

import libcst as cst
from libcst.metadata import PositionProvider

from hpu_patches.analysis import Module
from hpu_patches.repair.scan.entries import DraftEntry

_TWO_BLANK_LINES = (cst.EmptyLine(indent=False),) * 2


class Removal(cst.CSTTransformer):
    """A block that is left empty goes too, and a platform's method moves below its class."""

    METADATA_DEPENDENCIES = (PositionProvider,)

    def __init__(self, module: Module, entries: Sequence[DraftEntry]) -> None:
        super().__init__()
        #: By position: the name that each statement's value gets, or "" for one that just goes.
        self._statements: dict[tuple[int, int], str] = {}
        self._decorators: set[int] = set()
        for entry in entries:
            for source in (source for source in entry.sources if source.module is module):
                statement = source.site.statement
                if source.node in getattr(statement, "decorator_list", ()):
                    self._decorators.add(source.line)
                else:
                    self._statements[_position(statement, module)] = entry.new_name
        # Each holds the place and the comments of a removed statement, until its block is done.
        self._gaps: list[cst.CSTNode] = []
        self._moved: list[cst.FunctionDef] = []
        self._indent = ""

    def visit_Module(self, node: cst.Module) -> None:
        self._indent = node.default_indent

    def on_leave(self, original: Any, updated: Any) -> Any:
        if isinstance(original, (cst.Assign, cst.AnnAssign, cst.Expr)):
            return self._small_statement(original, updated)
        if isinstance(original, cst.SimpleStatementLine) and not updated.body:
            return self._gap(_without_last_comment(updated.leading_lines))
        if isinstance(original, (cst.FunctionDef, cst.ClassDef)):
            return self._definition(original, updated)
        if isinstance(original, (cst.IndentedBlock, cst.Module)):
            return self._block(updated)
        if isinstance(original, (cst.If, cst.For, cst.Try, cst.With)):
            return self._compound(updated)
        return updated

    def _start(self, node: cst.CSTNode) -> tuple[int, int]:
        start = self.get_metadata(PositionProvider, node).start
        return start.line, start.column

    def _gap(self, lines: Sequence[cst.EmptyLine]) -> cst.SimpleStatementLine:
        self._gaps.append(gap := cst.SimpleStatementLine([cst.Pass()], leading_lines=lines))
        return gap

    def _small_statement(self, original: cst.CSTNode, updated: Any) -> Any:
        name = self._statements.get(self._start(original))
        if name is None:
            return updated
        if not name:
            return cst.RemoveFromParent()
        target = updated.targets[0].with_changes(target=cst.Name(name))
        return updated.with_changes(targets=[target])

    def _definition(self, original: cst.FunctionDef | cst.ClassDef, updated: Any) -> Any:
        if name := self._statements.get(self._start(original)):
            self._moved.append(self._as_function(updated, name))
            return self._gap([])
        kept, lines = [], []
        for old, new in zip(original.decorators, updated.decorators, strict=True):
            lines += new.leading_lines
            if self._start(old)[0] not in self._decorators:
                kept.append(new.with_changes(leading_lines=lines))
                lines = []
        after = [*lines, *updated.lines_after_decorators]
        updated = updated.with_changes(decorators=kept, lines_after_decorators=after)
        if isinstance(original, cst.ClassDef) and self._start(original)[1] == 0 and self._moved:
            moved, self._moved = self._moved, []
            return cst.FlattenSentinel([updated, *moved])
        return updated

    def _as_function(self, method: cst.FunctionDef, name: str) -> cst.FunctionDef:
        above = (*method.leading_lines, *method.lines_after_decorators)
        function = method.with_changes(
            name=cst.Name(name),
            decorators=[],
            leading_lines=[*_TWO_BLANK_LINES, *(line for line in above if line.comment)],
            lines_after_decorators=[],
        )
        if function.get_docstring() is None or not isinstance(function.body, cst.IndentedBlock):
            return function
        docstring = function.body.body[0].body[0].value  # type: ignore[attr-defined]
        if not isinstance(docstring, cst.SimpleString):
            return function
        text = docstring.value.replace(f"\n{self._indent}", "\n")
        return function.with_deep_changes(docstring, value=text)

    def _block(self, block: Any) -> Any:
        body, left = [], []  # type: ignore[var-annotated]
        for statement in block.body:
            own = list(statement.leading_lines)
            has_comment = any(line.comment for line in left)
            lines = left + own if has_comment else max(own, left, key=lambda lines: len(lines))
            if any(line.comment for line in own) and not has_comment:
                lines = own if not own[0].comment else left + own
            if any(statement is gap for gap in self._gaps):
                left = lines
            else:
                body.append(statement.with_changes(leading_lines=lines))
                left = []
        footer = left if any(line.comment for line in left) else []
        return block.with_changes(body=body, footer=[*footer, *block.footer])

    def _compound(self, node: Any) -> Any:
        orelse = getattr(node, "orelse", None)
        if any(orelse is gap for gap in self._gaps) or (orelse and _is_empty(orelse)):
            node = node.with_changes(orelse=None)
        if (
            _is_empty(node)
            and not getattr(node, "orelse", None)
            and not getattr(node, "finalbody", None)
        ):
            return self._gap(node.leading_lines)
        return node


def _is_empty(node: Any) -> bool:
    return (
        not node.body.body
        and not getattr(node.body, "footer", ())
        and not getattr(node, "orelse", None)
    )


def _without_last_comment(lines: Sequence[cst.EmptyLine]) -> list[cst.EmptyLine]:
    """The comment right above a line has become its entry's reason."""
    kept = list(lines)
    while kept and kept[-1].comment:
        kept.pop()
    return kept


def _position(statement: ast.stmt, module: Module) -> tuple[int, int]:
    """`ast` counts columns in bytes, and libcst in characters."""
    line = module.lines[statement.lineno - 1].encode()
    return statement.lineno, len(line[: statement.col_offset].decode())
