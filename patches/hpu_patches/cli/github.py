"""Findings for GitHub Actions: annotations on the lines, and the report on the run's page."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from hpu_patches.cli import report
from hpu_patches.cli.markup import fenced
from hpu_patches.errors import printable
from hpu_patches.rules.findings import Finding

SUMMARY_VARIABLE = "GITHUB_STEP_SUMMARY"
# GitHub drops a step's summary of over 1 MiB. The rest is left for the step's other commands.
_MAX_SUMMARY_BYTES = 900_000


def annotation(finding: Finding) -> str:
    """A workflow command. Escaping keeps users' text from starting a command of its own."""
    properties = {
        "file": report.shown(finding.file) if finding.file else None,
        "line": finding.line,
        "title": f"{finding.kind}: {finding.entry}" if finding.entry else finding.kind,
    }
    listed = ",".join(
        f"{name}={_escape(printable(value)).replace(':', '%3A').replace(',', '%2C')}"
        for name, value in properties.items()
        if value is not None
    )
    message = report.full_message(finding) + report.origin_sentence(finding)
    return f"::{finding.severity} {listed}::{_escape(message)}"


def write_step_summary(findings: Sequence[Finding], closing: Sequence[str], verbose: bool) -> None:
    """Append the whole report to the step's summary, since a step shows only ten annotations."""
    if not (path := os.environ.get(SUMMARY_VARIABLE)):
        return
    lines = "\n".join(line.plain for line in report.as_text(findings, verbose=verbose)).encode()
    text = lines[:_MAX_SUMMARY_BYTES].decode(errors="ignore")
    if len(lines) > _MAX_SUMMARY_BYTES:
        text += "\n... The rest is too long for GitHub. The step's log has every finding."
    blocks = [fenced(block) for block in ("\n".join(closing), text.rstrip()) if block]
    try:
        with Path(path).open("a", encoding="utf-8") as file:
            print("\n### hpu-patches verify", *blocks, sep="\n\n", file=file)
    except OSError as error:
        cause = f"cannot write {path}, which {SUMMARY_VARIABLE} names: {error.strerror or error}"
        print(printable(f"warning: {cause}"), file=sys.stderr)


def _escape(text: str) -> str:
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")
