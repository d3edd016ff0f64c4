"""attribute-unset: vLLM newly reads an attribute that a constructor which the plugin skips sets.

    class Ours(MultiHeadLatentAttentionWrapper):
        def __init__(self, *args):
            torch.nn.Module.__init__(self)   # vLLM 0.27's `forward` reads `g_proj`

It is an error if the code that reads it certainly runs, and else a warning.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from hpu_patches.analysis import Symbol
from hpu_patches.analysis.frames import Site
from hpu_patches.analysis.relations import constructors
from hpu_patches.analysis.relations.providers import set_by_plugin
from hpu_patches.analysis.relations.reach import has_callers, reach
from hpu_patches.analysis.scanner import frame_of
from hpu_patches.analysis.syntax import dotted
from hpu_patches.analysis.tracing.assignments import is_switched_off
from hpu_patches.analysis.tracing.definitions import function_around
from hpu_patches.analysis.tracing.guards import Chance
from hpu_patches.analysis.tracing.tracer import Tracer
from hpu_patches.rules.evidence import Unset
from hpu_patches.rules.findings import Finding, Note
from hpu_patches.rules.inheritance import compared_classes
from hpu_patches.rules.kinds import Kind
from hpu_patches.rules.subject import Subject, listed, note_at


class _Need(NamedTuple):
    attribute: Symbol
    reader: Site
    is_certain: bool


def check(subject: Subject) -> Iterator[Finding]:
    now, before = subject.now, subject.before
    if before is None:
        return
    for site, cls, old_cls, constructor in _constructed(subject):
        unset = constructors.unset(now, cls, constructor)
        was_unset = constructors.unset(before, old_cls, constructor) if unset else {}
        needs = []
        for name, attribute in unset.items():
            naming = constructors.methods_naming
            if name in was_unset and naming(now, cls, name) <= naming(before, old_cls, name):
                continue
            if set_by_plugin(now, cls, name):
                continue
            need = None
            for reader in _readers(subject, cls, old_cls if name in was_unset else None, name):
                is_in_use = not _was_unusable(before, old_cls, reader, was_unset)
                if is_in_use and _surely_runs(now, reader, cls):
                    need = _Need(attribute, reader, True)
                    break
                need = need or _Need(attribute, reader, False)
            needs += [need] if need else []
        if needs:
            yield from subject.report(site, _describe(subject, cls, needs))


def _constructed(subject: Subject) -> Iterator[tuple[Site, Symbol, Symbol, Symbol | None]]:
    """Each class whose construction the plugin decides: now, before, and an assigned `__init__`."""
    for (site, _, cls), earlier in compared_classes(subject):
        lineage = subject.now.index.mro(cls)
        inherits_ours = any(
            not base.is_upstream and "__init__" in base.scope for base in lineage[1:]
        )
        if "__init__" in cls.scope or not inherits_ours:
            yield site, cls, earlier, None
    for stand_in in subject.stand_ins:
        is_assigned = stand_in.name == "__init__" and not stand_in.is_override
        is_assigned &= not stand_in.is_of_look_alike
        if is_assigned and stand_in.owner.kind == "class" and (old := subject.earlier(stand_in)):
            yield stand_in.site, stand_in.owner, old.owner, stand_in.ours


def _readers(subject: Subject, cls: Symbol, lacked_it: Symbol | None, name: str) -> Iterator[Site]:
    """`lacked_it` is the class on the earlier release, if the attribute was unset there too."""
    everywhere = constructors.inherited_readers(subject.now, cls, name)
    readers = (s for s in everywhere if not any(is_switched_off(subject.now, g) for g in s.guards))
    if subject.before and lacked_it:
        yield from _new_readers(subject.before, lacked_it, name, list(readers))
    elif first := next(readers, None) or constructors.outside_reader(subject.now, cls, name):
        yield first
        yield from readers


def _new_readers(before: Tracer, cls: Symbol, name: str, readers: list[Site]) -> list[Site]:
    """The attribute was unset before too, so the plugin got by without its old readers."""
    old = list(constructors.inherited_readers(before, cls, name)) if readers else []
    known = {site.frame.qualname.rpartition(".")[2] for site in old}
    fresh = [site for site in readers if site.frame.qualname.rpartition(".")[2] not in known]
    return [] if any(_surely_runs(before, site, cls) for site in old if fresh) else fresh


def _surely_runs(tracer: Tracer, reader: Site, cls: Symbol) -> bool:
    function = function_around(tracer, reader)
    if function is None or reach(tracer, reader, cls) != Chance.SURELY:
        return False
    holder = cls if function.owner in tracer.index.mro(cls) else None
    return function.name == "forward" or (
        _is_plain(reader) and has_callers(tracer, function, holder)
    )


def _was_unusable(before: Tracer, cls: Symbol, reader: Site, unset: Collection[str]) -> bool:
    """Whether a method read an unset attribute before, so that the plugin got by without it."""
    if not reader.frame.functions:
        return False
    name = reader.frame.functions[-1].qualname.rpartition(".")[2]
    frame = frame_of(before.index.member(cls, name))
    if frame is None or name == "forward" or any(before.own_sites("reads", name)):
        return False
    reads = (
        dotted(site.node) or "" for site in frame.sites if not site.is_store and _is_plain(site)
    )
    names = (read.removeprefix("self.") for read in reads if read.startswith("self."))
    return any(each in unset and not set_by_plugin(before, cls, each) for each in names)


def _is_plain(site: Site) -> bool:
    """Whether nothing but early exits stands before a site."""
    return not any(guard.kind != "if" or guard.taken for guard in site.guards)


def _describe(subject: Subject, cls: Symbol, needs: list[_Need]) -> Finding:
    needs = sorted(needs, key=lambda need: not need.is_certain)
    first = needs[0].attribute
    owner = first.owner.name if first.owner else "its base"
    if any(binding.kind == "attribute" for need in needs for binding in need.attribute.bindings):
        cause = f"The plugin does not run {owner}.__init__, which sets it"
    else:
        cause = f"{owner} declares it for subclasses to set"
    return Finding(
        "error" if needs[0].is_certain else "warning",
        Kind.ATTRIBUTE_UNSET,
        f"{subject.release} newly reads {listed(need.attribute.name for need in needs)} on "
        f"{cls.name}, where nothing sets it. {cause}.",
        symbol=first.target,
        notes=tuple(
            note
            for attribute, reader, _ in needs
            for note in (Note.at("set at", attribute, attribute.name), note_at("read at", reader))
        ),
        evidence=tuple(Unset(cls.target, need.attribute.target) for need in needs),
    )
