"""Print findings for a terminal, a script or GitHub's annotations."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field
from rich.text import Text

from hpu_patches.errors import printable
from hpu_patches.rules.findings import Finding

MAX_DIFF_LINES = 60
_MAX_PLACES = 5
_COLOURS = {"error": "bold red", "warning": "bold yellow", "+": "green", "-": "red", "@": "cyan"}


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


class Report(BaseModel):
    """The output of `hpu-patches verify --format json`."""

    vllm: str
    findings: list[ReportedFinding]


def as_report(release: str, findings: Sequence[Finding]) -> Report:
    reported = [
        ReportedFinding(
            severity=finding.severity,
            kind=finding.kind,
            file=shown(finding.file) if finding.file else None,
            line=finding.line,
            entry=finding.entry,
            symbol=finding.symbol,
            message="\n".join(line.plain for line in _body(finding)),
            successor=finding.successor,
        )
        for finding in findings
    ]
    return Report(vllm=release, findings=reported)


def as_text(finding: Finding) -> Text:
    heading = Text(f"{finding.severity}[{finding.kind}]", _COLOURS[finding.severity])
    place = f" {shown(finding.file)}" if finding.file else ""
    place += f":{finding.line}" if finding.file and finding.line else ""
    place += f"  {finding.entry}" if finding.entry else ""
    lines = [Text.assemble(heading, (printable(place), "bold"))]
    return Text("\n").join(lines + [Text("  ") + line for line in _body(finding)])


def as_annotation(finding: Finding) -> str:
    """A workflow command. Escaping keeps users' text from starting a command of its own."""
    properties = {
        "file": shown(finding.file) if finding.file else None,
        "line": finding.line,
        "title": f"{finding.kind}: {finding.entry}" if finding.entry else finding.kind,
    }
    listed = ",".join(
        f"{name}={_escape(printable(value)).replace(':', '%3A').replace(',', '%2C')}"
        for name, value in properties.items()
        if value is not None
    )
    message = "\n".join(line.plain for line in _body(finding))
    return f"::{finding.severity} {listed}::{_escape(message)}"


def summary(release: str, since: str | None, findings: Sequence[Finding]) -> str:
    errors = sum(finding.severity == "error" for finding in findings)
    counts = [(errors, "error"), (len(findings) - errors, "warning")]
    found = " and ".join(f"{n} {noun}{'s' * (n != 1)}" for n, noun in counts if n)
    against = f"vLLM {release}" + (f" (since {since})" if since and since != release else "")
    return printable(f"{against}: {found or 'nothing found'}.")


def fix_summary(path: Path, added: int, remaining: Sequence[Finding]) -> Iterator[str]:
    if added:
        yield printable(f"Added {added} {'entry' if added == 1 else 'entries'} to {shown(path)}.")
    else:
        yield printable(f"Nothing to add to {shown(path)}.")
    if remaining:
        yield "Still needs a person:"
        for finding in remaining:
            subject = f"  {finding.symbol}" if finding.symbol else ""
            yield printable(f"  {as_text(finding).plain.splitlines()[0]}{subject}")


def shown(path: Path) -> str:
    """A path that an editor or a CI service can open from the current folder."""
    try:
        return str(path.absolute().relative_to(Path.cwd()))
    except (ValueError, OSError):
        return str(path)


def _escape(text: str) -> str:
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")


def _body(finding: Finding) -> Iterator[Text]:
    yield Text(printable(finding.message))
    label_width = max((len(note.label) for note in finding.notes), default=0)
    place_width = max((len(note.place) for note in finding.notes if note.text), default=0)
    for label, place, text in finding.notes:
        yield Text(printable(f"  {label:{label_width}}  {place:{place_width}}  {text}".rstrip()))
    lines = finding.diff.splitlines()
    for line in lines[:MAX_DIFF_LINES]:
        yield Text(f"  {printable(line.expandtabs(4))}", _COLOURS.get(line[:1], ""))
    if len(lines) > MAX_DIFF_LINES:
        yield Text(f"  ... and {len(lines) - MAX_DIFF_LINES} more lines")
    if finding.also:
        places = [f"{shown(file)}:{line}" for file, line in finding.also[:_MAX_PLACES]]
        rest = len(finding.also) - _MAX_PLACES
        yield Text(printable(f"Also at {', '.join(places)}{f' and {rest} more' * (rest > 0)}."))
    if finding.advice:
        yield Text(printable(finding.advice))
