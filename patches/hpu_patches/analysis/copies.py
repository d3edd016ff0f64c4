"""What keeps a target's old value after the loader has patched it, as far as the source shows.

This is the static side of `loader/followers.py`, over the same captures.
"""

import ast
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from hpu_patches.analysis import store
from hpu_patches.analysis.descriptions import describe
from hpu_patches.analysis.modules import Module
from hpu_patches.analysis.resolver import Index
from hpu_patches.analysis.symbols import Symbol
from hpu_patches.contracts import Holding, Sort, effects
from hpu_patches.contracts.captures import Capture, Relay, Role, captures, relays


class Reach(NamedTuple):
    """The captures of a target that the loader mends, and those that it cannot."""

    followed: list[tuple[Module, Capture]]
    stuck: list[tuple[Module, Capture]]


def reach(index: Index, target: Symbol, claimed: Collection[str], others: list[Module]) -> Reach:
    """Follow a target through its own module, and through `others` that are loaded before it."""
    found, sources = Reach([], []), [target]
    for source in sources:
        member = describe(source, index, source.owner)
        is_local = member.sort is Sort.FUNCTION or source.module is None
        for module in dict.fromkeys(filter(None, [source.module, *([] if is_local else others)])):
            for capture, spelling in _captures_of(index, source, module):
                if effects.is_harmless(capture, member, spelling, claimed):
                    continue
                holder = index.name_in(module, capture.holder) if capture.holder else None
                if not _is_mended(index, module, capture, holder):
                    found.stuck.append((module, capture))
                    continue
                found.followed.append((module, capture))
                # A member of a replaced class changes only if the replacement has its own.
                is_certain = member.sort is not Sort.CLASS or capture.name == spelling
                keeps_value = capture.role in (Role.VALUE, Role.FIELD_COPY)
                if holder and holder not in sources and keeps_value and is_certain:
                    sources.append(holder)
    return found


def shadows(
    index: Index, field: Symbol, value: Any, claimed: Collection[str]
) -> Iterator[tuple[Module, Relay]]:
    """The callers that pass a field their own default, which is not `value` or a copy of it."""
    fields = [field]
    for wanted in fields:
        for module, relay in _relays_to(index, wanted):
            copies = (c for source in fields for c, _ in _captures_of(index, source, module))
            is_copy = any(
                (c.holder, c.parameter) == (relay.holder, relay.parameter) for c in copies
            )
            if not (is_copy or _is_literal(relay.default, value)) and not effects.is_claimed(
                relay.holder, claimed
            ):
                yield module, relay
            elif not relay.parameter and (own := index.name_in(module, relay.holder)):
                fields += [own] if own not in fields else []


def _relays_to(index: Index, field: Symbol) -> Iterator[tuple[Module, Relay]]:
    if field.owner is None or field.module is None:
        return
    package = field.module.package
    holders = set(package.holding(field.name))
    for module in (m for m in package.holding(field.owner.name) if m in holders):
        module.depend_on()
        if Relay not in module.derived:
            module.derived[Relay] = list(relays(module.tree))
        for relay in module.derived[Relay]:
            if relay.keyword == field.name and index.name_in(module, relay.callee) == field.owner:
                yield module, relay


def _captures_of(index: Index, source: Symbol, module: Module) -> Iterator[tuple[Capture, str]]:
    """A module's captures of a symbol, each with the start of its name that stands for it."""
    module.depend_on()
    if source.name not in _captured_words(module):
        return
    for capture in _captures(module):
        parts = capture.name.split(".")
        starts = (".".join(parts[: i + 1]) for i, part in enumerate(parts) if part == source.name)
        if spelling := next((s for s in starts if index.name_in(module, s) == source), None):
            yield capture, spelling


def _captures(module: Module) -> list[Capture]:
    if Capture not in module.derived:
        module.derived[Capture] = captures(module.tree)
    return module.derived[Capture]


def _captured_words(module: Module) -> list[str]:
    """Kept in the cache, since nearly every target turns out not to be among them."""
    if "captured" not in module.derived:
        path = store.stored_path("captured", module.digest.encode())
        if not isinstance(words := store.load(path), list):
            words = sorted({word for c in _captures(module) for word in c.name.split(".")})
            store.save(path, words)
        module.derived["captured"] = words
    return module.derived["captured"]


def _is_mended(index: Index, module: Module, capture: Capture, holder: Symbol | None) -> bool:
    if not capture.can_follow:
        return False
    if holder is None or capture.role not in (Role.VALUE, Role.FACTORY):
        return True
    member = describe(holder, index, holder.owner)
    if member.holding is Holding.BUILT_IN_FIELD and holder.owner:
        return any(cls.name == "BaseModel" for cls in index.mro(holder.owner))
    if member.sort in (Sort.DICT, Sort.LIST, Sort.SET):
        # What is added to it afterwards would be lost if it were made again.
        return not any(
            c.role is Role.OTHER and c.holder == capture.holder for c in _captures(module)
        )
    return member.holding in (None, Holding.FIELD)


def _is_literal(node: ast.expr, value: Any) -> bool:
    try:
        literal = ast.literal_eval(node)
    except (ValueError, TypeError):
        return False
    return type(literal) is type(value) and literal == value
