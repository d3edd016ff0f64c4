"""Set an attribute in a constructor of the plugin's that skips upstream's."""

import ast
import builtins
from functools import partial

import libcst as cst

from hpu_patches.analysis import Symbol
from hpu_patches.analysis.syntax import assigned, dotted, statements
from hpu_patches.repair.defaults import default_value
from hpu_patches.repair.edits.source import Sources
from hpu_patches.rules.evidence import Unset


def set_attribute(sources: Sources, unset: Unset) -> bool:
    index = sources.index
    cls, attribute = index.resolve(unset.cls), index.resolve(unset.attribute)
    constructor = index.own_member(cls, "__init__") if cls else None
    located = sources.function(constructor)
    signature = index.signature(constructor) if constructor else None
    if not (attribute and located and signature and signature.positional):
        return False
    source, function = located
    if not isinstance(function.body, cst.IndentedBlock):
        return False
    value = _own_expression(
        sources, attribute, {*signature.names, *sources.gained.get(function, ())}
    )
    if value is None and (default := default_value(sources.lineage, unset.attribute)):
        value = repr(default.value)
        note = f"`{attribute.name}` is set to {value}, which upstream's defaults give."
        sources.review(source, function, note)
    if value is None:
        return False
    statement = cst.parse_statement(f"{signature.names[0]}.{attribute.name} = {value}")
    source.changes[function.body].insert(0, partial(_with_statement, statement))
    return True


def _own_expression(sources: Sources, attribute: Symbol, available: set[str]) -> str | None:
    """What upstream assigns, if it is made of parameters that the plugin's constructor has too."""
    constructor = sources.index.own_member(attribute.owner, "__init__") if attribute.owner else None
    function, value = constructor and constructor.function, getattr(attribute.node, "value", None)
    if not (function and value and attribute.node and len(attribute.bindings) == 1):
        return None
    is_plain = [dotted(target) for target in assigned(attribute.node)] == [f"self.{attribute.name}"]
    if not is_plain or all(
        statement.lineno != attribute.node.lineno for statement in function.body
    ):
        return None
    rebound = {dotted(target) for s in statements(function.body) for target in assigned(s)}
    theirs = {item.arg for item in (*function.args.args[1:], *function.args.kwonlyargs)}
    shared = (theirs & available) - rebound
    names = {node.id for node in ast.walk(value) if isinstance(node, ast.Name)}
    if all(name in shared or (hasattr(builtins, name) and name not in theirs) for name in names):
        return ast.unparse(value)
    return None


def _with_statement(statement: cst.BaseStatement, block: cst.IndentedBlock) -> cst.IndentedBlock:
    """Put it as early as can be: a `torch.nn.Module` takes no submodule before its `__init__`."""
    position = 0
    for at, line in enumerate(block.body):
        first = line.body[0] if isinstance(line, cst.SimpleStatementLine) else None
        value = first.value if isinstance(first, cst.Expr) else None
        is_docstring = at == 0 and isinstance(value, cst.SimpleString)
        method = getattr(value.func, "attr", None) if isinstance(value, cst.Call) else None
        if is_docstring or (method and method.value == "__init__"):
            position = at + 1
    return block.with_changes(body=[*block.body[:position], statement, *block.body[position:]])
