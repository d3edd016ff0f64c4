"""When an entry that suits its target still does not take effect, and what would work."""

from collections.abc import Collection, Iterable, Sequence

from hpu_patches.contracts.captures import Capture, Relay, Role
from hpu_patches.contracts.description import Member, Sort
from hpu_patches.manifest import Entry

# A longer list would bury the remedy.
_MAX_NAMED = 3


def may_be_captured(entry: Entry, target: Member, *, in_class: bool) -> bool:
    """Whether to look for what has kept the target's old value.

    Upstream's own uses need no `adapt`, an `edit` keeps the function object, and a method is looked
    up at each call.
    """
    if entry.section != "patches" or entry.kind in ("add", "alias", "adapt", "edit"):
        return False
    return target.is_field or not (in_class and target.sort in (Sort.FUNCTION, Sort.PROPERTY))


def is_harmless(capture: Capture, target: Member, spelling: str, claimed: Collection[str]) -> bool:
    """Whether a capture, which spells the target so, leaves the entry's effect whole.

    `claimed` is from `claimed_by`.
    """
    if spelling in (capture.holder, capture.scope) or is_claimed(capture.holder, claimed):
        return True
    if capture.role is Role.FIELD_TYPE and not capture.scope:
        return True
    is_code = target.sort in (Sort.CLASS, Sort.FUNCTION)
    # The methods of a class, or the attributes of a function, stay as they were.
    return is_code and capture.name != spelling and not capture.can_follow


def claimed_by(entries: Iterable[Entry]) -> frozenset[str]:
    """The qualified names that entries patch. Modules are left out, since names are re-exported."""
    return frozenset(
        entry.target_ref.qualname for entry in entries if entry.section == "patches"
    ) - {""}


def is_claimed(holder: str, claimed: Collection[str]) -> bool:
    return holder in claimed or holder.removesuffix(".__init__") in claimed


def why_consumed(places: Sequence[tuple[str, Capture]]) -> str:
    """`places` are the modules and the captures in them that cannot be followed."""
    named = list(dict.fromkeys(_place(module, capture) for module, capture in places))
    more = f" and {len(named) - _MAX_NAMED} more" if len(named) > _MAX_NAMED else ""
    return (
        f"the original was used on import, before any patch, by {', '.join(named[:_MAX_NAMED])}"
        f"{more}. The result stays as it was. Give what holds it an entry too, or patch the code "
        "that reads it."
    )


def why_shadowed(module: str, relay: Relay) -> str:
    remedy = (
        f"`adapt` {module}:{relay.holder} with `defaults`, in the `register` phase."
        if relay.parameter
        else f"Give {module}:{relay.holder} an entry too."
    )
    return (
        f"{relay.holder} has a default of its own, and passes it to {relay.callee} as "
        f"`{relay.keyword}=`, so the new default does not apply there. {remedy}"
    )


def why_running(entry: Entry, what: str) -> str:
    """`what` is "a call of f" or "the constructor of C"."""
    remedy = (
        "Use `phase: register`."
        if entry.phase != "register"
        else "No phase comes earlier, so patch something that is called after it."
    )
    return (
        f"{what} is already under way when the `{entry.phase}` phase is armed, and goes on "
        f"without the patch. {remedy}"
    )


def _place(module: str, capture: Capture) -> str:
    return f"{module}:{capture.holder}" if capture.holder else f"line {capture.line} of {module}"
