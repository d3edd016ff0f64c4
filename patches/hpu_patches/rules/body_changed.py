"""body-changed: vLLM has changed code that the plugin replaces, extends or has copied.

    torch_utils.set_random_seed = seed_host   # vLLM 0.20's also calls manual_seed_all

It is a warning that names what is new and what is gone, and carries upstream's diff. A copy is a
method of the plugin's worker or model runner that has most of the words of the GPU's method of
that name. Changes to prose, annotations and logging do not count.

It comes first if the plugin's copy still has a line that vLLM changed, or if an empty override now
hides new work. A function that goes on to the original gets the change, so it is reported only if
it has such a line, or uses a name that the original has dropped.
"""

import ast
import textwrap
from collections.abc import Iterator
from typing import NamedTuple

from hpu_patches.analysis import Symbol
from hpu_patches.analysis.frames import Site
from hpu_patches.analysis.relations import behaviour
from hpu_patches.analysis.relations.stand_ins import StandIn, calls_original
from hpu_patches.analysis.scanner import frame_of
from hpu_patches.rules.findings import Finding, Note
from hpu_patches.rules.kinds import Kind
from hpu_patches.rules.mirrors import changed_mirrors
from hpu_patches.rules.subject import Subject, listed

_MAX_NAMES = 8
# A method that has this share of another's compound words was written from it.
_COPIED = 0.6
# Any two functions may share a line as short as `return output`.
_TRIVIAL, _MAX_QUOTED = 20, 70


class _Pair(NamedTuple):
    site: Site
    ours: Symbol
    old: Symbol
    new: Symbol


def check(subject: Subject) -> Iterator[Finding]:
    for stand_in, old, new in subject.changed_stand_ins:
        ours = stand_in.ours
        if ours.kind == "class":
            yield from _methods(subject, stand_in, old, new)
        elif not _only_surrounds(ours):
            extends = bool(calls_original(subject.now, ours, stand_in.name))
            relation = f"{stand_in.our_label} {'extends' if extends else 'replaces'}"
            # A look-alike is written by itself, unless it shares lines with the original.
            is_free = extends or stand_in.is_of_look_alike
            yield from _report(subject, _Pair(stand_in.site, ours, old, new), relation, is_free)
    for site, ours, old, new, _ in changed_mirrors(subject):
        words = {word for word in old.words if "_" in word} - {old.name}
        if len(words & ours.words) > _COPIED * len(words) > 1:
            yield from _report(subject, _Pair(site, ours, old, new), f"{ours.qualname} mirrors")


def _methods(subject: Subject, stand_in: StandIn, old: Symbol, new: Symbol) -> Iterator[Finding]:
    """A class that is assigned over vLLM's is compared method by method."""
    now, before = subject.now.index, subject.before.index if subject.before else None
    if before is None or new in now.mro(stand_in.ours):
        return
    for name in stand_in.ours.scope:
        ours, was, is_now = (
            now.own_member(stand_in.ours, name),
            before.own_member(old, name),
            now.own_member(new, name),
        )
        if ours and was and is_now and {ours.kind, was.kind, is_now.kind} == {"function"}:
            pair = _Pair(stand_in.site, ours, was, is_now)
            yield from _report(subject, pair, f"{ours.qualname} replaces")


def _report(
    subject: Subject, pair: _Pair, relation: str, is_free: bool = False
) -> Iterator[Finding]:
    """If `is_free`, the plugin's function need not follow what the original does."""
    site, ours, old, new = pair
    change = behaviour.change(old, new)
    if change is None:
        return
    own = behaviour.lines_of(ours)
    urgency = _urgency(change, own)
    # A change that brings no new name matters only to code that was copied.
    has_new_work = bool(change.added) or _is_copy(own, old)
    concerns_it = _shares_names(ours, change) or (has_new_work and not is_free)
    if not (urgency or concerns_it):
        return
    message = f"{subject.release} changed {new.qualname}, which {relation}.{urgency}"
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
        is_urgent=bool(urgency),
    )
    yield from subject.report(site, finding)


def _urgency(change: behaviour.Change, own: list[str]) -> str:
    """A sentence about why the change is likely to matter, if it is."""
    if stale := [line for line in change.old_lines if line in own and len(line) > _TRIVIAL]:
        line = textwrap.shorten(stale[0], _MAX_QUOTED, placeholder=" ...")
        more = f", and {len(stale) - 1} more of the old lines" if stale[1:] else ""
        return f" The plugin still has `{line}`{more}."
    is_empty = own in ([], ["return"], ["return None"])
    return " The override is empty, and hides the new work." if is_empty and change.added else ""


def _is_copy(own: list[str], original: Symbol) -> bool:
    lines = {line for line in behaviour.lines_of(original) if len(line) > _TRIVIAL}
    return len(lines.intersection(own)) > _COPIED * len(lines)


def _shares_names(ours: Symbol, change: behaviour.Change) -> bool:
    """Whether a function uses a name that the original has dropped."""
    return any("_" in name and name in ours.words for name in change.removed)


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


def _some(names: list[str]) -> str:
    names = sorted(names, key=lambda name: "_" not in name)
    rest = len(names) - _MAX_NAMES
    if rest <= 0:
        return listed(names)
    return f"{', '.join(f'`{name}`' for name in names[:_MAX_NAMES])} and {rest} more"
