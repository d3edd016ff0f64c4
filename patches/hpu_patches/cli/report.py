"""Findings as text for a person, and as JSON for a script."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Literal

from pydantic import BaseModel, Field
from rich.text import Text

from hpu_patches.analysis.relations.unresolved import Unresolved
from hpu_patches.errors import printable
from hpu_patches.paths import shown
from hpu_patches.repair.places import places_of
from hpu_patches.rules.context import Context
from hpu_patches.rules.findings import Finding
from hpu_patches.rules.kinds import Kind
from hpu_patches.sources.plugin import PluginSources

#: A message in JSON or in an annotation stays short enough to be shown in a pull request.
MAX_DIFF_LINES = 60
_MAX_NAMED = 5
_COLOURS = {"error": "bold red", "warning": "bold yellow", "+": "green", "-": "red", "@": "cyan"}
_AT_IMPORT, _ERRORS, _WARNINGS, _BODIES = _SECTIONS = (
    "Errors at import",
    "Errors",
    "Warnings",
    "Changed upstream: review each, and carry over what the plugin needs",
)


@dataclass
class Review:
    """What `verify` has found for one plugin on one vLLM."""

    context: Context
    #: In the order in which they are printed.
    findings: list[Finding]
    #: Sentences about what was used that no flag named.
    choices: list[str]
    #: Sentences about what was set aside, or could not be done.
    notes: list[str]
    unresolved: list[Unresolved]
    #: Lines about what `--fix` and `--diff` have written.
    repairs: list[str] = field(default_factory=list)
    #: For a pull request's description, how to mend each finding.
    remedies: dict[Finding, str] = field(default_factory=dict)


class Location(BaseModel):
    file: str
    line: int | None


class IntroducedBy(BaseModel):
    commit: str
    title: str
    pull_request: int | None = Field(description="The number that the commit's title gives.")


class ReportedFinding(BaseModel):
    severity: Literal["error", "warning"] = Field(
        description="An error will fail at run time. A warning needs review."
    )
    kind: str
    file: str | None
    line: int | None
    entry: str | None = Field(description="The id of the manifest entry that is concerned.")
    symbol: str | None = Field(description="What changed, as `module` or `module:qualified.name`.")
    message: str = Field(description="A summary on the first line, then the evidence and advice.")
    successor: str | None = Field(description="Where `symbol` went, when that is certain.")
    locations: list[Location] = Field(
        description="Every place that has this cause, starting with `file` and `line`."
    )
    introduced: str | None = Field(
        description="The release that brought the finding. Null without `--bisect` or `--fix`, "
        "and if the earlier release has the finding too."
    )
    introduced_by: IntroducedBy | None = Field(
        description="The commit that brought the finding, if `--since` and `--vllm` are commits. "
        "Null wherever `introduced` is."
    )


class FindingOnVllm(ReportedFinding):
    vllm: str = Field(description="The release or commit that has the finding.")


class Unread(BaseModel):
    path: str
    reason: str


class NotFollowed(BaseModel):
    file: str
    line: int
    why: str


class Checked(BaseModel):
    packages: list[str] = Field(description="The plugin's packages that were read.")
    files: int = Field(description="The number of Python files in them.")
    manifests: list[str] = Field(description="The manifests and overlays that were used.")
    unread: list[Unread] = Field(description="What lies in or beside them, and was left out.")
    unresolved: list[NotFollowed] = Field(
        description="Each patch, registration, replaced module and base class whose target could "
        "not be resolved. Nothing was checked about it."
    )


class Report(BaseModel):
    """The output of `hpu-patches verify --format json`."""

    vllm: str = Field(description="What was checked. Several are joined by `, `.")
    checked: Checked
    findings: list[FindingOnVllm]


def in_order(findings: Iterable[Finding]) -> list[Finding]:
    """What fails at import comes first, since it hides everything else."""
    return sorted(findings, key=lambda finding: _SECTIONS.index(_section(finding)))


def as_json(reviews: Sequence[Review]) -> Report:
    contexts = [review.context for review in reviews]
    packages = dict.fromkeys(package for c in contexts for package in c.plugin.packages)
    unread = dict.fromkeys(item for context in contexts for item in context.plugin.unread)
    manifests = (path for c in contexts for path in (c.manifest.path, *c.manifest.overlays) if path)
    checked = Checked(
        packages=[package.name for package in packages],
        files=sum(len(package.files) for package in packages),
        manifests=list(dict.fromkeys(map(shown, manifests))),
        unread=[Unread(path=shown(path), reason=reason) for path, reason in unread],
        unresolved=as_not_followed(each for review in reviews for each in review.unresolved),
    )
    listed = [
        FindingOnVllm(**vars(reported(finding)), vllm=str(review.context.release))
        for review in reviews
        for finding in review.findings
    ]
    releases = ", ".join(dict.fromkeys(str(context.release) for context in contexts))
    return Report(vllm=releases, checked=checked, findings=listed)


def as_not_followed(unresolved: Iterable[Unresolved]) -> list[NotFollowed]:
    distinct = dict.fromkeys(unresolved)
    return [NotFollowed(file=shown(file), line=line, why=why) for file, line, why in distinct]


def reported(finding: Finding) -> ReportedFinding:
    return ReportedFinding(
        severity=finding.severity,
        kind=str(finding.kind),
        file=shown(finding.file) if finding.file else None,
        line=finding.line,
        entry=finding.entry,
        symbol=finding.symbol,
        message=full_message(finding),
        successor=finding.successor,
        locations=[Location(file=shown(file), line=line) for file, line in places_of(finding)],
        introduced=finding.introduced,
        introduced_by=IntroducedBy(**blame._asdict()) if (blame := finding.introduced_by) else None,
    )


def full_message(finding: Finding) -> str:
    """The message with its evidence and advice, for a reader who sees this finding alone."""
    return "\n".join(line.plain for line in _body(finding, MAX_DIFF_LINES, _MAX_NAMED))


def as_text(findings: Sequence[Finding], *, verbose: bool) -> Iterator[Text]:
    """The lines of the report on findings that are `in_order`, without its summary."""
    for title, group in groupby(findings, _section):
        is_brief = title == _BODIES and not verbose
        yield from (Text(title, "underline"), Text())
        for finding in group:
            yield heading(finding)
            body = _body(finding, None, None) if verbose else _body(finding, 0, _MAX_NAMED)
            if is_brief:
                yield Text(printable(f"  {finding.message}"))
            else:
                yield from (*(Text("  ") + line for line in body), Text())
        if is_brief:
            yield Text()
    if not verbose and any(f.diff or len(f.also) > _MAX_NAMED for f in findings):
        yield Text("--verbose shows upstream's diffs and every location.", "dim")


def heading(finding: Finding) -> Text:
    label = Text(f"{finding.severity}[{finding.kind}]", _COLOURS[finding.severity])
    place = f" {shown(finding.file)}" if finding.file else ""
    place += f":{finding.line}" if finding.file and finding.line else ""
    if finding.kind == Kind.BODY_CHANGED and finding.also:
        place += f" and {len(finding.also)} more"
    place += f"  {finding.entry}" if finding.entry else ""
    came = f"  (from vLLM {_origin(finding)})" if finding.introduced else ""
    return Text.assemble(label, (printable(place), "bold"), printable(came))


def origin_sentence(finding: Finding) -> str:
    """A line to follow `full_message`, if it is known what brought the finding."""
    return "\n" + printable(f"It came with vLLM {_origin(finding)}.") if finding.introduced else ""


def _origin(finding: Finding) -> str:
    blame = finding.introduced_by
    return f"{finding.introduced}, {blame.title}" if blame else str(finding.introduced)


def closing(review: Review, *, verbose: bool) -> list[str]:
    """The lines that follow the findings."""
    unread = left_out(review.context.plugin, verbose=verbose)
    unread += not_followed(review.unresolved, verbose=verbose)
    return [*map(printable, (*review.notes, *review.choices)), *unread, summary(review)]


def summary(review: Review) -> str:
    """The last line: what was read, and what was found."""
    context, findings = review.context, review.findings
    errors = sum(finding.severity == "error" for finding in findings)
    counts = [(errors, "error"), (len(findings) - errors, "warning")]
    found = " and ".join(counted(number, noun) for number, noun in counts if number)
    release, since = str(context.release), str(context.since or context.release)
    against = f"vLLM {release}" + (f" (since {since})" if since != release else "")
    plugin = context.plugin
    names = ", ".join(package.name for package in plugin.packages)
    checked = f"Checked {counted(len(context.entries), 'entry', 'entries')}."
    read = f"Read {counted(plugin.file_count, 'file')} in {names}." if names else checked
    return printable(f"{read} {against}: {found or 'nothing found'}.")


def left_out(plugin: PluginSources, *, verbose: bool) -> list[str]:
    """A line for each reason for which something beside the plugin's packages was not read."""
    unread: dict[str, list[str]] = defaultdict(list)
    for path, reason in plugin.unread:
        unread[reason].append(shown(path))
    limit = None if verbose else _MAX_NAMED
    return [printable(f"Not read ({why}): {_some(paths, limit)}.") for why, paths in unread.items()]


def not_followed(unresolved: Sequence[Unresolved], *, verbose: bool) -> list[str]:
    """A count of what could not be followed, and a line for each."""
    if not unresolved:
        return []
    listed = unresolved if verbose else unresolved[:_MAX_NAMED]
    lines = [printable(f"  {shown(file)}:{line}  {why}") for file, line, why in listed]
    if rest := len(unresolved) - len(listed):
        lines.append(f"  ... and {rest} more, which --verbose lists")
    return [f"Not followed, and so not checked: {counted(len(unresolved), 'place')}.", *lines]


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number} {noun if number == 1 else plural or f'{noun}s'}"


def _section(finding: Finding) -> str:
    if finding.severity == "error":
        return _AT_IMPORT if finding.at_import else _ERRORS
    return _BODIES if finding.kind == Kind.BODY_CHANGED else _WARNINGS


def evidence(finding: Finding) -> Iterator[str]:
    """A finding's notes, in columns."""
    label_width = max((len(note.label) for note in finding.notes), default=0)
    place_width = max((len(note.place) for note in finding.notes if note.text), default=0)
    for label, place, text in finding.notes:
        yield printable(f"{label:{label_width}}  {place:{place_width}}  {text}".rstrip())


def _body(finding: Finding, max_diff: int | None, max_places: int | None) -> Iterator[Text]:
    yield Text(printable(finding.message))
    yield from (Text(f"  {line}") for line in evidence(finding))
    lines = finding.diff.splitlines()
    for line in lines[:max_diff]:
        yield Text(f"  {printable(line.expandtabs(4))}", _COLOURS.get(line[:1], ""))
    if max_diff and len(lines) > max_diff:
        yield Text(f"  ... and {len(lines) - max_diff} more lines")
    if places := [f"{shown(file)}:{line}" for file, line in finding.also]:
        yield Text(printable(f"Also at {_some(places, max_places)}."))
    if finding.advice:
        yield Text(printable(finding.advice))


def _some(items: list[str], limit: int | None) -> str:
    rest = len(items) - len(items[:limit])
    return ", ".join(items[:limit]) + (f" and {rest} more" if rest else "")
