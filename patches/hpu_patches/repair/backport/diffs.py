"""Read a unified diff, as `git diff`, `git format-patch` and a pull request's page give it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from hpu_patches.errors import Fault, InputError
from hpu_patches.repair.backport.transplant import Hunk

_HUNK = re.compile(r"@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@ ?(.*)")
_GIT_HEADER = re.compile(r'diff --git "?(?:\w/)?(.*?)"? "?(?:\w/)?(\S*?)"?')
_NO_FILE = "/dev/null"


@dataclass
class Section:
    """What follows one `@@` line. `heading` is the definition that git names there."""

    #: The index of its first line, in the old file and in the new one.
    line: int
    new_line: int
    heading: str
    #: Each line's sign, which is a space for context, and its text.
    rows: list[tuple[str, str]] = field(default_factory=list)

    def side(self, sign: str) -> list[str]:
        """The old lines for "-", and the new ones for "+"."""
        return [text for own, text in self.rows if own in (" ", sign)]

    def hunks(self) -> Iterator[Hunk]:
        old, seen = self.side("-"), 0
        for is_context, group in groupby(self.rows, lambda row: row[0] == " "):
            rows = list(group)
            gone = [text for sign, text in rows if sign != "+"]
            if not is_context:
                added = [text for sign, text in rows if sign == "+"]
                yield Hunk(old[:seen], gone, added, old[seen + len(gone) :], self.line + seen)
            seen += len(gone)


@dataclass
class FileDiff:
    """A path is None on the side that has no such file."""

    old: str | None
    new: str | None
    sections: list[Section] = field(default_factory=list)


def parse_diff(text: str, path: Path) -> list[FileDiff]:
    lines = text.removesuffix("\n").split("\n")
    files: list[FileDiff] = []
    number, has_header = 0, False
    while number < len(lines):
        line, following = lines[number], "".join(lines[number + 1 : number + 2])
        number += 1
        if header := _GIT_HEADER.fullmatch(line.rstrip()):
            files.append(FileDiff(header[1], header[2]))
            has_header = True
        elif line.startswith(("new file mode", "deleted file mode")) and has_header:
            setattr(files[-1], "old" if line.startswith("new") else "new", None)
        elif line.startswith("--- ") and following.startswith("+++ "):
            old, new = _path(line), _path(following)
            # Without git's header, two names are a backup's and its file's, and not a renaming.
            files += [] if has_header else [FileDiff(old and (new or old), new)]
            number, has_header = number + 1, False
        elif line.startswith("@@"):
            if not files or not (found := _HUNK.fullmatch(line)):
                raise _fault(
                    path, number, "this is not a hunk of a unified diff between two files."
                )
            section, number = _section(found, lines, number, path)
            files[-1].sections.append(section)
            if re.match(r"\+(?!\+\+ )|-(?!--|- ?$)", "".join(lines[number : number + 1])):
                raise _fault(path, number + 1, "the hunk has more lines than its `@@` line says.")
    if not files:
        raise _fault(path, 1, "this is not a unified diff. For a commit, write git:REV.")
    return files


def _section(
    header: re.Match[str], lines: list[str], number: int, path: Path
) -> tuple[Section, int]:
    olds, news = int(header[2] or 1), int(header[4] or 1)
    starts = int(header[1]) - bool(olds), int(header[3]) - bool(news)
    section, first = Section(*starts, header[5].strip()), number
    while olds or news:
        # An editor may have stripped the space of an empty line, at the end of the file too.
        missing = " " if olds == news == 1 else "?"
        line = (lines[number] or " ") if number < len(lines) else missing
        number += 1
        if line[0] == "\\":
            continue
        olds, news = olds - (line[0] != "+"), news - (line[0] != "-")
        if line[0] not in " +-" or min(olds, news) < 0:
            raise _fault(path, first, "the hunk is cut short, or its `@@` line counts wrongly.")
        section.rows.append((line[0], line[1:]))
    return section, number


def _path(line: str) -> str | None:
    """From the repository's top, also if the diff was made between two installations."""
    name = line[4:].partition("\t")[0].strip().strip('"')
    if name == _NO_FILE:
        return None
    return re.sub(
        r"^.*/(site|dist)-packages/|^\./|^(?!vllm/)[^/]+/(?=vllm/|csrc/)|^[ab]/", "", name
    )


def _fault(path: Path, line: int, message: str) -> InputError:
    return InputError(str(Fault(path, line, message)))
