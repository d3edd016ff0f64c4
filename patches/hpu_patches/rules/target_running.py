"""target-running: an entry's target is under way when the `load_general_plugins` phase is armed.

vLLM starts that phase from inside its own code, such as the constructor of its first `EngineArgs`.
That call goes on unpatched, and is often the only one. The entry is applied, and the loader gives
the same warning. Move the entry to the `register` phase.

    target: vllm.engine.arg_utils:EngineArgs.__post_init__
    phase: load_general_plugins
"""

from collections.abc import Iterator

from hpu_patches.analysis import Symbol, copies
from hpu_patches.analysis.descriptions import describe
from hpu_patches.analysis.second_phase import SecondPhase
from hpu_patches.analysis.vllm_ways import PHASE_STARTERS
from hpu_patches.contracts import Sort, effects
from hpu_patches.rules.entry_resolution import Resolved, Resolver
from hpu_patches.rules.findings import Finding, Note
from hpu_patches.rules.kinds import Kind


def check(resolved: Resolved, resolver: Resolver) -> Iterator[Finding]:
    entry, target = resolved.entry, resolved.target
    if target and target.target == PHASE_STARTERS[entry.phase] and entry.section == "patches":
        why = effects.why_running(entry, f"a call of {target.name}")
        yield resolved.finding("warning", Kind.TARGET_RUNNING, f"In every process, {why}")
        return
    # A generated constructor has no source, but its class does.
    target = resolved.owner if entry.target.endswith(".__init__") else target
    is_late = entry.phase == "load_general_plugins" and entry.section == "patches"
    if not is_late or resolved.creates or target is None or not target.is_upstream:
        return
    phase = SecondPhase(resolver.index)
    for symbol in _affected(resolved, target, resolver, phase):
        if site := phase.call_under_way(symbol):
            what = "the constructor" if symbol.kind == "class" else "a call"
            why = effects.why_running(entry, f"{what} of {symbol.qualname}")
            note = Note("upstream", f"{site.frame.module.file}:{site.line}", site.text)
            message = f"On vLLM {resolver.context.release}, {why}"
            yield resolved.finding("warning", Kind.TARGET_RUNNING, message, notes=(note,))
            return


def _affected(
    resolved: Resolved, target: Symbol, resolver: Resolver, phase: SecondPhase
) -> Iterator[Symbol]:
    """The target if it is called, and otherwise the classes whose defaults it decides."""
    member = describe(target, resolver.index, resolved.owner)
    if member.sort in (Sort.FUNCTION, Sort.PROPERTY, Sort.CLASS) and not member.is_field:
        yield target
        return
    # The loader brings a new default forward, since it has nothing to import for it.
    if member.is_field and resolved.entry.kind == "set":
        return
    if member.is_field and target.owner:
        yield target.owner
    reach = copies.reach(resolver.index, target, resolver.claimed, phase.modules)
    for module, capture in reach.followed:
        if capture.is_default and (cls := resolver.index.name_in(module, capture.scope)):
            yield cls
