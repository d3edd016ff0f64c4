"""member-missing: vLLM newly uses a name that the plugin's stand-in for a class or module lacks.

    class PagedBackend: ...             # no base of vLLM's, and `get_attn_backend` returns it
    sys.modules["vllm.compilation.wrapper"] = ours

A class with no base of vLLM's inherits no new method. vLLM gets it through a field, a result, an
argument, a registry or a replaced module. It is a warning, since the use may belong to a feature
that nobody turns on. It is an error if a module of vLLM's that runs imports the name at its top.
"""

import ast
import re
from collections.abc import Iterator

from hpu_patches.analysis import Symbol, uses
from hpu_patches.analysis.frames import Site
from hpu_patches.analysis.graph import imported_names
from hpu_patches.analysis.relations.handovers import LookAlike, replaced_modules
from hpu_patches.analysis.relations.providers import set_by_plugin
from hpu_patches.analysis.relations.reach import is_for_other_devices, reach
from hpu_patches.analysis.relations.stand_ins import upstream_bases
from hpu_patches.analysis.scanner import frame_of, module_frame, top_level_sites
from hpu_patches.analysis.syntax import dotted
from hpu_patches.analysis.tracing.definitions import function_around
from hpu_patches.analysis.tracing.tracer import Tracer
from hpu_patches.analysis.tracing.values import holder_of, options
from hpu_patches.rules.findings import Finding
from hpu_patches.rules.kinds import Kind
from hpu_patches.rules.subject import Subject, listed, note_at


def check(subject: Subject) -> Iterator[Finding]:
    if subject.before is not None:
        yield from _classes(subject, subject.before)
        yield from _modules(subject, subject.before)


def _classes(subject: Subject, before: Tracer) -> Iterator[Finding]:
    now, pairs = subject.now, list(subject.look_alikes(subject.now))
    earlier = (
        {(site, p.theirs.name): p for site, _, p in subject.look_alikes(before)} if pairs else {}
    )
    for site, _, pair in pairs:
        if (old := earlier.get((site, pair.theirs.name))) is None:
            continue
        users = {name: _user(now, before, pair, name) for name in _lacking(now, before, pair, old)}
        if used := {name: user for name, user in users.items() if user}:
            what = f"of {pair.theirs.name}. The plugin's {pair.ours.name} stands in for that class"
            yield from subject.report(site, _describe(subject, pair.theirs, used, what))


def _lacking(now: Tracer, before: Tracer, pair: LookAlike, old: LookAlike) -> list[str]:
    """The public members that vLLM's class has gained, and that the plugin's does not have."""
    names = dict.fromkeys(name for base in upstream_bases(now, pair.theirs) for name in base.scope)
    had = {name for base in upstream_bases(before, old.theirs) for name in base.scope}
    gained = (name for name in names if name not in had and name[:1].isalpha())
    lacking = (name for name in gained if not now.index.member(pair.ours, name))
    return [name for name in lacking if not set_by_plugin(now, pair.ours, name)]


def _user(now: Tracer, before: Tracer, pair: LookAlike, name: str) -> Site | None:
    """A read from outside the class. It need not be traced if vLLM had no such word before."""
    lineage = now.index.mro(pair.theirs)
    for site in uses.sites(now.vllm.holding(name), "reads", name, on_self=False):
        if not isinstance(site.node, ast.Attribute) or name in site.frame.probed:
            continue
        holders = [holder_of(each) for each in options(now.value(site.node.value, site.frame))]
        is_new_word = not any(holders) and name not in before.vllm.words
        is_on_class = is_new_word or any(holder in lineage for holder in holders)
        if is_on_class and not _is_of_another_object(now, pair, site) and reach(now, site):
            return site
    return None


def _is_of_another_object(tracer: Tracer, pair: LookAlike, site: Site) -> bool:
    """Whether a read is in vLLM's own class, or goes through a field of an unrelated one."""
    function = function_around(tracer, site)
    if function is None or function.owner is None:
        return False
    lineage = tracer.index.mro(function.owner)
    is_through_field = (dotted(site.node) or "").startswith("self.")
    if pair.holder and is_through_field and function.owner not in tracer.index.mro(pair.holder):
        return pair.holder not in lineage
    return pair.theirs in lineage


def _modules(subject: Subject, before: Tracer) -> Iterator[Finding]:
    now, own = subject.now, subject.now.index.module(subject.module.name)
    sites = module_frame(subject.module).sites
    for _, theirs in replaced_modules(now, subject.module) if own and sites else ():
        old = before.index.module(theirs.target)
        gained = [name for name in theirs.scope if old and name not in old.scope]
        lacking = (name for name in gained if own and not now.index.member(own, name))
        users = {name: _importer(now, theirs, name) for name in lacking}
        if used := {name: user for name, user in users.items() if user}:
            what = f"from {theirs.target}. {subject.module.name} stands in for that module"
            is_certain = any(not (s.frame.functions or s.guards) for s in used.values())
            yield from subject.report(sites[0], _describe(subject, theirs, used, what, is_certain))


def _importer(tracer: Tracer, module: Symbol, name: str) -> Site | None:
    for user in tracer.vllm.holding(name):
        if user is module.module or is_for_other_devices(tracer, user.name):
            continue
        lines = user.searched_for(name).lines
        holding = [
            number for number, line in enumerate(lines, 1) if re.search(rf"\b{name}\b", line)
        ]
        frames = filter(None, map(frame_of, uses.functions_at(user, holding)))
        for site in (*top_level_sites(user), *(site for frame in frames for site in frame.sites)):
            if module.child_target(name) in imported_names(site) and reach(tracer, site):
                return site
    return None


def _describe(
    subject: Subject, owner: Symbol, used: dict[str, Site], what: str, is_certain: bool = False
) -> Finding:
    return Finding(
        "error" if is_certain else "warning",
        Kind.MEMBER_MISSING,
        f"{subject.release} newly uses {listed(used)} {what}, and has no such name.",
        symbol=owner.child_target(next(iter(used))),
        notes=tuple(note_at("used at", site) for site in used.values()),
    )
