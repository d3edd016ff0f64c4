"""Findings as text for a person, and as JSON for a script."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Literal

from pydantic import BaseModel, Field
from rich.text import Text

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


class Location(BaseModel):
    file: str
    line: int | None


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


class Unread(BaseModel):
    path: str
    reason: str


class Checked(BaseModel):
    packages: list[str] = Field(description="The plugin's packages that were read.")
    files: int = Field(description="The number of Python files in them.")
    unread: list[Unread] = Field(description="What lies in or beside them, and was left out.")


class Report(BaseModel):
    """The output of `hpu-patches verify --format json`."""

    vllm: str
    checked: Checked
    findings: list[ReportedFinding]


def in_order(findings: Iterable[Finding]) -> list[Finding]:
    """What fails at import comes first, since it hides everything else."""
    return sorted(findings, key=lambda finding: _SECTIONS.index(_section(finding)))


def as_json(context: Context, findings: Sequence[Finding]) -> Report:
    plugin = context.plugin
    checked = Checked(
        packages=[package.name for package in plugin.packages],
        files=plugin.file_count,
        unread=[Unread(path=shown(path), reason=reason) for path, reason in plugin.unread],
    )
    listed = list(map(reported, findings))
    return Report(vllm=str(context.release), checked=checked, findings=listed)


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
    came = f"  (from vLLM {finding.introduced})" if finding.introduced else ""
    return Text.assemble(label, (printable(place), "bold"), printable(came))


def summary(context: Context, findings: Sequence[Finding]) -> str:
    """The last line: what was read, and what was found."""
    errors = sum(finding.severity == "error" for finding in findings)
    counts = [(errors, "error"), (len(findings) - errors, "warning")]
    found = " and ".join(counted(number, noun) for number, noun in counts if number)
    release, since = str(context.release), str(context.since or context.release)
    against = f"vLLM {release}" + (f" (since {since})" if since != release else "")
    plugin = context.plugin
    names = ", ".join(package.name for package in plugin.packages)
    read = f"Read {counted(plugin.file_count, 'file')} in {names}." if names else "Read no package."
    return printable(f"{read} {against}: {found or 'nothing found'}.")


def left_out(plugin: PluginSources, *, verbose: bool) -> list[str]:
    """A line for each reason for which something beside the plugin's packages was not read."""
    unread: dict[str, list[str]] = defaultdict(list)
    for path, reason in plugin.unread:
        unread[reason].append(shown(path))
    limit = None if verbose else _MAX_NAMED
    return [printable(f"Not read ({why}): {_some(paths, limit)}.") for why, paths in unread.items()]


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number} {noun if number == 1 else plural or f'{noun}s'}"


def _section(finding: Finding) -> str:
    if finding.severity == "error":
        return _AT_IMPORT if finding.at_import else _ERRORS
    return _BODIES if finding.kind == Kind.BODY_CHANGED else _WARNINGS


def _body(finding: Finding, max_diff: int | None, max_places: int | None) -> Iterator[Text]:
    yield Text(printable(finding.message))
    label_width = max((len(note.label) for note in finding.notes), default=0)
    place_width = max((len(note.place) for note in finding.notes if note.text), default=0)
    for label, place, text in finding.notes:
        yield Text(printable(f"  {label:{label_width}}  {place:{place_width}}  {text}".rstrip()))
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
