"""An implementation must take every call that its target takes, and call it as it is."""

import ast
import inspect
from collections.abc import Iterator
from typing import Any

from hpu_patches.analysis import Arguments, Index, Mismatch, Signature, Symbol
from hpu_patches.analysis.syntax import dotted, first_parameter
from hpu_patches.errors import did_you_mean
from hpu_patches.loader.refusals import Refusal
from hpu_patches.loader.signatures import check_accepts
from hpu_patches.manifest import Entry, Patch
from hpu_patches.rules.entries.callers import call_passing, calls_of_new_member
from hpu_patches.rules.entries.resolution import Resolved, Resolver
from hpu_patches.rules.findings import Finding, Note

_KINDS: dict[str, Any] = {
    "positional-only": inspect.Parameter.POSITIONAL_ONLY,
    "either": inspect.Parameter.POSITIONAL_OR_KEYWORD,
    "*": inspect.Parameter.VAR_POSITIONAL,
    "keyword-only": inspect.Parameter.KEYWORD_ONLY,
    "**": inspect.Parameter.VAR_KEYWORD,
}


def check_signature(resolved: Resolved, resolver: Resolver) -> Iterator[Finding]:
    kind = resolved.entry.kind
    if kind in ("replace", "wrap"):
        yield from list(_check_accepts(resolved, resolver)) or _check_original(resolved, resolver)
    elif kind == "add":
        yield from _check_new_member(resolved, resolver)
    elif kind == "adapt":
        yield from _check_adapt(resolved, resolver)


def _check_accepts(resolved: Resolved, resolver: Resolver) -> Iterator[Finding]:
    target, impl, index = resolved.target, resolved.other, resolver.index
    theirs, ours = target and index.signature(target), impl and index.signature(impl)
    if not (target and impl and theirs and ours):
        return
    entry, release = resolved.entry, resolver.context.release
    adapted = _adapted(resolver, entry)
    in_class = resolved.owner is not None and resolved.owner.kind == "class"
    is_method = in_class and target.kind == "function" and "staticmethod" not in target.decorators
    try:
        check_accepts(
            _stand_in(theirs),
            _stand_in(ours),
            has_receiver=is_method,
            takes_original=entry.kind == "wrap",
            adapted=adapted,
        )
    except Refusal as refusal:
        problem = str(refusal).partition("\n")[0]
    except ValueError:  # Python would refuse this signature, and so the whole file.
        return
    else:
        return
    notes = [_note("upstream", target, index), _note("ours", impl, index)]
    message = f"On vLLM {release}, the entry does not fit {target.qualname}: {problem}"
    advice = "Give the implementation the target's parameters"
    wanted = (theirs.bound() if is_method else theirs).parameters
    lacking = [
        parameter.name
        for parameter in wanted
        if parameter.kind in ("either", "keyword-only")
        and parameter.name not in (*ours.names, *adapted)
        and not ours.has("**")
    ]
    if lacking:
        called = target.owner.name if target.owner and target.name == "__init__" else target.name
        calls = {name: call for name in lacking if (call := call_passing(index, called, name))}
        listed = ", ".join(f"`{name}=`" for name in lacking)
        verb = "calls" if len(calls) == len(lacking) else "may call"
        role = "replacement" if entry.kind == "replace" else "wrapper"
        message = f"vLLM {release} {verb} {target.qualname} with {listed},"
        message += f" which the {role} does not take."
        notes[1:1] = [call.note for call in calls.values()][:1]
        advice = f"Accept the parameter{'s' * (len(lacking) > 1)}"
    advice += f", or take {release} out of the entry's range."
    yield resolved.finding("error", "signature-changed", message, notes=tuple(notes), advice=advice)


def _check_original(resolved: Resolved, resolver: Resolver) -> Iterator[Finding]:
    """A wrapper's own calls of what it wraps."""
    target, impl, index = resolved.target, resolved.other, resolver.index
    if resolved.entry.kind != "wrap" or not (target and impl and impl.function):
        return
    # Another entry may lie between the two, and take more than upstream does.
    if any(other.kind in ("replace", "adapt") for other in resolver.sharing_target(resolved)):
        return
    theirs, original = index.signature(target), first_parameter(impl.function)
    for node in ast.walk(impl.function) if theirs and original else ():
        if not isinstance(node, ast.Call) or dotted(node.func) != original:
            continue
        if theirs and (mismatch := theirs.check(Arguments.of(node))):
            place = f"{impl.module.file if impl.module else impl.target}:{node.lineno}"
            yield resolved.finding(
                "error",
                "signature-changed",
                f"On vLLM {resolver.context.release}, the wrapper's call of {target.qualname} "
                f"{_worded(mismatch)}.",
                notes=(_note("upstream", target, index), Note("ours", place, ast.unparse(node))),
            )
            return


def _check_new_member(resolved: Resolved, resolver: Resolver) -> Iterator[Finding]:
    """With no upstream definition, vLLM's calls are the only signature there is."""
    owner, impl, index = resolved.owner, resolved.other, resolver.index
    ours = index.signature(impl) if impl and impl.function and not impl.is_property else None
    if not (owner and impl and ours) or owner.package != "vllm":
        return
    if owner.kind == "class" and "staticmethod" not in impl.decorators:
        ours = ours.bound()
    name = resolved.entry.target_ref.path[-1]
    for call in calls_of_new_member(index, owner, name):
        if mismatch := ours.check(call.arguments):
            message = f"vLLM {resolver.context.release}'s call of {name} {_worded(mismatch)}."
            notes = call.note, _note("ours", impl, index)
            yield resolved.finding("error", "signature-changed", message, notes=notes)
            return


def _check_adapt(resolved: Resolved, resolver: Resolver) -> Iterator[Finding]:
    entry, target = resolved.entry, resolved.target
    theirs = target and resolver.index.signature(target)
    if not (isinstance(entry, Patch) and target and theirs) or theirs.has("**"):
        return
    named = [p.name for p in theirs.parameters if p.kind in ("either", "keyword-only")]
    for name in dict.fromkeys([*entry.rename.values(), *entry.defaults]):
        if name not in named:
            yield resolved.finding(
                "error",
                "signature-changed",
                f"On vLLM {resolver.context.release}, {target.qualname} has no parameter `{name}`, "
                f"which the entry passes.{did_you_mean(name, named)}",
                notes=(_note("upstream", target, resolver.index),),
            )


def _adapted(resolver: Resolver, entry: Entry) -> set[str]:
    """The parameters that an `adapt` entry sees to, on the target or on the implementation."""
    names = entry.target, getattr(entry, "impl", None)
    return {
        name
        for other in resolver.context.entries
        if isinstance(other, Patch) and other.target in names
        for name in (*other.rename, *other.rename.values(), *other.drop, *other.defaults)
    }


def _stand_in(signature: Signature) -> Any:
    """A function of this signature, so that the loader's own rule gives the verdict."""

    def function() -> None: ...

    parameters = [
        inspect.Parameter(p.name, _KINDS[p.kind], default=p.default or inspect.Parameter.empty)
        for p in signature.parameters
    ]
    vars(function)["__signature__"] = inspect.Signature(parameters)
    return function


def _note(label: str, symbol: Symbol, index: Index) -> Note:
    return Note.at(label, symbol, f"{symbol.name}{index.signature(symbol)}")


def _worded(mismatch: Mismatch) -> str:
    parts = [
        *(f"passes `{name}=`, which is not taken" for name in mismatch.unexpected),
        *(f"lacks `{name}`" for name in mismatch.missing),
        *(f"passes `{name}` twice" for name in mismatch.repeated),
        *([f"passes {mismatch.surplus} too many by position"] if mismatch.surplus else []),
    ]
    return ", and ".join(parts)
