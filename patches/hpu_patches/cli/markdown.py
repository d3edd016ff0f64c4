"""Findings as the description of an upgrade's pull request, under the change that brought each."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence

from hpu_patches.cli import report
from hpu_patches.cli.markup import code, fenced, prose
from hpu_patches.cli.report import Review, counted
from hpu_patches.errors import printable
from hpu_patches.paths import shown
from hpu_patches.repair.places import places_of
from hpu_patches.rules.findings import Finding
from hpu_patches.rules.kinds import Kind
from hpu_patches.sources.repository import SHORT_ID

# GitHub refuses a description of over 65,536 characters. The rest is left for the user's words.
_MAX_LENGTH = 60_000
_MAX_PLACES = 8
_BREAKS, _NEEDS_REVIEW, _BODIES = _PARTS = (
    "What breaks the plugin",
    "What may break it",
    "Upstream's changes to code that the plugin replaces or has copied",
)


def description(reviews: Sequence[Review], *, verbose: bool) -> str:
    """Without `verbose`, it ends before it outgrows a pull request."""
    blocks, length = [], 0
    for block in (block for review in reviews for block in _blocks(review, verbose)):
        length += len(block) + 2
        if length > _MAX_LENGTH and not verbose:
            blocks.append("The rest is too long for a pull request. `--verbose` prints it all.")
            break
        blocks.append(block)
    return "\n\n".join(blocks)


def _blocks(review: Review, verbose: bool) -> Iterator[str]:
    since, release = review.context.since, review.context.release
    yield f"## vLLM {code(since)} to {code(release)}" if since else f"## vLLM {code(release)}"
    yield " ".join(map(prose, [report.summary(review), *(n for n in review.notes if n[0] != " ")]))
    by_change: dict[str | None, list[Finding]] = defaultdict(list)
    for finding in sorted(review.findings, key=_position):
        by_change[finding.introduced].append(finding)
    for part in _PARTS:
        changes = [findings for findings in by_change.values() if _part(findings) == part]
        if changes:
            yield f"### {part}"
        for findings in changes:
            yield f"#### {_heading(findings[0], is_compared=since is not None)}"
            yield from (_item(finding, review.remedies[finding], verbose) for finding in findings)
    # The other lines say which file was written, which means nothing in a pull request.
    if lists := [line for line in review.repairs if line.startswith(" ") or line.endswith(":")]:
        yield "### Left to do after the mechanical repairs"
        yield fenced("\n".join(map(printable, lists)))


def _position(finding: Finding) -> tuple[bool, int]:
    return (
        finding.introduced is None,
        finding.introduced_by.position if finding.introduced_by else 0,
    )


def _part(findings: Sequence[Finding]) -> str:
    if any(finding.severity == "error" for finding in findings):
        return _BREAKS
    is_only_bodies = all(finding.kind == Kind.BODY_CHANGED for finding in findings)
    return _BODIES if is_only_bodies else _NEEDS_REVIEW


def _heading(finding: Finding, *, is_compared: bool) -> str:
    if blame := finding.introduced_by:
        name = f"vLLM #{blame.pull_request}" if blame.pull_request else blame.commit[:SHORT_ID]
        return f"[{name}]({blame.url}): {code(blame.title)}"
    if finding.introduced:
        return f"vLLM {code(finding.introduced)}"
    return "Not from this upgrade" if is_compared else "Findings"


def _item(finding: Finding, remedy: str, verbose: bool) -> str:
    places = [f"{shown(file)}:{line}" if line else shown(file) for file, line in places_of(finding)]
    listed = ", ".join(map(code, places if verbose else places[:_MAX_PLACES]))
    if len(places) > _MAX_PLACES and not verbose:
        listed += f" and {counted(len(places) - _MAX_PLACES, 'other place')}"
    blocks = [
        f"- **{finding.severity.capitalize()}** ({code(finding.kind)}): {prose(finding.message)}"
    ]
    if finding.notes and (verbose or finding.kind != Kind.BODY_CHANGED):
        blocks.append(fenced("\n".join(report.evidence(finding))))
    if finding.diff and verbose:
        lines = (printable(line.expandtabs(4)) for line in finding.diff.splitlines())
        blocks.append(fenced("\n".join(lines), "diff"))
    details = [f"- Where: {listed}"] * bool(places) + [f"- Repair: {prose(remedy)}"]
    blocks.append("\n".join(details))
    return "\n".join([blocks[0], *(textwrap.indent(block, "  ") for block in blocks[1:])])
