"""A name that vLLM kept for a while as a shim says itself what its successor is."""

import ast

from hpu_patches.analysis import Index, Symbol
from hpu_patches.analysis.syntax import Function, dotted, effective_body, last_name

_WARNING_CALLS = {"warn", "warning", "warning_once"}


def forwarded_to(index: Index, shim: Symbol) -> Symbol | None:
    """What a function or property hands all of its work to, with nothing added but a warning."""
    function = shim.function
    body = [s for s in effective_body(function) if not _is_warning(s)] if function else []
    if not (
        function and shim.module and len(body) == 1 and isinstance(body[0], (ast.Return, ast.Expr))
    ):
        return None
    value = body[0].value
    if isinstance(value, ast.Await):
        value = value.value
    if shim.is_property:
        name = dotted(value)
    elif isinstance(value, ast.Call) and _passes_everything(shim, function, value):
        name = dotted(value.func)
    else:
        return None
    receiver, _, member = (name or "").partition(".")
    if shim.owner is None:
        found = index.name_in(shim.module, name) if name else None
        return found if found and found.is_upstream and found.owner is None else None
    is_own = receiver in ("self", "cls") and member.isidentifier()
    return index.member(shim.owner, member) if is_own else None


def _is_warning(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and last_name(statement.value) in _WARNING_CALLS


def _passes_everything(shim: Symbol, function: Function, call: ast.Call) -> bool:
    """Each parameter goes on untouched: in its position, or under its own name."""
    spec = function.args
    own = [
        p.arg
        for p in (*spec.posonlyargs, *spec.args, spec.vararg, *spec.kwonlyargs, spec.kwarg)
        if p
    ]
    if shim.owner and "staticmethod" not in shim.decorators:
        own = own[1:]
    positional = [dotted(a.value if isinstance(a, ast.Starred) else a) for a in call.args]
    named = {dotted(k.value) if k.arg in (None, dotted(k.value)) else None for k in call.keywords}
    return positional == own[: len(positional)] and named == set(own[len(positional) :])
