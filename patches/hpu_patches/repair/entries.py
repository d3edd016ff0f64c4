"""The manifest entry that mends each kind of evidence, on one release."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from hpu_patches.analysis import Index, Mismatch, Symbol
from hpu_patches.manifest import Phase
from hpu_patches.repair import keywords
from hpu_patches.repair.advice import heir_of, names_used
from hpu_patches.repair.defaults import default_value
from hpu_patches.repair.successors import Lineage, Successor, module_move
from hpu_patches.rules.evidence import Evidence, Gone, UnfitCall, UnfitOverride, Unset

#: Stands for a value that a person has to supply.
GAP = object()
_TARGET = re.compile(r"[\w.]+(:[\w.]+)?")


@dataclass(frozen=True)
class Repair:
    """One change to one target. An `adapt` entry is made of a repair for each of its keywords."""

    action: Literal["alias", "adapt", "add", "replace"]
    target: str
    #: The entry's key, such as `to` or `drop`, and for `adapt` the keyword that it is about.
    key: str
    keyword: str | None = None
    value: object = None
    #: What the release did, as a predicate: "has it as ...". Here and in `review`, `{}` stands
    #: for the keywords of all of the entry's repairs that have these words.
    cause: str = field(default="", compare=False)
    #: What a person should check, if anything.
    review: str = field(default="", compare=False)
    #: A name that vLLM has wherever the repair is needed, and one that it lacks there.
    present: str | None = field(default=None, compare=False)
    absent: str | None = field(default=None, compare=False)

    @property
    def subject(self) -> tuple[str, str | None]:
        """On one release, only one repair can be made to a subject."""
        return self.target, self.keyword

    @property
    def phase(self) -> Phase:
        """An entry imports its `impl`, which may ask for the platform that is being registered."""
        return "load_general_plugins" if self.key == "impl" else "register"


def repairs_for(lineage: Lineage, evidence: Sequence[Evidence]) -> Iterator[Repair]:
    """The repairs for all that was found. A name that only a function binds cannot have one."""
    for item in evidence:
        repairs: Iterator[Repair]
        if isinstance(item, Gone) and ":" not in item.target:
            repairs = _for_module(lineage, item.target, names_used(evidence, item.target))
        elif isinstance(item, Gone):
            repairs = _for_name(lineage, item)
        elif isinstance(item, UnfitCall):
            repairs = _for_call(lineage, item)
        elif isinstance(item, UnfitOverride):
            repairs = _for_override(lineage, item)
        else:
            repairs = _for_unset(lineage, item)
        yield from (repair for repair in repairs if _TARGET.fullmatch(repair.target))


def _for_module(lineage: Lineage, module: str, used: list[str]) -> Iterator[Repair]:
    move = module_move(lineage, module, used)
    if move.host is None:
        return
    if move.successor.target == move.host:
        cause = f"has it as {move.host}"
    else:
        cause = f"has no module with all of its names, so {move.host} stands in"
    doubts = [_review(name, move.names[name]) for name in move.served]
    review = " ".join(
        filter(None, doubts if used else [_review(_last_name(module), move.successor)])
    )
    yield Repair("alias", module, "to", None, move.host, cause, review, absent=module)
    for name, successor in move.names.items():
        if name not in move.served and (to := successor.replacement):
            yield _alias(f"{module}{':' if ':' in to else '.'}{name}", successor)


def _for_name(lineage: Lineage, gone: Gone) -> Iterator[Repair]:
    successor = lineage.of(gone.earlier or gone.target)
    new = lineage.new.resolve(successor.replacement) if successor.replacement else None
    if new is None or gone.use == "op":
        return
    if gone.use == "override":
        yield from _for_renamed_method(lineage.new, gone, new, successor)
    # `Class.old = ours` would overwrite the alias, and leave the new method as it is.
    elif not (gone.use == "write" and new.owner and new.kind == "function"):
        yield _alias(gone.target, successor)


def _for_renamed_method(
    index: Index, gone: Gone, new: Symbol, found: Successor
) -> Iterator[Repair]:
    """An alias would not make vLLM call the override, so it is set under the new name too."""
    ours = index.resolve(gone.target)
    if ours and ours.kind == "function" and not (ours.decorators or new.is_property):
        cause, review = f"calls `{new.name}` in place of `{ours.name}`", _review(ours.name, found)
        heir = heir_of(gone, new.target)
        yield Repair("replace", heir, "impl", None, gone.target, cause, review, present=new.target)


def _alias(target: str, successor: Successor) -> Repair:
    to, name = successor.replacement, _last_name(target)
    cause, review = f"has it as {to}", _review(name, successor)
    return Repair("alias", target, "to", None, to, cause, review, absent=target)


def _last_name(target: str) -> str:
    return re.split("[.:]", target)[-1]


def _review(name: str, successor: Successor) -> str:
    if successor.sure:
        return ""
    doubt = f" ({successor.doubt})" if successor.doubt else ""
    return f"Check that `{_last_name(successor.target or '')}` does what `{name}` did{doubt}."


def _for_call(lineage: Lineage, call: UnfitCall) -> Iterator[Repair]:
    for translation in () if call.is_shifted else keywords.for_call(lineage, call):
        callee, rest = translation.target, translation.rest or Mismatch()
        # The fields of a tuple or a struct are its layout, and no Python code takes them.
        bases = lineage.new.mro(callee) if callee.kind == "class" else []
        if any(base.name in ("NamedTuple", "Struct") for base in bases):
            continue
        if rest.unexpected or rest.repeated or rest.surplus:
            continue
        for repair in _adapted(translation, "calls `{0}` `{1}`", "no longer takes {}"):
            heir = f"{callee.target}.{repair.value}" if repair.value else callee.target
            yield replace(repair, present=heir, absent=f"{callee.target}.{repair.keyword}")
        for name in rest.missing:
            present = f"{callee.target}.{name}"
            yield Repair("adapt", callee.target, "defaults", name, GAP, "needs {}", present=present)


def _for_override(lineage: Lineage, override: UnfitOverride) -> Iterator[Repair]:
    translation = keywords.for_override(lineage, override)
    if translation and translation.rest is None:
        for repair in _adapted(translation, "passes `{1}` as `{0}`", "also passes {}"):
            yield replace(repair, present=f"{override.theirs}.{repair.keyword}")


def _adapted(translation: keywords.Translation, renames: str, drops: str) -> Iterator[Repair]:
    target = translation.target.target
    for given, name in translation.rename.items():
        is_sure = translation.of_renamed(given).sure
        review = "" if is_sure else f"Check that `{given}` and `{name}` mean the same."
        yield Repair("adapt", target, "rename", given, name, renames.format(given, name), review)
    for given in translation.drop:
        review = "Check that nothing depends on {}, which this drops."
        yield Repair("adapt", target, "drop", given, None, drops, review)


def _for_unset(lineage: Lineage, unset: Unset) -> Iterator[Repair]:
    owner, _, name = unset.attribute.partition(":")[2].rpartition(".")
    target = f"{unset.cls}.{name}"
    cause = f"reads `{name}`, which only the skipped constructor of {owner} sets"
    if default := default_value(lineage, unset.attribute):
        review = "The value is what upstream's defaults give, so any other setting is ignored."
        yield Repair(
            "add", target, "value", None, default.value, cause, review, present=unset.attribute
        )
    else:
        yield Repair("add", target, "value", None, GAP, cause, present=unset.attribute)
