"""`# hpu-patches: ignore[KIND] reason` silences one kind of finding on its line."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

import yaml

from hpu_patches.cli.targets import Target
from hpu_patches.errors import InputError, did_you_mean
from hpu_patches.manifest import default_manifest_path
from hpu_patches.manifest.source import read_text
from hpu_patches.paths import shown
from hpu_patches.repair.comments import Comment, comments_by_line
from hpu_patches.repair.places import Place, places_of, without
from hpu_patches.rules.findings import Finding
from hpu_patches.rules.kinds import Kind

# A reason ends where another tool's comment starts, such as a linter's exemption.
_IGNORE = re.compile(
    r"#\s*hpu-patches\s*:\s*ignore\b\s*(?:\[(?P<kinds>[^\]]*)\])?(?P<reason>.*?)(?=#\s|#noqa|$)"
)
_KINDS = [kind.value for kind in Kind]
_MAX_NAMED = 10


class Ignores:
    """The ignore comments in the files that one command looks at, and which have had an effect."""

    def __init__(self) -> None:
        self._comments = cache(_comments)
        # Each by its file, its own line, and one of the kinds that it names.
        self._used: set[tuple[Path, int, str]] = set()

    def apply(self, findings: Iterable[Finding]) -> tuple[list[Finding], int]:
        """The findings that no comment silences, and the number of places that were silenced."""
        kept, silenced = [], 0
        for finding in findings:
            dropped, complaints = self._judge(finding)
            silenced += len(dropped)
            if rest := without(finding, dropped):
                kept.append(replace(rest, message=" ".join([rest.message, *complaints])))
        return kept, silenced

    def about_unused(self, targets: Iterable[Target], *, verbose: bool) -> list[str]:
        """A note on the comments that name a kind which no target has on their line."""
        files = dict.fromkeys(file for target in targets for file in _files_of(target))
        unused = [
            f"  unused: {shown(file)}:{line} ignore[{kind}]"
            for file in files
            for line, kind in self._kinds_in(file)
            if (file, line, kind) not in self._used
        ]
        if not unused:
            return []
        listed = unused if verbose else unused[:_MAX_NAMED]
        rest = [f"  and {len(unused) - len(listed)} more"] * (len(listed) < len(unused))
        return ["These ignore comments silence nothing on this vLLM:", *listed, *rest]

    def _kinds_in(self, file: Path) -> Iterator[tuple[int, str]]:
        comments = self._comments(file)
        for line, comment in comments.items():
            if comment.line == line:
                for found in _IGNORE.finditer(comment.text):
                    yield from ((line, kind) for kind in _kinds(found) or [""])

    def _judge(self, finding: Finding) -> tuple[list[Place], list[str]]:
        """The places that are silenced, and why the comments at the others do not count."""
        dropped, complaints = [], []
        for file, line in places_of(finding):
            comment = self._comments(file).get(line or 0, Comment(0, ""))
            for found in _IGNORE.finditer(comment.text):
                kinds = _kinds(found)
                subject = f"The ignore comment at {file.name}:{line}"
                if finding.kind in kinds:
                    self._used.add((file, comment.line, str(finding.kind)))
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


def _kinds(found: re.Match[str]) -> list[str]:
    return (found["kinds"] or "").replace(",", " ").split()


def _files_of(target: Target) -> Iterator[Path]:
    """The files with comments of the user's. Those of the bundled plugin are for other releases."""
    context, manifest = target.context, target.context.manifest
    files = [*manifest.overlays]
    if manifest.path is None or manifest.path.resolve() != default_manifest_path():
        files += filter(None, [manifest.path])
        files += (file for package in context.plugin.packages for file in package.files.values())
    return (file for file in files if not target.exclusions.covers(file))


def _comments(file: Path) -> dict[int, Comment]:
    """The comments of a Python file or a manifest, by line. A `#` in a string starts none."""
    try:
        return _python_comments(file) if file.suffix == ".py" else _yaml_comments(file)
    except (OSError, InputError, yaml.YAMLError):
        return {}


def _python_comments(file: Path) -> dict[int, Comment]:
    content = file.read_bytes()
    return comments_by_line(content) if b"hpu-patches" in content else {}


def _yaml_comments(file: Path) -> dict[int, Comment]:
    text = read_text(file)
    if "hpu-patches" not in text:
        return {}
    blanked = list(text)
    for token in yaml.scan(text):
        for position in range(token.start_mark.index, token.end_mark.index):
            blanked[position] = "\n" if text[position] == "\n" else " "
    lines = enumerate("".join(blanked).split("\n"), 1)
    return {number: Comment(number, line) for number, line in lines}
