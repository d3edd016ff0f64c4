"""The calls in vLLM that end up in one of the plugin's overrides or replacements."""

import ast
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from hpu_patches.analysis import Arguments, Signature, Symbol
from hpu_patches.analysis.syntax import last_name
from hpu_patches.analysis.tracing.frames import Site
from hpu_patches.analysis.tracing.results import called_on
from hpu_patches.analysis.tracing.tracer import Tracer
from hpu_patches.analysis.tracing.values import Instance, Method, Named, Value, options
from hpu_patches.rules.code.calls import call_shape
from hpu_patches.rules.code.stand_ins import StandIn, caller_signature
from hpu_patches.rules.code.upstream_uses import rpc_calls, upstream_sites

# vLLM builds the out-of-tree class in place of one of these, and sends `forward` to its variant.
_PLUGGABLE = {"CustomOp", "PluggableLayer"}
_MAX_SIBLINGS = 20


class Call(NamedTuple):
    """`runs` is false for a call in code that the plugin overrides, or that keeps the original."""

    site: Site
    arguments: Arguments
    runs: bool = True


def is_worker(tracer: Tracer, cls: Symbol) -> bool:
    return any(
        base.name == "WorkerBase" and base.package == "vllm" for base in tracer.index.mro(cls)
    )


def upstream_calls(tracer: Tracer, stand_in: StandIn, parameters: Sequence[str]) -> Iterator[Call]:
    """Calls by the function's name, and calls through variables that pass one of `parameters`."""
    name, theirs = stand_in.name, stand_in.theirs
    if stand_in.owner.kind == "class" and is_worker(tracer, stand_in.owner):
        yield from (Call(site, arguments) for _, site, arguments in rpc_calls(tracer, name))
    signature = stand_in.their_signature(tracer)
    if theirs is None or signature is None:
        return
    called = (theirs.owner or theirs).name if name == "__init__" else name
    searches = [(f"{called}(", rf"(?<!def )(?<!class )\b{called}\(")] if name != "forward" else []
    searches += [(word, rf"\b{word}(=|,|\))") for word in parameters]
    seen = set()
    for text, pattern in searches:
        for site in upstream_sites(tracer, text, pattern, theirs):
            if isinstance(site.node, ast.Call) and site.node not in seen:
                seen.add(site.node)
                arguments = call_shape(tracer, site.node, site.frame)
                fits = not signature.check(arguments)
                if fits and _reaches(tracer, stand_in, site, signature, arguments):
                    yield Call(site, arguments, not _is_overridden(tracer, stand_in, site))


def is_meant_for_all(tracer: Tracer, stand_in: StandIn, call: Arguments) -> bool:
    """Whether every subclass has to take a call. Where vLLM's own refuse it, it is for a few."""
    index, name = tracer.index, stand_in.name
    parent = next(base for base in index.mro(stand_in.owner) if base.package == "vllm")
    if is_worker(tracer, parent):
        return True
    verdicts = []
    for sibling in itertools.islice(index.children(parent), _MAX_SIBLINGS):
        method = index.own_member(sibling, name) if sibling.package == "vllm" else None
        if signature := caller_signature(tracer, method) if method else None:
            verdicts.append(signature.check(call) is None)
    # One class that upstream has let go stale does not make an exception.
    return sum(verdicts) >= 0.8 * len(verdicts)


def _reaches(
    tracer: Tracer, stand_in: StandIn, site: Site, signature: Signature, arguments: Arguments
) -> bool:
    call = site.node
    assert isinstance(call, ast.Call)
    through_super = last_name(getattr(call.func, "value", None)) == "super"
    if through_super and stand_in.is_override:
        return False
    callee = tracer.value(call.func, site.frame)
    if callee is not None:
        return any(_is_ours(tracer, stand_in, option) for option in options(callee))
    # The callee could not be traced, so the call has to look like this function's alone.
    if not signature.parameters:
        return last_name(call) == stand_in.name and "_" in stand_in.name
    only_extras = arguments.keywords and set(arguments.keywords).isdisjoint(signature.names)
    if not signature.names or (only_extras and signature.has("**")):
        return False
    named = {*arguments.keywords, *map(last_name, call.args)}.intersection(signature.names)
    is_distinctive = len(named) >= min(3, len(signature.names)) > 0
    if stand_in.name == "__init__":
        is_whole = not signature.check(replace(arguments, more_keywords=False))
        is_distinctive &= is_whole or len(named) > 0.75 * len(signature.names)
        return is_distinctive and bool(re.search(r"cls|class|^[A-Z]", last_name(call)))
    if stand_in.name.startswith("forward") and last_name(call) != stand_in.name:
        return is_distinctive and len(named) > 3
    is_method_call = isinstance(call.func, ast.Attribute) and last_name(call) == stand_in.name
    if not is_method_call or stand_in.owner.kind != "class":
        return False
    return is_distinctive or ("_" in stand_in.name and not _suits_namesake(tracer, call, named))


def _suits_namesake(tracer: Tracer, call: ast.Call, named: set[str]) -> bool:
    """Whether the arguments' names fit another method of that name better than `named` did."""
    name, words = last_name(call), {last_name(argument) for argument in call.args} | named
    for module in tracer.vllm.matching(name, rf"def {name}\("):
        for outer, bindings in module.scope.items():
            if name in module.members(bindings[-1]):
                method = tracer.index.resolve(f"{module.name}:{outer}.{name}")
                signature = tracer.index.signature(method) if method else None
                if signature and len(words.intersection(signature.names)) > len(named):
                    return True
    return False


def _is_ours(tracer: Tracer, stand_in: StandIn, callee: Value) -> bool:
    index, owner, theirs = tracer.index, stand_in.owner, stand_in.theirs
    assert theirs is not None
    lineage = index.mro(owner) if owner.kind == "class" else []
    is_pluggable = any(base.name in _PLUGGABLE for base in lineage)
    parent = next((base for base in lineage if base.package == "vllm"), None)
    if isinstance(callee, Instance):
        if is_pluggable and stand_in.name in ("forward_oot", "forward_native"):
            return callee.symbol == parent
        callee = called_on(tracer, callee)
    if isinstance(callee, Method) and owner.kind == "class":
        receiver = callee.receiver
        if callee.symbol.name != stand_in.name:
            return False
        if not stand_in.is_override:
            return callee.symbol == theirs or (receiver.symbol in lineage and not receiver.exact)
        return receiver.symbol in lineage and (not receiver.exact or is_pluggable)
    if not isinstance(callee, Named):
        return False
    if stand_in.name != "__init__" or callee.symbol.kind != "class":
        return callee.symbol == theirs
    if not stand_in.is_override:
        return index.constructor(index.mro(callee.symbol)) == theirs
    return callee.symbol in lineage and (
        not callee.exact or (is_pluggable and callee.symbol == parent)
    )


def _is_overridden(tracer: Tracer, stand_in: StandIn, site: Site) -> bool:
    """Whether the call is out of the plugin's reach: in another module, or in overridden code."""
    owner, theirs = stand_in.owner, stand_in.theirs
    if owner.kind == "module":
        # Assigning over a name that a module imported changes that module's calls alone.
        is_import = theirs is not None and theirs.module is not owner.module
        is_package = owner.module is not None and owner.module.is_package
        return is_import and not is_package and site.frame.module is not owner.module
    frame = next((f for f in reversed(site.frame.chain) if f.function), None)
    caller = tracer.definitions.symbol(frame) if frame else None
    if not (caller and caller.owner and caller.owner in tracer.index.mro(owner)):
        return False
    current = tracer.index.member(owner, caller.name)
    return bool(current and current != caller and f".{caller.name}(" not in current.source)
