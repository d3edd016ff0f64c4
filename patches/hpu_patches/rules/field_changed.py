"""field-changed: a field keeps its name and its type, but now holds something else.

    rows = new.prompt_embeds[start:end]   # from vLLM 0.36, it starts at `prompt_embeds_offset`

For each field of vLLM's that the plugin reads or writes, the code that makes and uses its value is
compared. That shows a new sibling that qualifies it, another unit or slice, and another value for
"not set". It also shows a field of the plugin's own that vLLM has stopped filling in. Nothing
fails, and the answers may be wrong, so it is a warning to read first.
"""

import ast
import textwrap
from collections.abc import Iterator
from typing import NamedTuple

from hpu_patches.analysis import Symbol, uses
from hpu_patches.analysis.frames import Site
from hpu_patches.analysis.memo import remembered
from hpu_patches.analysis.relations import fields
from hpu_patches.analysis.relations.fields import Recipes, Shown
from hpu_patches.analysis.relations.stand_ins import upstream_bases
from hpu_patches.analysis.scanner import opened_by
from hpu_patches.analysis.syntax import is_constant, last_name
from hpu_patches.analysis.tracing.assignments import stored_at
from hpu_patches.analysis.tracing.tracer import Tracer
from hpu_patches.analysis.tracing.values import holder_of, options
from hpu_patches.rules.findings import Finding, Note
from hpu_patches.rules.kinds import Kind
from hpu_patches.rules.subject import Subject, note_at

# A new field that is named after another and ends so says how to read that one.
_QUALIFIERS = {
    **dict.fromkeys(("base", "begin", "offset", "offsets", "shift", "start"), "now starts at"),
    **dict.fromkeys(("scale", "scales", "unit"), "is now scaled by"),
    **dict.fromkeys(("format", "layout", "order", "stride", "strides"), "is now laid out by"),
}
_MAX_QUOTED = 70


class _Change(NamedTuple):
    """`what` finishes a sentence whose subject is the field."""

    what: str
    notes: tuple[Note, ...] = ()
    #: A new field that the plugin has only to mention for this to be settled.
    sibling: str = ""


def check(subject: Subject) -> Iterator[Finding]:
    now, before = subject.now, subject.before
    if before is None or before is now:
        return
    for site, old, new, is_written in _fields_used(subject, before):
        change = _change(now, before, old, new) or _other_sentinel(subject, site, old, new)
        change = change or (_used_otherwise(now, before, old, new) if is_written else None)
        if change and subject.ran_before(site) and not _mentions(now, change.sibling):
            verb = "writes" if is_written else "reads"
            message = f"In {subject.release}, {new.qualname} {change.what}. The plugin {verb} it."
            yield from subject.report(site, _finding(message, new.target, change.notes))
    yield from _no_longer_filled(subject, before)


def _finding(message: str, symbol: str, notes: tuple[Note, ...]) -> Finding:
    return Finding(
        "warning",
        Kind.FIELD_CHANGED,
        message,
        symbol=symbol,
        notes=notes,
        cause=symbol,
        is_urgent=True,
    )


def _fields_used(subject: Subject, before: Tracer) -> Iterator[tuple[Site, Symbol, Symbol, bool]]:
    """Each site that reads or writes a field, with the field before and now."""
    for site in subject.sites(ast.Attribute):
        new = _field_at(subject.now, site)
        if new and (old := _field_at(before, site)):
            yield site, old, new, site.is_store
    for site, earlier, callee in subject.compared_calls:
        for name in sorted(callee.given) if callee.symbol.kind == "class" else ():
            old = _field_of(before, earlier.symbol, name)
            if old and (new := _field_of(subject.now, callee.symbol, name)):
                yield site, old, new, True


def _field_at(tracer: Tracer, site: Site) -> Symbol | None:
    node = site.node
    assert isinstance(node, ast.Attribute)
    holders = map(holder_of, options(tracer.value(node.value, site.frame)))
    cls = next((holder for holder in holders if holder and holder.kind == "class"), None)
    return _field_of(tracer, cls, node.attr) if cls else None


@remembered()
def _field_of(tracer: Tracer, cls: Symbol, name: str) -> Symbol | None:
    """vLLM's own field, even if a subclass of the plugin's assigns it too."""
    found = tracer.index.inherited(upstream_bases(tracer, cls), name)
    is_field = found and found.kind in ("attribute", "variable") and found.is_upstream
    return found if is_field and not name.isupper() else None


@remembered()
def _change(now: Tracer, before: Tracer, old: Symbol, new: Symbol) -> _Change | None:
    made = None
    if modules := _touching(now, before, new):
        made = _difference(
            fields.produced(before, old, modules), fields.produced(now, new, modules)
        )
    for sibling in _new_siblings(now, old, new):
        is_named_after = sibling.name.startswith(f"{new.name}_")
        verb = _QUALIFIERS.get(sibling.name.rpartition("_")[2])
        if (is_named_after and verb) or (
            made and (is_named_after or _is_tied(now, sibling, made[1], modules))
        ):
            notes = (Note.at("new", sibling, sibling.source.partition("\n")[0]), *_notes(made))
            return _Change(
                f"{verb or 'now depends on'} the new `{sibling.name}`", notes, sibling.name
            )
    if made is None:
        return None
    return _Change(
        f"is made from `{_text(made[1])}`, where it was `{_text(made[0])}`", _notes(made)
    )


@remembered(())
def _touching(now: Tracer, before: Tracer, field: Symbol) -> tuple[str, ...]:
    """The modules in which a change may give the field another value. Mostly there are none."""
    marks = [f".{field.name}", field.name.lstrip("_")]
    marks += [f"{field.name}="] if field.kind == "variable" else []
    return tuple(
        module.name
        for module in fields.modules_about(now, field)
        if any(fields.may_have_changed(m, module, before.vllm.module(module.name)) for m in marks)
    )


def _new_siblings(tracer: Tracer, old: Symbol, new: Symbol) -> list[Symbol]:
    assert old.owner is not None and new.owner is not None
    gained = (name for name in new.owner.scope if name not in old.owner.scope)
    found = (tracer.index.own_member(new.owner, name) for name in gained)
    return [sibling for sibling in found if sibling and sibling.kind in ("attribute", "variable")]


def _is_tied(tracer: Tracer, sibling: Symbol, made: Shown, modules: tuple[str, ...]) -> bool:
    """Whether a sibling is set from a variable that now also goes into the field."""
    names = {last_name(node) for node in ast.walk(made.node)} - {""}
    given = fields.given_to(tracer, sibling, modules)
    return sibling.name in names or any(last_name(node) in names for node, _ in given)


def _difference(old: Recipes, new: Recipes) -> tuple[Shown, Shown] | None:
    """Two expressions that do different things to the same source."""
    earlier = {r.source: shown for r, shown in old.items() if not _is_literal(r.source)}
    later = {r.source: shown for r, shown in new.items() if not _is_literal(r.source)}
    for recipe, shown in new.items():
        if recipe not in old and recipe.source in earlier and recipe.steps:
            return earlier[recipe.source], shown
    for recipe, shown in old.items():
        if recipe not in new and recipe.source in later and recipe.steps:
            return shown, later[recipe.source]
    return None


@remembered()
def _used_otherwise(now: Tracer, before: Tracer, old: Symbol, new: Symbol) -> _Change | None:
    is_touched = new.target.partition(":")[0] in _touching(now, before, new)
    if not (is_touched and fields.is_computed_with(new)):
        return None
    used = _difference(fields.consumed(before, old), fields.consumed(now, new))
    if used is None or not isinstance(used[1].node, ast.BinOp):
        return None  # A sum that has only gone may have moved to another method.
    return _Change(f"is used as `{_text(used[1])}`, where it was `{_text(used[0])}`", _notes(used))


def _other_sentinel(subject: Subject, site: Site, old: Symbol, new: Symbol) -> _Change | None:
    """The plugin tests the field for a value that vLLM gave it before, and now does not."""
    now, before, tested = subject.now, subject.before, _tested_for(site)
    if before is None or not tested or not (modules := _touching(now, before, new)):
        return None
    defaults = [
        ast.unparse(node) if (node := fields.default_of(each)) else "" for each in (old, new)
    ]
    if defaults[0] in tested and defaults[1] not in ("", *tested):
        what = f"is `{defaults[1]}` while it is not set, where it was `{defaults[0]}`"
        return _Change(what, (Note.at("before", old), Note.at("now", new)))
    was, is_now = (_sentinels(t, field, modules) for t, field in ((before, old), (now, new)))
    if (lost := (was - is_now - {"None"}) & tested) and (gained := is_now - was):
        return _Change(f"holds `{min(gained)}` where it held `{min(lost)}`", (Note.at("now", new),))
    return None


def _sentinels(tracer: Tracer, field: Symbol, modules: tuple[str, ...]) -> set[str]:
    sources = (
        recipe.source for recipe in fields.produced(tracer, field, modules) if not recipe.steps
    )
    return {text for text in sources if _is_literal(text) or text.isupper()}


def _is_literal(text: str) -> bool:
    return text == "None" or text.lstrip("-").isdigit()


def _tested_for(site: Site) -> set[str]:
    """The constants that a field, or an item of it, is compared with on the spot."""
    test = site.parent
    if isinstance(test, ast.Subscript):
        head = getattr(site.statement, "test", None) or getattr(site.statement, "value", test)
        test = next(
            (node for node in ast.walk(head or test) if getattr(node, "left", None) is test), None
        )
    sides = test.comparators if isinstance(test, ast.Compare) else []
    return {ast.unparse(s) for s in sides if isinstance(s, (ast.Constant, ast.UnaryOp, ast.Name))}


def _no_longer_filled(subject: Subject, before: Tracer) -> Iterator[Finding]:
    """A field of the plugin's own class that it only reads, and that vLLM set from outside."""
    now = subject.now
    for site in subject.sites(ast.ClassDef):
        body = opened_by(subject.module, site.node)
        for name, (local, *_) in body.locals.items():
            is_unset = is_constant(local.value, None) and name in before.vllm.words
            if (
                not is_unset
                or _is_set_by_plugin(now, name)
                or not any(now.own_sites("reads", name))
            ):
                continue
            setter = _setter(before, name)
            if setter and not _setter(now, name):
                message = (
                    f"{subject.release} no longer sets `{name}` on other classes' objects, and the "
                    f"plugin never does. So {body.qualname}.{name} stays None."
                )
                symbol = f"{subject.module.name}:{body.qualname}.{name}"
                yield from subject.report(
                    site, _finding(message, symbol, (note_at("before", setter),))
                )


def _is_set_by_plugin(tracer: Tracer, name: str) -> bool:
    users = tracer.index.mentioning("reads", name)
    return any(tracer.own_sites("sets", name)) or any(f"{name}=" in user.text for user in users)


def _setter(tracer: Tracer, name: str) -> Site | None:
    """An assignment of a value to an object of any class, which may therefore be the plugin's."""
    for site in uses.sites(tracer.vllm.holding(name), "sets", name, on_self=False):
        owner = tracer.value(getattr(site.node, "value", site.node), site.frame)
        if not (getattr(owner, "exact", False) or is_constant(stored_at(site), None)):
            return site
    return None


def _mentions(tracer: Tracer, name: str) -> bool:
    return any(tracer.index.mentioning(role, name) for role in ("reads", "sets", "spells") if name)


def _text(shown: Shown) -> str:
    return textwrap.shorten(ast.unparse(shown.node), _MAX_QUOTED, placeholder=" ...")


def _notes(pair: tuple[Shown, Shown] | None) -> tuple[Note, ...]:
    labelled = zip(("before", "now"), pair or (), strict=False)
    return tuple(Note(label, f"{s.module.file}:{s.node.lineno}", _text(s)) for label, s in labelled)
