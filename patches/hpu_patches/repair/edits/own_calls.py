"""Keep the plugin's own calls of a function fitting, once its parameters have been changed."""

from collections.abc import Iterator
from functools import partial

import libcst as cst

from hpu_patches.analysis import Arguments, Symbol
from hpu_patches.analysis.frames import Site
from hpu_patches.analysis.tracing.definitions import references
from hpu_patches.repair.edits import calls
from hpu_patches.repair.edits.source import Refitting, Source, Sources
from hpu_patches.rules.evidence import Spot


def refit(sources: Sources, change: Refitting) -> None:
    """Call this once every function has gained its parameters, so that they can be handed on."""
    for site in _calls(sources, change.function):
        source = sources.file(site.frame.module.path)
        node = (
            source.at(Spot.of(source.path, site.parent), cst.Call)
            if source and site.parent
            else None
        )
        if source and node:
            callee = sources.tracer.value(site.node, site.frame)
            passes_self = change.is_bound and not getattr(callee, "bound", True)
            _refit(sources, source, node, change, int(passes_self))


def _calls(sources: Sources, function: Symbol) -> Iterator[Site]:
    called = function.owner if function.name == "__init__" and function.owner else function
    sites = {*references(sources.tracer, function), *references(sources.tracer, called)}
    return (site for site in sites if site.is_called)


def _refit(
    sources: Sources, source: Source, call: cst.Call, change: Refitting, skipped: int
) -> None:
    if any(arg.star for arg in call.args):
        sources.review(
            source, call, f"Check what this call hands on to {change.function.qualname}."
        )
        return
    placed = [arg for arg in call.args if not arg.keyword][skipped:]
    old_names = [change.renames.get(p.name, p.name) for p in change.was.positional]
    pairs = zip(old_names[: len(placed)], change.now.positional, strict=False)
    kept = next((at for at, (name, now) in enumerate(pairs) if name != now.name), len(placed))
    named = dict(zip(old_names[kept:], placed[kept:], strict=False))
    for arg in call.args:
        if arg.keyword:
            named[change.renames.get(arg.keyword.value, arg.keyword.value)] = arg
    for name, arg in named.items():
        source.change(arg, partial(calls.as_keyword, name))
    if mismatch := change.now.check(Arguments(kept, tuple(named))):
        _supply(sources, source, call, mismatch.missing)


def _supply(sources: Sources, source: Source, call: cst.Call, missing: tuple[str, ...]) -> None:
    """A new required argument is handed on if the caller has it, and is None otherwise."""
    caller = next((f for f in source.ancestors(call) if isinstance(f, cst.FunctionDef)), None)
    at_hand = [p.name.value for p in source.nodes(cst.Param, caller.params)] if caller else []
    at_hand += sources.gained.get(caller, []) if caller else []
    for name in missing:
        calls.forward(source, call, [name], None if name in at_hand else "None")
        if name not in at_hand:
            sources.review(source, call, f"This call now passes None for the new `{name}`.")
