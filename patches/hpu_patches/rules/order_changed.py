"""order-changed: a step of vLLM's has moved to the other side of a hook of the platform's.

    def check_and_update_config(cls, config):
        ranges = config.compilation_config.compile_ranges_endpoints   # now set after this hook

The hook is one that fits the configuration. The step is a method of the calling class, which sets
a field that the plugin reads or sets too. It is a warning.
"""

import ast
from collections.abc import Iterator

from hpu_patches.analysis import graph, uses
from hpu_patches.analysis.frames import Site, start_of
from hpu_patches.analysis.relations.stand_ins import StandIn
from hpu_patches.analysis.scanner import frame_of
from hpu_patches.analysis.syntax import dotted, last_name, receiver_of
from hpu_patches.analysis.tracing.definitions import function_around
from hpu_patches.analysis.tracing.tracer import Tracer
from hpu_patches.analysis.vllm_ways import CONFIG_HOOKS, CONFIG_PACKAGE
from hpu_patches.rules.findings import Finding
from hpu_patches.rules.kinds import Kind
from hpu_patches.rules.subject import Subject, listed, note_at


def check(subject: Subject) -> Iterator[Finding]:
    now, before = subject.now, subject.before
    hooks = (each for each in subject.stand_ins if each.name in CONFIG_HOOKS)
    for hook in hooks:
        was = _steps_around(before, hook) if before else {}
        for step, (site, is_earlier) in _steps_around(now, hook).items() if was else ():
            has_moved = step in was and was[step][1] != is_earlier
            if has_moved and (shared := _shared_fields(now, site)):
                order, earlier = ("before", "after") if is_earlier else ("after", "before")
                finding = Finding(
                    "warning",
                    Kind.ORDER_CHANGED,
                    f"{subject.release} runs {step} {order} {hook.our_label}, where it ran it "
                    f"{earlier}. It sets {listed(shared)}, which the plugin uses.",
                    symbol=f"{site.frame.module.name}:{step}",
                    notes=(note_at("before", was[step][0]), note_at("now", site)),
                    is_urgent=True,
                )
                yield from subject.report(hook.site, finding)


def _steps_around(tracer: Tracer, hook: StandIn) -> dict[str, tuple[Site, bool]]:
    """The first call of each own method in the hook's caller, and whether it is the earlier."""
    modules = [
        m for m in tracer.vllm.holding(hook.name) if graph.leads_into(m.name, CONFIG_PACKAGE)
    ]
    steps: dict[str, tuple[Site, bool]] = {}
    for call in uses.calls(modules, hook.name):
        caller = function_around(tracer, call)
        for site in graph.calls_in(caller) if caller and caller.owner else ():
            if caller and caller.owner and dotted(receiver_of(site.node)) == "self":
                name = f"{caller.owner.qualname}.{last_name(site.node)}"
                steps.setdefault(name, (site, start_of(site.node) < start_of(call.node)))
    return steps


def _shared_fields(tracer: Tracer, call: Site) -> list[str]:
    assert isinstance(call.node, ast.Call)
    body = frame_of(tracer.symbol(call.node.func, call.frame))
    stored = (site.node for site in body.sites if site.is_store) if body else ()
    names = dict.fromkeys(node.attr for node in stored if isinstance(node, ast.Attribute))
    return [
        n for n in names if any(tracer.own_sites("reads", n)) or any(tracer.own_sites("sets", n))
    ]
