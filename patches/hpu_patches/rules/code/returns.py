"""Results whose shape has changed: those the plugin receives, and those it hands to vLLM."""

import ast
import re
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from hpu_patches.analysis import Symbol
from hpu_patches.analysis.syntax import effective_body, is_constant, last_name, string
from hpu_patches.analysis.tracing import members
from hpu_patches.analysis.tracing.frames import Site
from hpu_patches.analysis.tracing.tracer import Tracer
from hpu_patches.analysis.tracing.values import Fixed, Instance, Value, element_of, options
from hpu_patches.rules.code.analysis import Analysis, is_upstream
from hpu_patches.rules.code.calls import callee_of
from hpu_patches.rules.code.stand_ins import StandIn
from hpu_patches.rules.findings import Finding, Note

_SEQUENCES = {"Collection", "Iterable", "Iterator", "List", "Sequence", "list"}
_NOT_ITERABLE = {"None", "bool", "float", "int"}


class _Unpacking(NamedTuple):
    wanted: int
    given: int


def unfit_unpacking(analysis: Analysis) -> Iterator[Finding]:
    for site in analysis.sites(ast.Tuple, ast.List):
        call = _unpacked(site)
        callee = _function_behind(analysis.now, call, site)
        fault = (
            analysis.new_fault(site, partial(_unpacking, site), "ValueError") if callee else None
        )
        if callee and fault:
            given = f"{fault.given} values" if fault.given else f"a single {_declared(callee)}"
            message = (
                f"In {analysis.release}, {callee.qualname} gives {given}, and the plugin unpacks "
                f"{fault.wanted}."
            )
            notes = (
                Note.at("upstream", callee, f"-> {_declared(callee)}" if _declared(callee) else ""),
            )
            finding = Finding("error", "return-changed", message, symbol=callee.target, notes=notes)
            yield analysis.at(site, finding, "ValueError")


def changed_results(analysis: Analysis) -> Iterator[Finding]:
    """A result that the plugin uses whole, and that is now another kind of thing."""
    before = analysis.before
    for site in analysis.sites(ast.Call) if before else ():
        assert before is not None and isinstance(site.node, ast.Call)
        is_unpacked = isinstance(site.parent, ast.Assign) and isinstance(
            site.parent.targets[0], ast.Tuple
        )
        new = callee_of(analysis.now, site.node, site.frame)
        if new is None or is_unpacked or isinstance(site.parent, ast.Expr):
            continue
        if isinstance(site.parent, ast.Return) and site.frame.qualname.endswith(
            f".{new.symbol.name}"
        ):
            continue
        old = callee_of(before, site.node, site.frame)
        was, now = _shapes(before, old.symbol) if old else set(), _shapes(analysis.now, new.symbol)
        if (
            old
            and was
            and now
            and now - was - {"None"} | (now if now == {"None"} != was else set())
            and analysis.runs_on_both(site)
        ):
            yield analysis.at(
                site, _change(analysis, old.symbol, new.symbol, "the plugin uses the result")
            )


def unfit_results(analysis: Analysis) -> Iterator[Finding]:
    """An override or a replacement that still returns what the earlier release expected."""
    before = analysis.before
    for stand_in in analysis.stand_ins if before else ():
        earlier, theirs = analysis.earlier_stand_ins.get(stand_in.key), stand_in.theirs
        if not (before and earlier and earlier.theirs and theirs and is_upstream(theirs)):
            continue
        was, now = _shapes(before, earlier.theirs), _shapes(analysis.now, theirs)
        if not (was and now and was - now) or _passes_on(stand_in):
            continue
        ours = _shapes(analysis.now, stand_in.ours)
        if ours and ours <= now:
            continue
        remark = f"{stand_in.ours.qualname} " + (
            f"returns {' or '.join(sorted(ours))}" if ours else "stands in for it"
        )
        is_certain = (
            bool(ours) and not ours & now and all(s.startswith("a tuple") for s in (*ours, *now))
        )
        yield analysis.at(
            stand_in.site, _change(analysis, earlier.theirs, theirs, remark, is_certain)
        )


def _change(
    analysis: Analysis, old: Symbol, new: Symbol, remark: str, is_certain: bool = False
) -> Finding:
    assert analysis.before is not None
    was = _declared(old) or " or ".join(sorted(_shapes(analysis.before, old)))
    now = _declared(new) or " or ".join(sorted(_shapes(analysis.now, new)))
    return Finding(
        "error" if is_certain else "warning",
        "return-changed",
        f"In {analysis.release}, {new.qualname} returns {now} in place of {was}, and {remark}.",
        symbol=new.target,
        notes=(Note.at("before", old), Note.at("now", new)),
    )


def _passes_on(stand_in: StandIn) -> bool:
    """Whether the stand-in returns whatever the original does, or never returns."""
    function = stand_in.ours.function
    body = effective_body(function) if function else []
    if body and isinstance(body[-1], ast.Raise):
        return True
    result = body[-1].value if body and isinstance(body[-1], ast.Return) else None
    for statement in body:
        if isinstance(statement, ast.Assign) and last_name(statement.targets[0]) == getattr(
            result, "id", None
        ):
            result = statement.value
    called = last_name(result.value if isinstance(result, ast.Await) else result)
    return called == stand_in.name or "orig" in called.lower()


def _unpacked(site: Site) -> ast.expr | None:
    source = getattr(site.parent, "iter", None) or getattr(site.parent, "value", None)
    return source.value if isinstance(source, ast.Await) else source


def _function_behind(tracer: Tracer, node: ast.AST | None, site: Site) -> Symbol | None:
    """The function or attribute of vLLM's that a value comes from."""
    if isinstance(node, ast.Name):
        _, assignments = tracer.reaching(node, site.frame)
        is_plain = len(assignments) == 1 and assignments[0].origin == "value"
        node = assignments[0].node if is_plain else None
    if isinstance(node, ast.Call):
        callee = callee_of(tracer, node, site.frame)
        if callee is None and last_name(node) in ("items", "values"):
            node = getattr(node.func, "value", None)
        else:
            return callee.symbol if callee else None
    found = tracer.symbol(node, site.frame) if isinstance(node, ast.Attribute) else None
    return found if is_upstream(found) else None


def _unpacking(site: Site, tracer: Tracer) -> _Unpacking | None:
    source = _unpacked(site)
    assert source is not None and isinstance(site.node, (ast.Tuple, ast.List))
    value, wanted = tracer.value(source, site.frame), len(site.node.elts)
    if hasattr(site.parent, "iter"):
        value = element_of(value)
    elif (function := _function_behind(tracer, source, site)) and isinstance(source, ast.Call):
        shapes = _shapes(tracer, function)
        if shapes and shapes <= _NOT_ITERABLE:
            return _Unpacking(wanted, 0)
    lengths = [_length(tracer, option) for option in options(value)]
    return (
        _Unpacking(wanted, lengths[0] or 0)
        if lengths and not {None, wanted} & set(lengths)
        else None
    )


def _length(tracer: Tracer, value: Value) -> int | None:
    """How many values unpacking gives: 0 for what cannot be unpacked, None if it is not known."""
    if isinstance(value, Fixed):
        return len(value.items)
    if not isinstance(value, Instance):
        return None
    lineage = tracer.index.mro(value.symbol)
    if any(base.name == "NamedTuple" for base in lineage):
        signature = tracer.index.signature(value.symbol)
        return len(signature.parameters) if signature else None
    is_plain = "dataclass" in value.symbol.decorators and all(b.kind == "class" for b in lineage)
    iterates = any(name in base.scope for base in lineage for name in ("__iter__", "__getitem__"))
    return 0 if is_plain and not iterates else None


def _declared(function: Symbol) -> str:
    node = function.function
    return string(node.returns) or ast.unparse(node.returns) if node and node.returns else ""


def _shapes(tracer: Tracer, function: Symbol) -> set[str]:
    """The kinds of thing that a function returns, coarsely. Empty if that is not known."""
    node = function.function
    if node is None or function.name == "__init__":
        return set()
    if declared := _declared(function):
        try:
            return _annotated_shapes(ast.parse(declared, mode="eval").body, tracer, function)
        except SyntaxError:
            return set()
    frame = tracer.scans.function(function)
    body = effective_body(node)
    if (
        frame is None
        or frame.yields
        or (is_upstream(function) and (not body or isinstance(body[-1], ast.Raise)))
    ):
        return set()
    results = [getattr(site.node, "value", None) for site in frame.returns]
    if all(result is None or is_constant(result, None) for result in results):
        return {"None"}
    values = options(members.returned(tracer, function))
    lengths = [len(value.items) if isinstance(value, Fixed) else None for value in values]
    return set() if None in lengths else {f"a tuple of {length}" for length in lengths}


def _annotated_shapes(node: ast.expr, tracer: Tracer, function: Symbol) -> set[str]:
    parts = getattr(getattr(node, "slice", None), "elts", [getattr(node, "slice", None)])
    name = "None" if is_constant(node, None) else last_name(node) or string(node) or "Any"
    if isinstance(node, ast.BinOp) or name in ("Optional", "Union"):
        sides = [node.left, node.right] if isinstance(node, ast.BinOp) else parts
        shapes = [_annotated_shapes(side, tracer, function) for side in sides if side]
        return set().union(*shapes, ["None"] * (name == "Optional")) if all(shapes) else set()
    if name in ("tuple", "Tuple") and parts[0] and not is_constant(parts[-1], ...):
        return {f"a tuple of {len(parts)}"}
    if name in ("Any", "Self", "Tuple", "object", "tuple") or re.fullmatch(r"_?[A-Z]", name):
        return set()
    if name in _SEQUENCES and parts[0]:
        inner = _annotated_shapes(parts[0], tracer, function)
        return {f"a sequence of {' or '.join(sorted(inner))}"} if inner else set()
    alias = tracer.index.name_in(function.module, name) if function.module else None
    value = getattr(alias.node, "value", None) if alias and alias.kind == "variable" else None
    if value is not None:
        is_plain = not isinstance(value, ast.Call) and name not in ast.unparse(value)
        return _annotated_shapes(value, tracer, alias) if is_plain and alias else set()
    return {{"Dict": "dict", "Mapping": "dict", "Type": "type"}.get(name, name)}
