"""`# hpu-patches: ignore[KIND] reason` silences one kind of finding on its line."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path

import yaml

from hpu_patches.errors import InputError, did_you_mean
from hpu_patches.manifest.source import read_text
from hpu_patches.repair.comments import comments_by_line
from hpu_patches.repair.places import Place, places_of, without
from hpu_patches.rules.findings import Finding
from hpu_patches.rules.kinds import Kind

# A reason ends where another tool's comment starts, such as a linter's exemption.
_IGNORE = re.compile(
    r"#\s*hpu-patches\s*:\s*ignore\b\s*(?:\[(?P<kinds>[^\]]*)\])?(?P<reason>.*?)(?=#\s|#noqa|$)"
)
_KINDS = [kind.value for kind in Kind]


def apply_ignores(findings: Iterable[Finding]) -> tuple[list[Finding], int]:
    """The findings that no comment silences, and the number of places that were silenced."""
    comments = cache(_comments)
    kept, silenced = [], 0
    for finding in findings:
        dropped, complaints = _judge(finding, comments)
        silenced += len(dropped)
        if rest := without(finding, dropped):
            kept.append(replace(rest, message=" ".join([rest.message, *complaints])))
    return kept, silenced


def _judge(
    finding: Finding, comments: Callable[[Path], dict[int, str]]
) -> tuple[list[Place], list[str]]:
    """The places that are silenced, and why the comments at the others do not count."""
    dropped, complaints = [], []
    for file, line in places_of(finding):
        for found in _IGNORE.finditer(comments(file).get(line or 0, "")):
            kinds = (found["kinds"] or "").replace(",", " ").split()
            subject = f"The ignore comment at {file.name}:{line}"
            if finding.kind in kinds and re.search(r"\w", found["reason"]):
                dropped.append((file, line))
            elif finding.kind in kinds:
                complaints.append(f"{subject} needs a reason after the brackets.")
            elif not kinds:
                complaints.append(f"{subject} needs a kind, as in ignore[{finding.kind}].")
            elif unknown := [kind for kind in kinds if kind not in _KINDS]:
                # A baseline knows a finding by the names that its message has in backticks.
                hint = did_you_mean(unknown[0], _KINDS).replace("`", "")
                complaints.append(f"{subject} names a kind that does not exist.{hint}")
    return dropped, complaints


def _comments(file: Path) -> dict[int, str]:
    """The comments of a Python file or a manifest, by line. A `#` in a string starts none."""
    try:
        return _python_comments(file) if file.suffix == ".py" else _yaml_comments(file)
    except (OSError, InputError, yaml.YAMLError):
        return {}


def _python_comments(file: Path) -> dict[int, str]:
    content = file.read_bytes()
    return comments_by_line(content) if b"hpu-patches" in content else {}


def _yaml_comments(file: Path) -> dict[int, str]:
    text = read_text(file)
    if "hpu-patches" not in text:
        return {}
    blanked = list(text)
    for token in yaml.scan(text):
        for position in range(token.start_mark.index, token.end_mark.index):
            blanked[position] = "\n" if text[position] == "\n" else " "
    return dict(enumerate("".join(blanked).split("\n"), 1))
