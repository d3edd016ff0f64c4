"""body-changed: vLLM has changed code that the plugin replaces, extends or has copied.

    torch_utils.set_random_seed = seed_host   # vLLM 0.20's also calls manual_seed_all

It is a warning that names what is new and what is gone, and carries upstream's diff. A copy is a
method of the plugin's worker or model runner that has most of the words of the GPU's method of
that name. Changes to prose, annotations and logging do not count, and a wrapper that passes
`*args, **kwargs` on has nothing that could go stale.
"""

import ast
from collections.abc import Iterator

from hpu_patches.analysis import Symbol
from hpu_patches.analysis.frames import Site
from hpu_patches.analysis.relations import behaviour
from hpu_patches.analysis.relations.stand_ins import calls_original
from hpu_patches.analysis.scanner import frame_of
from hpu_patches.rules.findings import Finding, Note
from hpu_patches.rules.kinds import Kind
from hpu_patches.rules.mirrors import changed_mirrors
from hpu_patches.rules.subject import Subject, listed

_MAX_NAMES = 8
# A method that has this share of another's compound words was written from it.
_COPIED = 0.6


def check(subject: Subject) -> Iterator[Finding]:
    for stand_in, old, new in subject.changed_stand_ins:
        ours = stand_in.ours
        if _only_surrounds(ours) or _inherits_change(subject, ours, new):
            continue
        extends = ours.kind == "function" and calls_original(subject.now, ours, stand_in.name)
        relation = f"{stand_in.our_label} {'extends' if extends else 'replaces'}"
        yield from _report(subject, stand_in.site, old, new, relation)
    for site, ours, old, new, _ in changed_mirrors(subject):
        words = {word for word in old.words if "_" in word} - {old.name}
        if len(words & ours.words) > _COPIED * len(words) > 1:
            yield from _report(subject, site, old, new, f"{ours.qualname} mirrors")


def _report(
    subject: Subject, site: Site, old: Symbol, new: Symbol, relation: str
) -> Iterator[Finding]:
    change = behaviour.change(old, new)
    if change is None:
        return
    message = f"{subject.release} changed {new.qualname}, which {relation}."
    message += f" New in it: {_some(change.added)}." if change.added else ""
    message += f" Gone from it: {_some(change.removed)}." if change.removed else ""
    finding = Finding(
        "warning",
        Kind.BODY_CHANGED,
        message,
        symbol=new.target,
        notes=(Note.at("upstream", new),),
        diff=behaviour.diff(old, new),
        advice="Review the change, and carry over what the plugin needs.",
        cause=new.target,
    )
    yield from subject.report(site, finding)


def _only_surrounds(ours: Symbol) -> bool:
    """Whether a stand-in passes everything on unseen, or does nothing that could go stale."""
    frame = frame_of(ours)
    if frame is None or frame.function is None:
        return False
    spec = frame.function.args
    given = (
        part for site in frame.sites if isinstance(site.node, ast.Call) for part in site.node.args
    )
    passes_on = spec.vararg and spec.kwarg and any(isinstance(part, ast.Starred) for part in given)
    return bool(passes_on) or behaviour.only_raises(ours)


def _inherits_change(subject: Subject, ours: Symbol, theirs: Symbol) -> bool:
    """A subclass that is assigned over its base gets the change, but for what it overrides."""
    return ours.kind == "class" and theirs in subject.now.index.mro(ours)


def _some(names: list[str]) -> str:
    names = sorted(names, key=lambda name: "_" not in name)
    rest = len(names) - _MAX_NAMES
    if rest <= 0:
        return listed(names)
    return f"{', '.join(f'`{name}`' for name in names[:_MAX_NAMES])} and {rest} more"
