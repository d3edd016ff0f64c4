"""The kinds of finding and the paths that a project does not want to hear about."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pathspec import GitIgnoreSpec

from hpu_patches.cli.configuration import Configuration, why_not_a_kind
from hpu_patches.errors import InputError
from hpu_patches.repair.places import places_of, without
from hpu_patches.rules.findings import Finding


@dataclass(frozen=True)
class Exclusions:
    """An excluded file is still read, since other files may depend on what it defines."""

    kinds: frozenset[str]
    #: Patterns as in `.gitignore`, each set with the folder that it starts from.
    patterns: tuple[tuple[Path, GitIgnoreSpec], ...]

    @classmethod
    def of(
        cls, settings: Configuration, kinds: Sequence[str], paths: Sequence[str]
    ) -> "Exclusions":
        """The flags add to the project's settings."""
        kinds = [kind for listed in kinds for kind in listed.replace(",", " ").split()]
        for fault in filter(None, map(why_not_a_kind, kinds)):
            raise InputError(f"--ignore: {fault}")
        patterns = [_patterns(Path.cwd(), [path]) for path in paths]
        if settings.file and settings.exclude:
            patterns.append(_patterns(settings.file.parent, settings.exclude))
        return cls(frozenset((*settings.ignore, *kinds)), tuple(patterns))

    def apply(self, findings: Iterable[Finding]) -> list[Finding]:
        wanted = (finding for finding in findings if str(finding.kind) not in self.kinds)
        kept = (without(f, [p for p in places_of(f) if self.covers(p[0])]) for f in wanted)
        return list(filter(None, kept))

    def covers(self, file: Path) -> bool:
        file = file.absolute()
        return any(
            spec.match_file(file.relative_to(root if file.is_relative_to(root) else file.anchor))
            for root, spec in self.patterns
        )


def _patterns(root: Path, lines: Sequence[str]) -> tuple[Path, GitIgnoreSpec]:
    if len(lines) == 1 and lines[0].startswith(("../", "/")) and (root / lines[0]).exists():
        # A path that a shell has completed. As a pattern, it would match nothing.
        path = (root / lines[0]).resolve()
        root, lines = path.parent, [f"/{path.name}"]
    try:
        spelled = (f"/{line[2:]}" if line.startswith("./") else line for line in lines)
        return root, GitIgnoreSpec.from_lines(spelled)
    except ValueError as error:
        raise InputError(f"a path to exclude is no pattern of .gitignore's kind: {error}") from None
