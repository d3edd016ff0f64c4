"""Which words a change of a file can affect. This rules out nearly every field without parsing."""

import re

_WORD, _DEF = re.compile(r"\w+"), re.compile(r" *def (\w+)")
_ASSIGNED = re.compile(r"([\w, ]+)(?::[^=]*)? [-+*/]*= ")


def words_downstream(old: list[str], new: list[str]) -> frozenset[str]:
    """The words of the lines that differ, and of those that their values flow into.

    It goes by text alone: to later lines of a function, and from its result to the file's calls.
    """
    differing = set(old).symmetric_difference(new)
    found: set[str] = set()
    for lines in (old, new) if differing else ():
        returning = _flow(lines, differing, found)
        if returning:
            pattern = re.compile(rf"= (?:self\.)?(?:{'|'.join(returning)})\(")
            _flow(lines, set(filter(pattern.search, lines)), found)
    return frozenset(found)


def _flow(lines: list[str], starts: set[str], found: set[str]) -> set[str]:
    """Add to `found`. Returns the names of the functions whose result is reached."""
    returning: set[str] = set()
    done = 0
    for start in (number for number, line in enumerate(lines) if line in starts):
        if start >= done:
            done, returns = _flow_in_function(lines, start, starts, found)
            heads = (_DEF.match(lines[number]) for number in range(start, -1, -1))
            returning.update([next((head[1] for head in heads if head), "")] if returns else ())
    return returning - {""}


def _flow_in_function(
    lines: list[str], start: int, starts: set[str], found: set[str]
) -> tuple[int, bool]:
    tainted: set[str] = set()
    returns, end = False, start
    for end in range(start, len(lines)):
        line = lines[end].lstrip()
        if end > start and line.startswith(("def ", "class ", "async def ")):
            break
        is_start = lines[end] in starts
        words = _WORD.findall(line) if (is_start or tainted) and line[:1] != "#" else []
        if is_start or not tainted.isdisjoint(words):
            found.update(words)
            returns |= line.startswith("return ")
            tainted.update(
                _WORD.findall(assigned[1]) if (assigned := _ASSIGNED.match(line)) else ()
            )
    return max(end, start + 1), returns
