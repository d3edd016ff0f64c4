"""Add to each finding where the missing thing went, and the entries that would mend it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from hpu_patches.repair import keywords
from hpu_patches.repair.successors import Successors
from hpu_patches.rules.context import Context
from hpu_patches.rules.evidence import Evidence, Gone, UnfitCall, UnfitOverride
from hpu_patches.rules.findings import Finding


@dataclass(frozen=True)
class Repair:
    """A manifest entry that mends a finding: `arguments` are its `to`, `rename` or `drop`."""

    action: Literal["alias", "adapt"]
    target: str
    arguments: dict[str, Any]
    reason: str


def advise(context: Context, findings: Sequence[Finding]) -> list[Finding]:
    """The findings, with the successors that comparing the two releases shows."""
    return [_advised(context, finding) for finding in findings]


def repairs_for(context: Context, finding: Finding) -> Iterator[Repair]:
    if context.baseline is None:
        return
    old, new = context.baseline.index, context.index
    for item in _evidence(context, finding):
        if isinstance(item, Gone) and item.use not in ("op", "override"):
            successor = Successors(old, new).of(item.earlier or item.target, item.used)
            if successor.drop_in:
                reason = f"vLLM {context.release} has it as {successor.target}."
                yield Repair("alias", item.target, {"to": successor.target}, reason)
            continue
        found = None
        if isinstance(item, UnfitCall):
            found = keywords.for_call(old, new, item)
        elif isinstance(item, UnfitOverride):
            found = keywords.for_override(old, new, item)
        if found and found.suffices:
            both = (("rename", found.rename), ("drop", found.drop))
            reason = f"vLLM {context.release} changed the keywords."
            yield Repair("adapt", found.target.target, {k: v for k, v in both if v}, reason)


def _evidence(context: Context, finding: Finding) -> tuple[Evidence, ...]:
    if finding.kind != "target-missing" or not finding.symbol:
        return finding.evidence
    module, _, qualname = finding.symbol.partition(":")
    if qualname and context.index.module(module) is None:
        return (Gone(module, used=(qualname.partition(".")[0],), use="entry"),)
    return (Gone(finding.symbol, use="entry"),)


def _advised(context: Context, finding: Finding) -> Finding:
    item = next(iter(_evidence(context, finding)), None)
    if context.baseline is None:
        return finding
    old, new = context.baseline.index, context.index
    if isinstance(item, Gone):
        successor = Successors(old, new).of(item.earlier or item.target, item.used)
        message = f"{finding.message} {successor}".strip()
        if item.use == "override" and successor.drop_in:
            finding = replace(finding, severity="error")
        return replace(finding, message=message, successor=successor.target)
    if isinstance(item, UnfitCall) and (found := keywords.for_call(old, new, item)):
        message = finding.message + "".join(
            f" `{a}` is now `{b}`." for a, b in found.rename.items()
        )
        renamed = next(map(found.target.child_target, found.rename.values()), None)
        return replace(finding, message=message, successor=renamed)
    return finding
