"""type-changed: a value that passes between vLLM and the plugin is now another kind of thing.

    cache = layer.kv_cache[0]   # a list of tensors until vLLM 0.18, and then the tensor itself

That covers a variable, field or property that the plugin reads, an argument that it passes, and a
parameter of a method that it overrides. It is a warning, and an error where the plugin calls a
method that the new type lacks, such as `insert` on what is now a dict. A change from one class of
vLLM's to another is left to the rules that follow their members.
"""

import ast
from collections import OrderedDict, deque
from collections.abc import Iterator
from queue import Queue

from hpu_patches.analysis import Signature, Symbol
from hpu_patches.analysis.frames import Site
from hpu_patches.analysis.relations.shapes import (
    DICT,
    NONE,
    SEQUENCE,
    SET,
    TUPLE,
    Shape,
    Shapes,
    described,
    held_shapes,
    parameter_shapes,
    result_shapes,
    unlike,
)
from hpu_patches.analysis.tracing.assignments import assignments_of
from hpu_patches.analysis.tracing.guards import Failure
from hpu_patches.analysis.tracing.tracer import Tracer
from hpu_patches.rules.findings import Finding, Note
from hpu_patches.rules.kinds import Kind
from hpu_patches.rules.subject import Subject
from hpu_patches.rules.variables import changed_variables

_BUILTINS: dict[str, type] = {
    SEQUENCE: list,
    TUPLE: tuple,
    DICT: OrderedDict,
    SET: set,
    "str": str,
    "int": int,
}
_BUILTINS |= {"bool": bool, "float": float, "deque": deque, "Queue": Queue}
_METHODS = {name for kind in _BUILTINS.values() for name in dir(kind) if name[0] != "_"}
_INDEXING = "__getitem__"


def check(subject: Subject) -> Iterator[Finding]:
    now, before = subject.now, subject.before
    if before is None:
        return
    for site, old, new in changed_variables(subject):
        if change := _change(held_shapes(before, old), held_shapes(now, new)):
            message = f"{new.qualname} {change}. The plugin reads it."
            yield from _report(subject, site, old, new, message, new.target)
    yield from _lost_methods(subject, before)
    for site, earlier, callee in subject.compared_calls:
        if callee.given and earlier.signature != callee.signature and subject.ran_before(site):
            yield from _parameters(
                subject, site, earlier.symbol, callee.symbol, callee.given, "passes"
            )
    for stand_in, old, new in subject.changed_stand_ins:
        if ours := stand_in.our_signature(now):
            yield from _parameters(subject, stand_in.site, old, new, set(ours.names), "takes")


def _lost_methods(subject: Subject, before: Tracer) -> Iterator[Finding]:
    """A method of one builtin type, or indexing, on what is now of another."""
    for site, method, receiver in _builtin_uses(subject):
        new, now = _holder(subject.now, receiver, site)
        now -= {NONE}
        if not (new and now) or any(_may_have(shape, method) for shape in now):
            continue
        old, was = _holder(before, receiver, site)
        if old and any(hasattr(_BUILTINS.get(shape.head), method) for shape in was):
            use = "indexes it" if method == _INDEXING else f"uses its `{method}`"
            verb = "returns" if isinstance(receiver, ast.Call) else "is"
            change = f"{verb} {described(now)}, in place of {described(was)}"
            message = f"{new.qualname} {change}, and the plugin {use}."
            yield from _report(subject, site, old, new, message, new.target, "AttributeError")


def _builtin_uses(subject: Subject) -> Iterator[tuple[Site, str, ast.AST]]:
    for site in subject.sites(ast.Attribute, ast.Name, ast.Call):
        node = site.node
        if isinstance(node, ast.Attribute) and site.is_called and node.attr in _METHODS:
            yield site, node.attr, _behind_local(node.value, site)
        if isinstance(site.parent, ast.Subscript) and site.parent.value is node:
            yield site, _INDEXING, node


def _behind_local(node: ast.expr, site: Site) -> ast.expr:
    """The expression that a function's variable is assigned, if it is assigned once."""
    found = site.frame.locals.get(node.id, []) if isinstance(node, ast.Name) else []
    is_plain = site.frame.function and len(found) == 1 and not found[0].path
    return (found[0].value if is_plain else None) or node


def _holder(tracer: Tracer, node: ast.AST, site: Site) -> tuple[Symbol | None, Shapes]:
    """The variable or the function of vLLM's that a value comes from, and the value's shapes."""
    is_call = isinstance(node, ast.Call)
    symbol = tracer.symbol(getattr(node, "func", node), site.frame)
    if symbol is None or not symbol.is_upstream or tracer.index.patches(symbol):
        return None, frozenset()
    if is_call:
        return symbol, result_shapes(tracer, symbol) if symbol.kind == "function" else frozenset()
    # The plugin may put something else there itself.
    return (
        (None, frozenset())
        if assignments_of(tracer, symbol.name)
        else (symbol, held_shapes(tracer, symbol))
    )


def _may_have(shape: Shape, method: str) -> bool:
    return shape.head not in _BUILTINS or hasattr(_BUILTINS[shape.head], method)


def _parameters(
    subject: Subject, site: Site, old: Symbol, new: Symbol, names: set[str], verb: str
) -> Iterator[Finding]:
    now, before = subject.now, subject.before
    assert before is not None
    earlier = before.index.signature(old) or Signature(())
    for parameter in (now.index.signature(new) or Signature(())).parameters:
        name, was = parameter.name, earlier.get(parameter.name)
        if name in names and was and was.annotation != parameter.annotation:  # noqa: SIM102
            if change := _change(
                parameter_shapes(before, old, name), parameter_shapes(now, new, name)
            ):
                message = f"the `{name}` of {new.qualname} {change}. The plugin {verb} it."
                yield from _report(subject, site, old, new, message, new.child_target(name))


def _change(was: Shapes, now: Shapes) -> str | None:
    was, now = was - {NONE}, now - {NONE}
    if not (was and now) or unlike(was, now) != was or all(s.is_class for s in was | now):
        return None
    heads = {shape.head for shape in was | now}
    if heads - {shape.head for shape in was | now if shape.is_class} == {"Module"}:
        return None  # An annotation has only become more, or less, precise.
    if all(head.endswith(("Error", "Exception")) for head in heads):
        return None
    if len(heads) > 1 and heads <= {SEQUENCE, SET, TUPLE}:
        return None  # Each can be gone through, and that is nearly all that anybody does.
    return f"is {described(now)}, where it was {described(was)}"


def _report(
    subject: Subject,
    site: Site,
    old: Symbol,
    new: Symbol,
    message: str,
    cause: str,
    failure: Failure | None = None,
) -> Iterator[Finding]:
    finding = Finding(
        "error" if failure else "warning",
        Kind.TYPE_CHANGED,
        f"In {subject.release}, {message}",
        symbol=new.target,
        notes=(Note.at("before", old), Note.at("now", new)),
        cause=cause,
    )
    return subject.report(site, finding, failure)
