"""return-changed: a result has another shape than its receiver expects.

    blocks, count = self.kv_cache_manager.get_computed_blocks(request)   # three in vLLM 0.26

Unpacking the wrong number of values is an error, and so is handing vLLM a tuple of the wrong
length. Any other change to what a function returns is a warning: where the plugin uses the result,
where it overrides or replaces the function, and where its worker mirrors the GPU worker's method.
"""

import ast
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from hpu_patches.analysis import Symbol
from hpu_patches.analysis.frames import Site
from hpu_patches.analysis.relations.callees import only_callee
from hpu_patches.analysis.relations.shapes import (
    NONE,
    OBJECTS,
    TUPLE,
    Shape,
    Shapes,
    declared_result,
    described,
    result_shapes,
    unlike,
)
from hpu_patches.analysis.relations.stand_ins import is_original, replacements_of
from hpu_patches.analysis.scanner import frame_of
from hpu_patches.analysis.syntax import dotted, last_name
from hpu_patches.analysis.tracing import literals
from hpu_patches.analysis.tracing.tracer import Tracer
from hpu_patches.analysis.tracing.values import Fixed, Instance, Value, element_of, options
from hpu_patches.rules.findings import Finding, Note
from hpu_patches.rules.kinds import Kind
from hpu_patches.rules.mirrors import changed_mirrors
from hpu_patches.rules.subject import Subject

_NOT_ITERABLE = {"None", "bool", "float", "int"}


class _Unpacking(NamedTuple):
    source: Symbol
    wanted: int
    given: int


def check(subject: Subject) -> Iterator[Finding]:
    yield from _unpacked(subject)
    yield from _used_whole(subject)
    stand_ins = [(s.site, s.ours, old, new) for s, old, new in subject.changed_stand_ins]
    mirrors = [mirror[:4] for mirror in changed_mirrors(subject) if mirror.is_worker]
    reported = set()
    for site, ours, old, new in (*stand_ins, *mirrors):
        if site not in reported and (finding := _handed_back(subject, ours, old, new)):
            reported.add(site)
            yield from subject.report(site, finding)


def _unpacked(subject: Subject) -> Iterator[Finding]:
    calls = {site.node: site for site in subject.sites(ast.Call)}
    for site in subject.sites(ast.Tuple, ast.List):
        fault = subject.new_fault(site, partial(_unpacking, site, calls), "ValueError")
        if not fault or _is_measured(site):
            continue
        if any(s.theirs == fault.source for s in replacements_of(subject.now, fault.source.name)):
            continue
        source, declared = fault.source, declared_result(fault.source)
        given = f"{fault.given} values" if fault.given else f"a single {declared or 'value'}"
        finding = Finding(
            "error",
            Kind.RETURN_CHANGED,
            f"In {subject.release}, {source.qualname} gives {given}, and the plugin unpacks "
            f"{fault.wanted}.",
            symbol=source.target,
            notes=(Note.at("upstream", source, f"-> {declared}" if declared else ""),),
        )
        yield from subject.report(site, finding, "ValueError")


def _is_measured(site: Site) -> bool:
    """Whether a test on the way asks for the length or the type of what is unpacked."""
    whole = dotted(getattr(site.parent, "value", None))
    tests = (node for guard in site.guards if guard.kind == "if" for node in ast.walk(guard.node))
    calls = (node for node in tests if isinstance(node, ast.Call) and node.args)
    asked = (dotted(call.args[0]) for call in calls if last_name(call) in ("isinstance", "len"))
    return whole is not None and whole in asked


def _used_whole(subject: Subject) -> Iterator[Finding]:
    for site, old, new in subject.compared_calls:
        assert subject.before is not None
        if old.symbol.has_same_text(new.symbol) or not _is_used_whole(site, new.symbol):
            continue
        was, now = result_shapes(subject.before, old.symbol), result_shapes(subject.now, new.symbol)
        gained = unlike(now, was) - {NONE} if now != {NONE} else now - was
        if was and gained and subject.ran_before(site):
            finding = _change(subject, old.symbol, new.symbol, "the plugin uses the result")
            yield from subject.report(site, finding)


def _is_used_whole(site: Site, callee: Symbol) -> bool:
    user = site.parent
    is_unpacked = isinstance(user, ast.Assign) and isinstance(user.targets[0], ast.Tuple)
    is_handed_back = isinstance(user, ast.Return) and site.frame.qualname.endswith(
        f".{callee.name}"
    )
    return not (is_unpacked or is_handed_back or isinstance(user, ast.Expr))


def _handed_back(subject: Subject, ours: Symbol, old: Symbol, new: Symbol) -> Finding | None:
    """An override or a replacement that still returns what the earlier release expected."""
    assert subject.before is not None
    was, now = result_shapes(subject.before, old), result_shapes(subject.now, new)
    has_new_detail = _has_detail(now) and not _has_detail(was)
    if not (was and now and (unlike(was, now) or has_new_detail)):
        return None
    given = result_shapes(subject.now, ours)
    if _passes_on(subject.now, ours, new) and not (given := _short_cuts(subject.now, ours) & was):
        return None
    is_vague = has_new_detail and not _has_detail(given)
    if given and not unlike(given, now) and not is_vague:
        return None
    return _unfit_result(subject, ours, old, new, given)


def _has_detail(shapes: Shapes) -> bool:
    return any(shape.detail not in ("", OBJECTS) for shape in shapes)


def _unfit_result(
    subject: Subject, ours: Symbol, old: Symbol, new: Symbol, given: Shapes
) -> Finding:
    now = result_shapes(subject.now, new)
    remark = f"returns {described(given)}" if given else "stands in for it"
    are_tuples = all(shape.head == TUPLE for shape in (*given, *now))
    is_certain = bool(given) and unlike(given, now) == given and are_tuples
    return _change(subject, old, new, f"{ours.qualname} {remark}", is_certain)


def _change(
    subject: Subject, old: Symbol, new: Symbol, remark: str, is_certain: bool = False
) -> Finding:
    assert subject.before is not None
    was = declared_result(old) or described(result_shapes(subject.before, old))
    now = declared_result(new) or described(result_shapes(subject.now, new))
    if was == now:  # An alias has kept its name.
        was = described(result_shapes(subject.before, old))
        now = described(result_shapes(subject.now, new))
    return Finding(
        "error" if is_certain else "warning",
        Kind.RETURN_CHANGED,
        f"In {subject.release}, {new.qualname} returns {now} in place of {was}, and {remark}.",
        symbol=new.target,
        notes=(Note.at("before", old), Note.at("now", new)),
        cause=new.target,
    )


def _passes_on(tracer: Tracer, ours: Symbol, theirs: Symbol) -> bool:
    """Whether the stand-in returns whatever the original does, or never returns."""
    frame = frame_of(ours)
    if frame is None or frame.function is None:
        return False
    if isinstance(frame.function.body[-1], ast.Raise):
        return True
    result = getattr(frame.returns[-1].node, "value", None) if frame.returns else None
    result = literals.literal(tracer, result, frame).node if result else None
    call = result.value if isinstance(result, ast.Await) else result
    if not isinstance(call, ast.Call):
        return False
    sites = (site for site in frame.sites if site.node is call)
    return last_name(call) == theirs.name or any(
        is_original(tracer, ours, s, theirs.name) for s in sites
    )


def _short_cuts(tracer: Tracer, ours: Symbol) -> Shapes:
    """The tuples that a stand-in makes itself, where it does not go on to the original."""
    frame = frame_of(ours)
    returns = [site for site in frame.returns if tracer.can_run(site.guards)] if frame else []
    results = (getattr(site.node, "value", None) for site in returns)
    return frozenset(
        Shape(TUPLE, str(len(result.elts)))
        for result in results
        if isinstance(result, ast.Tuple)
        if not any(isinstance(item, ast.Starred) for item in result.elts)
    )


def _unpacking(site: Site, calls: dict[ast.AST, Site], tracer: Tracer) -> _Unpacking | None:
    whole = getattr(site.parent, "iter", None) or getattr(site.parent, "value", None)
    whole = whole.value if isinstance(whole, ast.Await) else whole
    source = _source(tracer, whole, site, calls) if whole else None
    if whole is None or source is None:
        return None
    value, wanted = tracer.value(whole, site.frame), len(getattr(site.node, "elts", ()))
    if hasattr(site.parent, "iter"):
        value = element_of(value)
    elif isinstance(whole, ast.Call):
        shapes = result_shapes(tracer, source)
        if shapes and all(shape.head in _NOT_ITERABLE for shape in shapes):
            return _Unpacking(source, wanted, 0)
    lengths = [_length(tracer, option) for option in options(value)]
    is_unfit = lengths and not {None, wanted}.intersection(lengths)
    return _Unpacking(source, wanted, lengths[0] or 0) if is_unfit else None


def _source(tracer: Tracer, node: ast.AST, site: Site, calls: dict[ast.AST, Site]) -> Symbol | None:
    """The function or attribute of vLLM's that a value comes from."""
    if isinstance(node, ast.Name):
        _, found = tracer.reaching(node, site.frame)
        node = found[0].node if len(found) == 1 and found[0].origin == "value" else node
    if isinstance(node, ast.Call) and node in calls:
        callee = only_callee(tracer, calls[node])
        if callee or last_name(node) not in ("items", "values"):
            return callee.symbol if callee else None
        node = getattr(node.func, "value", node)
    symbol = tracer.symbol(node, site.frame) if isinstance(node, ast.Attribute) else None
    return symbol if symbol and symbol.is_upstream else None


def _length(tracer: Tracer, value: Value) -> int | None:
    """How many values unpacking gives: 0 for what cannot be unpacked, None if it is not known."""
    if isinstance(value, Fixed):
        return len(value.items)
    if not isinstance(value, Instance) or value.is_guess:
        return None
    lineage = tracer.index.mro(value.symbol)
    if any(base.name == "NamedTuple" for base in lineage):
        signature = tracer.index.signature(value.symbol)
        return len(signature.parameters) if signature else None
    is_plain = "dataclass" in value.symbol.decorators and all(b.kind == "class" for b in lineage)
    iterates = any(name in base.scope for base in lineage for name in ("__iter__", "__getitem__"))
    return 0 if is_plain and not iterates else None
