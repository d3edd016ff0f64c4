"""Say in a sentence or two how to mend each finding."""

from collections.abc import Iterator, Sequence

from hpu_patches.repair.advice import evidence_of
from hpu_patches.repair.entries import GAP, Repair, repairs_for
from hpu_patches.repair.route import Route
from hpu_patches.rules.checks import room_for_syntax_trees
from hpu_patches.rules.evidence import Evidence, Gone, UnfitCall, UnfitOverride
from hpu_patches.rules.findings import Finding
from hpu_patches.rules.kinds import Kind

# For the findings that have neither evidence to work from nor advice of their own.
_BY_KIND: dict[str, str] = {
    Kind.ASSERTION_ADDED: "Check that the plugin's arguments meet the new condition.",
    Kind.CONTEXT_NEEDED: "Check that the plugin sets that up before the call.",
    Kind.DEFAULT_CHANGED: "If the plugin needs the old default, pass it explicitly.",
    Kind.DEVICE_CALL: "Run that code on the plugin's device, and override it if it fails there.",
    Kind.KIND_CHANGED: "Use it as upstream now does.",
    Kind.RETURN_CHANGED: "Change the plugin to the result's new shape.",
    Kind.TYPE_CHANGED: "Check each of these places against the new type.",
    Kind.VALUE_CHANGED: "Check that the plugin does not rely on the old value.",
}


def remedies_for(route: Route, findings: Sequence[Finding]) -> dict[Finding, str]:
    with room_for_syntax_trees():
        return {finding: " ".join(dict.fromkeys(_steps(route, finding))) for finding in findings}


def _steps(route: Route, finding: Finding) -> Iterator[str]:
    evidence = evidence_of(route.context, finding)
    repairs = []
    if evidence and route.context.baseline:
        repairs = list(repairs_for(route.lineage_to(len(route) - 1), evidence))
    for repair in repairs:
        yield _in_words(repair)
        # What an entry drops or fixes at a default, an edit of the source does not.
        if repair.review and repair.key not in ("drop", "value"):
            yield repair.review
    if repairs:
        return
    if finding.successor:
        yield f"Use `{finding.successor}`."
    elif finding.advice:
        yield finding.advice
    elif evidence:
        yield _by_hand(evidence[0])
    else:
        general = f"Follow upstream's change. `hpu-patches explain {finding.kind}` has an example."
        yield _BY_KIND.get(finding.kind, general)


def _in_words(repair: Repair) -> str:
    """What to change in the plugin's source, for the effect of an overlay's entry."""
    owner, _, name = repair.target.rpartition(":")[2].rpartition(".")
    if repair.action == "alias":
        return f"Use `{repair.value}` in place of `{repair.target}`."
    if repair.action == "replace":
        return f"Rename the override to `{name}`."
    if repair.action == "add":
        default = "" if repair.value is GAP else f" Upstream's default is `{repair.value!r}`."
        return f"Set `{name}` in the constructor of `{owner}`.{default}"
    is_call = repair.target.startswith(("vllm.", "vllm:"))
    if repair.key == "rename":
        old, new = (repair.keyword, repair.value) if is_call else (repair.value, repair.keyword)
        return f"Rename `{old}` to `{new}`."
    if repair.key == "drop":
        return f"Stop passing `{repair.keyword}`." if is_call else f"Accept `{repair.keyword}`."
    return f"Pass `{repair.keyword}`."


def _by_hand(item: Evidence) -> str:
    if isinstance(item, UnfitCall):
        return "Change the call to fit upstream's new signature."
    if isinstance(item, UnfitOverride):
        return "Give the plugin's function upstream's new parameters."
    if isinstance(item, Gone):
        return "Nothing took its place for certain, so see how upstream changed its own users."
    return "Set the attribute as upstream's constructor does."
