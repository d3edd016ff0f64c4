"""Findings as a SARIF 2.1.0 log, for code scanning."""

import importlib
import importlib.metadata
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote_from_bytes

from hpu_patches.cli import report
from hpu_patches.cli.markup import fenced
from hpu_patches.cli.report import Review
from hpu_patches.paths import shown
from hpu_patches.repair.places import places_of
from hpu_patches.rules.findings import Finding

_SCHEMA = "https://json.schemastore.org/sarif-2.1.0.json"

Json = dict[str, Any]


def log(reviews: Sequence[Review]) -> str:
    """One run for all targets, since GitHub refuses two runs of one tool in an upload."""
    findings = [finding for review in reviews for finding in review.findings]
    kinds = sorted({str(finding.kind) for finding in findings})
    driver = {
        "name": "hpu-patches",
        "version": importlib.metadata.version("hpu-patches"),
        "rules": list(map(_rule, kinds)),
    }
    results = [result for finding in findings for result in _results(finding, kinds)]
    run = {"tool": {"driver": driver}, "results": results}
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2)


def _rule(kind: str) -> Json:
    page = importlib.import_module(f"hpu_patches.rules.{kind.replace('-', '_')}").__doc__ or kind
    summary = " ".join(page.partition("\n\n")[0].removeprefix(f"{kind}:").split())
    return {
        "id": kind,
        "shortDescription": {"text": _message(summary[:1].upper() + summary[1:])},
        "help": {"text": _message(page), "markdown": _message(fenced(page.strip()))},
    }


def _results(finding: Finding, kinds: list[str]) -> Iterator[Json]:
    """A result for each place, since a viewer shows only a result's first location."""
    text = report.full_message(finding) + report.origin_sentence(finding)
    result: Json = {
        "ruleId": str(finding.kind),
        "ruleIndex": kinds.index(str(finding.kind)),
        "level": finding.severity,
        # Brackets would be read as a link, in a result's message alone.
        "message": {"text": _message(re.sub(r"\[([^\]]*)\](?=\()", r"\\[\1\\]", text))},
    }
    if not finding.file:
        yield result
    for file, line in places_of(finding):
        place = {"artifactLocation": {"uri": _uri(file)}, "region": {"startLine": line or 1}}
        yield {**result, "locations": [{"physicalLocation": place}]}


def _message(text: str) -> str:
    """In SARIF, a single brace starts a placeholder."""
    return text.replace("{", "{{").replace("}", "}}")


def _uri(file: Path) -> str:
    path = Path(shown(file))
    return path.as_uri() if path.is_absolute() else quote_from_bytes(bytes(path))
