"""Whether a target is the kind of thing that its entry's action works on.

These are the refusals of the loader that can be read off the source.
"""

import ast
from collections.abc import Iterator

from hpu_patches.analysis import Index, Symbol
from hpu_patches.analysis.records import is_record
from hpu_patches.analysis.syntax import statements
from hpu_patches.loader import callables
from hpu_patches.manifest import Patch
from hpu_patches.rules.entries.resolution import Resolved, Resolver
from hpu_patches.rules.findings import Finding, Note

_PYDANTIC_HOOKS = {
    *("validator", "root_validator", "field_validator", "model_validator"),
    *("field_serializer", "model_serializer", "computed_field"),
}
_BUILT_IN_FIELDS = ("NamedTuple", "Struct", "BaseModel")
_DATA = (ast.Constant, ast.List, ast.Tuple, ast.Dict, ast.Set, ast.JoinedStr)
_MANAGERS = {
    "contextmanager": callables.CONTEXT_MANAGER,
    "asynccontextmanager": callables.ASYNC_CONTEXT_MANAGER,
}


def check_action(resolved: Resolved, resolver: Resolver) -> Iterator[Finding]:
    entry, target = resolved.entry, resolved.target
    if not isinstance(entry, Patch) or resolved.creates or not target or target.kind == "unknown":
        return
    why = _why_fixed(target, resolver.index) or _why_unsuited(entry, target)
    if why is None and resolved.other and resolved.other.kind != "unknown":
        why = _why_unlike(entry, target, resolved.other)
    if why:
        message = f"`{entry.action}` cannot patch {target.qualname} on vLLM"
        message += f" {resolver.context.release}: {why}"
        yield resolved.finding(
            "error", "unpatchable", message, notes=(Note.at("upstream", target),)
        )


def _why_fixed(target: Symbol, index: Index) -> str | None:
    """Members that their class was built around."""
    if target.owner is None:
        return None
    if not _PYDANTIC_HOOKS.isdisjoint(target.decorators):
        return "pydantic compiles it into the class. Patch a function that it calls."
    lineage, node = index.mro(target.owner), target.node
    if target.name == "__post_init__" and any(cls.target == "msgspec:Struct" for cls in lineage):
        return "msgspec keeps its own reference to it. Patch a method that it calls."
    if target.kind != "variable" or target.name.startswith("_"):
        return None
    if any(cls.target.startswith("enum:") for cls in lineage):
        return "an enum's members cannot be changed."
    if not isinstance(node, ast.AnnAssign) or "ClassVar" in ast.unparse(node.annotation):
        return None
    instead = "Use `adapt` with `defaults` on the class."
    if any(cls.kind == "unknown" and cls.name in _BUILT_IN_FIELDS for cls in lineage):
        return f"the field's default is built into the class. {instead}"
    if is_record(lineage) and node.value is None:
        return f"the field has no default. {instead}"
    return None


def _why_unsuited(entry: Patch, target: Symbol) -> str | None:
    if entry.action == "set":
        if any("setter" in binding.decorators for binding in target.bindings):
            return "the property's setter would be lost. `replace` just its getter."
        is_called = target.kind in ("class", "function") and not target.is_property
        if is_called and entry.value is not None:
            return "it is called, and a value cannot be. Use `replace` or `noop`."
    if entry.action not in ("wrap", "noop", "uncompile", "adapt"):
        return None
    if target.kind == "class" and entry.action != "adapt":
        return "it is a class. Target one of its methods, or `replace` it with a subclass."
    if target.kind == "module" or _is_data(target):
        return "it is not a function, method or property."
    if entry.action == "uncompile" and not _may_be_compiled(target):
        return "it is not compiled with torch.compile. Narrow the entry's range."
    return None


def _why_unlike(entry: Patch, target: Symbol, impl: Symbol) -> str | None:
    if impl == target:
        return "the implementation is the target itself."
    if target.kind == "class" and (impl.kind == "function" or _is_data(impl)):
        return "it is a class, so the implementation must be one."
    if target.kind != "function" or (target.is_property and entry.action == "replace"):
        return None
    if impl.kind == "module" or _is_data(impl):
        return "the implementation is not a function."
    if impl.kind != "function":
        return None
    theirs, ours = _nature(target), _nature(impl)
    # A plain function may well return a context manager, and a wrapper whatever it is given.
    may_differ = callables.PLAIN in (theirs, ours) and {theirs, ours} & set(_MANAGERS.values())
    if theirs == ours or may_differ or (entry.action == "wrap" and ours == callables.PLAIN):
        return None
    return f"it is {theirs}, but the implementation is {ours}."


def _is_data(symbol: Symbol) -> bool:
    if symbol.kind != "variable" or len(symbol.bindings) > 1:
        return False
    node = symbol.node
    return isinstance(node, (ast.Assign, ast.AnnAssign)) and (
        isinstance(node.value, _DATA) or (node.value is None and symbol.owner is not None)
    )


def _may_be_compiled(symbol: Symbol) -> bool:
    is_assigned = any(binding.kind == "variable" for binding in symbol.bindings)
    decorators = (name for binding in symbol.bindings for name in binding.decorators)
    return is_assigned or any("compile" in name for name in decorators)


def _nature(symbol: Symbol) -> str:
    """What a call gives back, in the loader's words."""
    for name in symbol.decorators:
        if name in _MANAGERS:
            return _MANAGERS[name]
    function = symbol.function
    assert function is not None
    yields = any(
        isinstance(getattr(statement, "value", None), (ast.Yield, ast.YieldFrom))
        for statement in statements(function.body)
    )
    if isinstance(function, ast.AsyncFunctionDef):
        return callables.ASYNC_GENERATOR if yields else callables.COROUTINE
    return callables.GENERATOR if yields else callables.PLAIN
