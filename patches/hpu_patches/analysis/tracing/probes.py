"""What `hasattr`, `inspect.signature` and their kin would say about something of vLLM's."""

from types import SimpleNamespace
from typing import Any

from hpu_patches.analysis import Symbol
from hpu_patches.analysis.records import is_record
from hpu_patches.analysis.tracing.base import Tracing
from hpu_patches.analysis.tracing.scopes import UndecidedError
from hpu_patches.analysis.tracing.values import Instance, Method, Named, Value

#: The functions that inspect their first argument, each with the name of its probe.
FUNCTIONS = {
    "builtins.dir": "dir",
    "builtins.getattr": "getattr",
    "builtins.hasattr": "hasattr",
    "builtins.vars": "__dict__",
    "dataclasses.fields": "fields",
    "inspect.getfullargspec": "argspec",
    "inspect.signature": "signature",
}
_FIELD_LISTS = {"__dataclass_fields__", "__struct_fields__", "_fields", "model_fields"}
#: The attributes that list names.
LISTINGS = {"__annotations__", "__dict__", "__members__", *_FIELD_LISTS}


def probe(tracer: Tracing, how: str, subject: Value, *arguments: Any) -> Any:
    """The result of one inspection. Raises UndecidedError unless vLLM's source decides it."""
    if not isinstance(subject, (Named, Instance, Method)):
        raise UndecidedError
    symbol = subject.symbol
    lineage = tracer.index.mro(symbol)
    if not any(each.is_upstream for each in lineage):
        raise UndecidedError
    if how in ("hasattr", "getattr"):
        return _member(tracer, subject, lineage, how == "getattr", *arguments)
    if how in ("argspec", "takes", "signature", "co_varnames", "fields", *_FIELD_LISTS):
        return _parameters(tracer, how, subject, *arguments)
    if isinstance(subject, Instance) and not is_record(lineage):
        raise UndecidedError
    scopes = lineage if how == "dir" or isinstance(subject, Instance) else [symbol]
    return dict.fromkeys(name for each in scopes for name in each.scope)


def _parameters(
    tracer: Tracing, how: str, subject: Named | Instance | Method, *arguments: Any
) -> Any:
    signature = tracer.index.signature(subject.symbol)
    if signature is None:
        raise UndecidedError(True)
    is_bound = how == "signature" and isinstance(subject, Method) and subject.bound
    names = dict.fromkeys((signature.bound() if is_bound else signature).names)
    if how == "takes":
        return arguments[0] in names or signature.has("**")
    if how == "argspec":
        by_position = [parameter.name for parameter in signature.positional]
        by_keyword = [name for name in names if name not in by_position]
        return SimpleNamespace(
            args=by_position, kwonlyargs=by_keyword, varkw=signature.has("**") or None
        )
    if how == "fields":
        return tuple(SimpleNamespace(name=name) for name in names)
    return SimpleNamespace(parameters=names) if how == "signature" else names


def _member(
    tracer: Tracing,
    subject: Named | Instance | Method,
    lineage: list[Symbol],
    wants_value: bool,
    name: str,
    *default: Any,
) -> Any:
    found = tracer.index.member(subject.symbol, name)
    if found is None:
        if not isinstance(subject, Named):
            if tracer.index.mentioning("sets", name) or getattr(subject, "is_guess", False):
                raise UndecidedError
            # The object may be of a subclass, or be given the attribute later.
            if not is_record(lineage) and name in tracer.vllm.words:
                raise UndecidedError(True)
        return default[0] if wants_value else False
    is_set_late = found.kind == "attribute" and (
        isinstance(subject, Named) or getattr(found.binding, "detail", "") != "__init__"
    )
    if not found.is_upstream or is_set_late:
        raise UndecidedError
    if not wants_value:
        return True
    if found.kind in ("variable", "attribute") or found.is_property:
        raise UndecidedError
    return found
