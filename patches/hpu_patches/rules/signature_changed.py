"""signature-changed: an entry's implementation and its target no longer take the same calls.

The implementation lacks a parameter of its target, a wrapper calls its original wrongly, `adapt`
passes a keyword that the target lacks, or vLLM calls an added member in a way that it cannot take.

    def free_blocks(self, ordered_blocks): ...      # vLLM 0.35 passes `evict_first=`.
"""

import ast
import textwrap
from collections.abc import Iterator
from copy import copy
from dataclasses import replace

from hpu_patches.analysis import Arguments, Index, Mismatch, Symbol, uses
from hpu_patches.analysis.descriptions import describe
from hpu_patches.analysis.frames import Site
from hpu_patches.analysis.scanner import frame_of
from hpu_patches.analysis.syntax import dotted, first_parameter
from hpu_patches.analysis.vllm_ways import PLATFORM_CLASS
from hpu_patches.contracts import signatures
from hpu_patches.errors import did_you_mean
from hpu_patches.manifest import Patch
from hpu_patches.rules.entry_resolution import Resolved, Resolver
from hpu_patches.rules.findings import Finding, Note
from hpu_patches.rules.kinds import Kind

_MAX_CALL_SHOWN = 100


def check(resolved: Resolved, resolver: Resolver) -> Iterator[Finding]:
    kind, context = resolved.entry.kind, resolver.context
    if context.rewriting.authors and resolved.target and not resolved.creates:
        # An edit may have changed the target's parameters.
        edited = context.rewritten_index.resolve(resolved.entry.target)
        if edited and edited.function and not edited.has_same_text(resolved.target):
            resolved, resolver = replace(resolved, target=edited), copy(resolver)
            resolver.index = context.rewritten_index
    if kind in ("replace", "wrap"):
        yield from list(_check_accepts(resolved, resolver)) or _check_original(resolved, resolver)
    elif kind == "add":
        yield from _check_new_member(resolved, resolver)
    elif kind == "adapt":
        yield from _check_adapt(resolved, resolver)


def _check_accepts(resolved: Resolved, resolver: Resolver) -> Iterator[Finding]:
    entry, target, impl, index = resolved.entry, resolved.target, resolved.other, resolver.index
    if not (isinstance(entry, Patch) and target and impl):
        return
    theirs, ours = describe(target, index, resolved.owner), describe(impl, index)
    adapters = [e for e in resolver.context.entries if isinstance(e, Patch) and e.action == "adapt"]
    adapted = signatures.adapted_parameters(entry, adapters)
    if (problem := signatures.why_misfit(entry, theirs, ours, adapted)) is None:
        return
    release = resolver.context.release
    notes = [_note("upstream", target, index), _note("plugin", impl, index)]
    message = f"On vLLM {release}, the entry does not fit {target.qualname}: "
    message += f"the implementation {problem}."
    advice = "Give the implementation the target's parameters"
    lacking = signatures.lacking_keywords(theirs, ours, adapted)
    if lacking:
        called = target.owner.name if target.owner and target.name == "__init__" else target.name
        calls = {name: call for name in lacking if (call := _call_passing(index, called, name))}
        listed = ", ".join(f"`{name}=`" for name in lacking)
        verb = "calls" if len(calls) == len(lacking) else "may call"
        role = "replacement" if entry.kind == "replace" else "wrapper"
        message = f"vLLM {release} {verb} {target.qualname} with {listed},"
        message += f" which the {role} does not take."
        notes[1:1] = [_called(call) for call in calls.values()][:1]
        advice = f"Accept the parameter{'s' * (len(lacking) > 1)}"
    advice += f", or take {release} out of the entry's range."
    yield resolved.finding(
        "error", Kind.SIGNATURE_CHANGED, message, notes=tuple(notes), advice=advice
    )


def _check_original(resolved: Resolved, resolver: Resolver) -> Iterator[Finding]:
    """A wrapper's own calls of what it wraps."""
    target, impl, index = resolved.target, resolved.other, resolver.index
    if resolved.entry.kind != "wrap" or not (target and impl and impl.function):
        return
    # Another entry may lie between the two, and take more than upstream does.
    if any(other.kind in ("replace", "adapt") for other in resolver.sharing_target(resolved)):
        return
    theirs, original = index.signature(target), first_parameter(impl.function)
    if not (theirs and original and (frame := frame_of(impl))):
        return
    for site in frame.sites:
        if not isinstance(site.node, ast.Call) or dotted(site.node.func) != original:
            continue
        if mismatch := theirs.check(Arguments.of(site.node)):
            yield resolved.finding(
                "error",
                Kind.SIGNATURE_CHANGED,
                f"On vLLM {resolver.context.release}, the wrapper's call of {target.qualname} "
                f"{_worded(mismatch)}.",
                notes=(_note("upstream", target, index), _called(site, "plugin")),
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
    for call in _calls_of_new_member(index, owner, name):
        if mismatch := ours.check(_arguments(call)):
            message = f"vLLM {resolver.context.release}'s call of {name} {_worded(mismatch)}."
            notes = _called(call), _note("plugin", impl, index)
            yield resolved.finding("error", Kind.SIGNATURE_CHANGED, message, notes=notes)
            return


def _check_adapt(resolved: Resolved, resolver: Resolver) -> Iterator[Finding]:
    entry, target = resolved.entry, resolved.target
    if not (isinstance(entry, Patch) and target):
        return
    theirs = describe(target, resolver.index, resolved.owner)
    for name in signatures.unknown_parameters(entry, theirs):
        hint = did_you_mean(name, theirs.signature.keywords if theirs.signature else [])
        yield resolved.finding(
            "error",
            Kind.SIGNATURE_CHANGED,
            f"On vLLM {resolver.context.release}, {target.qualname} has no parameter `{name}`, "
            f"which the entry passes.{hint}",
            notes=(_note("upstream", target, resolver.index),),
        )


def _call_passing(index: Index, name: str, keyword: str) -> Site | None:
    """A call of something of this name with this keyword. Evidence for a fault, not its proof."""
    vllm = index.packages["vllm"]
    holders = set(vllm.holding(keyword))
    calls = uses.calls((module for module in vllm.holding(name) if module in holders), name)
    return next((call for call in calls if keyword in _arguments(call).keywords), None)


def _calls_of_new_member(index: Index, owner: Symbol, name: str) -> Iterator[Site]:
    """The calls that certainly reach a member which vLLM uses but does not define on `owner`."""
    for call in uses.calls(index.packages["vllm"].holding(name), name):
        assert isinstance(call.node, ast.Call)
        module, receiver = call.frame.module, dotted(getattr(call.node.func, "value", None))
        if receiver == "current_platform":
            reaches = owner.target == PLATFORM_CLASS
        elif receiver in ("self", "cls"):
            reaches = owner.module is module and call.frame.qualname.startswith(
                f"{owner.qualname}."
            )
        else:
            reaches = owner.kind == "module" and index.name_in(module, receiver or "") == owner
        if reaches:
            yield call


def _arguments(call: Site) -> Arguments:
    assert isinstance(call.node, ast.Call)
    return Arguments.of(call.node)


def _called(call: Site, label: str = "called") -> Note:
    shown = textwrap.shorten(ast.unparse(call.node), _MAX_CALL_SHOWN, placeholder=" ...")
    return Note(label, f"{call.frame.module.file}:{call.line}", shown)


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
