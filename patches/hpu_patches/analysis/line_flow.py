"""Which names a change of a file can give another value, going by its text alone.

This rules out nearly every field without parsing anything. A name is marked with its role: `.name`
is an attribute, `name=` a keyword, and a bare one is a variable that goes into a function's result.
"""

import re
from collections.abc import Iterator
from itertools import compress, count

_MAX_ARGUMENT_LINES = 12
_WORD, _DEF = re.compile(r"\w+"), re.compile(r" *(?:async )?def (\w+)")
_LINE = re.compile(r".*")
_LOCALS = re.compile(r"([\w, ]+)(?::[^=]*)? [-+*/]*= ")
_TARGET = re.compile(
    r"(\w+\.)*(\w+)(?:\[.*?\])?(?:: | [-+*/]*= |\.(?:append|copy_|extend|fill_?)\()"
)
_KEYWORD, _OPERAND = re.compile(r"\b\w+=(?!=)"), re.compile(r"self(\.\w+)")
_ARITHMETIC = re.compile(r" [-+*/%]+ ")


def words_downstream(old: list[str], new: list[str]) -> frozenset[str]:
    """What the differing lines write, and what the lines write that their values flow into.

    A value flows to later lines of its function, and from a result to the calls in the same file.
    """
    differing = set(old).symmetric_difference(new)
    found: set[str] = set()
    for lines in (old, new) if differing else ():
        if returning := _flow(lines, differing, found):
            calls = re.compile(rf"=\s?(?:self\.)?(?:{'|'.join(returning)})\(")
            _flow(lines, set(filter(calls.search, lines)), found)
    return frozenset(found)


def writes(text: str, marked: str) -> bool:
    """Whether any line writes a name. If none does, no change of the file can reach it."""
    name, end = marked.strip(".="), 0
    while name and (found := text.find(name, end)) >= 0:
        line = _LINE.match(text, text.rfind("\n", 0, found) + 1)
        assert line is not None
        if marked in _written(line[0].lstrip()):
            return True
        end = line.end()
    return False


def _flow(lines: list[str], starts: set[str], found: set[str]) -> set[str]:
    """Add to `found`. Returns the names of the functions whose result is reached."""
    returning: set[str] = set()
    done = 0
    for start in compress(count(), map(starts.__contains__, lines)):
        reached = list(_reached(lines, start, starts)) if start >= done else []
        written = {name for _, line in reached for name in _written(line)}
        variables = set(filter(str.isidentifier, written))
        found |= written - variables
        if any(line.startswith("return ") for _, line in reached):
            heads = (_DEF.match(lines[above]) for above in range(start, -1, -1))
            returning.add(next((head[1] for head in heads if head), ""))
            found |= variables
        done = max([done, *(number + 1 for number, _ in reached)])
    return returning - {""}


def _written(line: str) -> list[str]:
    """What a line assigns, annotates, fills, passes by keyword, or computes with as `self.name`."""
    target = _TARGET.match(line)
    names = _KEYWORD.findall(line) if "=" in line else []
    if "self." in line and _ARITHMETIC.search(line):
        names += _OPERAND.findall(line)
    if target:
        is_field = target[1] or target[0].endswith(": ")
        names.append(f".{target[2]}" if is_field else target[2])
    return names


def _reached(lines: list[str], start: int, starts: set[str]) -> Iterator[tuple[int, str]]:
    """The lines of one function that differ, or use a variable of one that is reached."""
    tainted: set[str] = set()
    for number in range(start, len(lines)):
        line = lines[number].lstrip()
        if number > start and line.startswith(("def ", "class ", "async def ")):
            return
        is_reached = lines[number] in starts or (
            tainted and not tainted.isdisjoint(_WORD.findall(line))
        )
        if is_reached and line[:1] not in ("", "#"):
            is_inside = line.endswith(",") or lines[number - 1].endswith(("(", "["))
            for part in (line, _opening(lines, number)) if is_inside else (line,):
                tainted.update(_WORD.findall(found[1]) if (found := _LOCALS.match(part)) else ())
                yield number, part


def _opening(lines: list[str], number: int) -> str:
    """The line that opens the brackets which a line is in, or nothing."""
    margin = lines[number][: -len(lines[number].lstrip())]
    above = (lines[at] for at in range(number - 1, max(number - _MAX_ARGUMENT_LINES, -1), -1))
    outer = next((line for line in above if line and not line.startswith(margin)), "")
    return outer.lstrip() if outer.endswith(("(", "[")) else ""
