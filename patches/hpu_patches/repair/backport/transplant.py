"""Make a change of a few lines in code that may have moved on since.

The lines that go must still be there, though they may be wrapped or indented differently. The
lines around them may have changed, as long as enough is left to tell the place.
"""

import difflib
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, pairwise, product, takewhile
from typing import NamedTuple

from hpu_patches.definitions.evidence import syntax_of
from hpu_patches.definitions.tokens import indentation_at, shifted, statement_starts

_MAX_CONTEXT = 3
# Fewer characters than this, such as `else:` or `return None`, do not identify a place.
_TELLING = 12
_DEF = re.compile(r"\s*(async +)?def ")


class NoPlace(Exception):
    """The message quotes a line of the change that has no place."""


class Hunk(NamedTuple):
    """One run of changed lines, with the old lines on both sides."""

    before: Sequence[str]
    removed: Sequence[str]
    added: Sequence[str]
    after: Sequence[str]
    #: The index of its first line in the old text.
    line: int = 0


class Place(NamedTuple):
    """The lines from `start` up to `end`, which are indented by `shift` more than the hunk's."""

    start: int
    end: int
    shift: int


def merged(base: str, fixed: str, target: str) -> str:
    """`target`, with the change that leads from `base` to `fixed`. Raises NoPlace."""
    if syntax_of(base) == syntax_of(target):
        return fixed
    with suppress(NoPlace):
        # Making a change twice is often possible, so ask first whether it could be taken back.
        undone = _transplanted(fixed, base, target, is_strict=True)
        if _distance(undone, base) < _distance(target, base):
            return target
    return _transplanted(base, fixed, target)


def _transplanted(base: str, fixed: str, target: str, *, is_strict: bool = False) -> str:
    """If `is_strict`, no part of the change may be there already."""
    # Single lines pass a new argument in the same call, and whole statements pass a rewrapping.
    for split in (_lines, _statements):
        try:
            lines, old = target.split("\n"), Lines(base.split("\n"))
            here = Lines(lines)
            places = [(here.place(hunk, old), hunk) for hunk in _hunks(split(base), split(fixed))]
            if is_strict and any(not p and _code([*h.removed, *h.added]) for p, h in places):
                raise NoPlace("a part of the change is there already")
            result = "\n".join(applied(lines, places))
            if syntax_of(result):
                return result
            failure = NoPlace("the changed lines do not fit between the release's")
        except NoPlace as error:
            failure = error
    raise failure


def _distance(first: str, second: str) -> int:
    """How many lines of code only one of two texts has."""
    ours, theirs = (Counter(map(_key, _code(text.split("\n")))) for text in (first, second))
    return (ours - theirs).total() + (theirs - ours).total()


def applied(lines: list[str], places: Sequence[tuple[Place | None, Hunk]]) -> list[str]:
    """A hunk without a place is there already."""
    result, done = [], 0
    for place, hunk in sorted(((p, h) for p, h in places if p), key=lambda pair: pair[0][:2]):
        if place.start < done:
            raise NoPlace("two of the changes lead to the same lines")
        result += [*lines[done : place.start], *(shifted(x, place.shift) for x in hunk.added)]
        done = place.end
    return result + lines[done:]


class Lines:
    """A text in which runs of lines are found whatever their comments and wrapping."""

    def __init__(self, lines: Sequence[str], within: range | None = None) -> None:
        self._lines = lines
        self._code = [n for n in within or range(len(lines)) if _key(lines[n])]
        keys = [_key(lines[number]) for number in self._code]
        self._text = "".join(keys)
        self._index = {offset: i for i, offset in enumerate(accumulate(map(len, keys), initial=0))}

    def place(self, hunk: Hunk, base: "Lines | None" = None) -> Place | None:
        """None if the change is there already. `base` is the text that the hunk was made from."""
        removed, added = _code(hunk.removed), _code(hunk.added)
        if not removed and not added:
            return None
        # Lines that the old text had nowhere show the change, whatever is around them now.
        is_novel = base is not None and _weight(added) >= _TELLING and not base._find([], added, [])
        for before, after in _contexts(hunk, needs_some=base is None or not removed):
            if base and len(base._find(before, removed, after)) != 1:
                continue
            is_enclosed = _is_enclosed(hunk, before, after)
            found = self._find(before, removed, after)
            # One side of an insertion matches both before it is made and afterwards.
            if not found or not (removed or (before and after)):
                is_there = len(self._find(before, added, after)) == 1
                was_there = base is not None and base._find(before, added, after)
                if is_there and not was_there and (is_enclosed or is_novel):
                    return None
                if is_there and not removed:
                    break
            is_clear = len(found) == 1 and (removed or self._is_gap_alike(found[0], hunk))
            if is_clear and (
                base or is_enclosed or self._is_no_twin(found[0], hunk, before, after)
            ):
                is_made = is_novel and not removed and self._find([], added, [])
                return None if is_made else self._with_comments(found[0], hunk)
        quoted = (removed or added)[0].strip()
        verb = "are no longer there, or not only once" if removed else "have no clear place"
        raise NoPlace(f"the lines at `{quoted}` {verb}")

    def _find(self, before: list[str], middle: list[str], after: list[str]) -> list[Place]:
        window = [*before, *middle, *after]
        offsets = list(accumulate((len(_key(line)) for line in window), initial=0))
        wanted, places = "".join(map(_key, window)), []
        for found in re.finditer(f"(?={re.escape(wanted)})", self._text) if wanted else ():
            indexes = [self._index.get(found.start() + offset) for offset in offsets]
            first, last = indexes[len(before)], indexes[len(before) + len(middle)]
            if first is None or last is None or None in (indexes[0], indexes[-1]):
                continue
            shifts = {
                _depth(self._lines[self._code[index]]) - _depth(line)
                for index, line in zip(indexes, window, strict=False)
                if index is not None
            }
            if len(shifts) != 1:
                continue
            if middle:
                start, end = self._code[first], self._code[last - 1] + 1
            else:
                start = end = self._code[first - 1] + 1 if before else self._code[first]
            places.append(Place(start, end, shifts.pop()))
        return places

    def _is_gap_alike(self, place: Place, hunk: Hunk) -> bool:
        """Whether the lines on both sides are indented as they were, so that no block is split."""
        pairs = (
            (_code(self._lines[: place.start])[-1:], _code(hunk.before)[-1:]),
            (_code(self._lines[place.end :])[:1], _code(hunk.after)[:1]),
        )
        return all(_depth(a[0]) == _depth(b[0]) + place.shift for a, b in pairs if a and b)

    def _is_no_twin(self, place: Place, hunk: Hunk, before: list[str], after: list[str]) -> bool:
        """Whether a diff's hunk is in its own function, and not in one that begins or ends alike.

        A diff does not name the method. With context on only one side, it takes a `def`, the
        hunk's line number, or more of the other side a little further off.
        """
        defs = [number for number in self._code if _DEF.match(self._lines[number])]
        if len(defs) < 2 or any(map(_DEF.match, [*before, *hunk.removed, *hunk.added])):
            return True
        if bisect_right(defs, hunk.line) == bisect_right(defs, place.start):
            return True
        reach = 2 * _MAX_CONTEXT
        near = _code(self._lines[max(place.start - reach, 0) : place.end + reach])
        lacking = _code(hunk.after)[:_MAX_CONTEXT] if before else _code(hunk.before)[-_MAX_CONTEXT:]
        return len({*map(_key, lacking)} & {*map(_key, near)}) >= 2

    def _with_comments(self, place: Place, hunk: Hunk) -> Place:
        """Widen a place by the comments that the hunk removes at its ends."""
        start, end, gone = place.start, place.end, {line.strip() for line in hunk.removed} - {""}
        while start and not _key(self._lines[start - 1]) and self._lines[start - 1].strip() in gone:
            start -= 1
        while (
            end < len(self._lines)
            and not _key(self._lines[end])
            and self._lines[end].strip() in gone
        ):
            end += 1
        if start == end:
            # An insertion goes after the blank lines and comments that it followed.
            trailing = takewhile(lambda line: not _key(line), reversed(hunk.before))
            here = takewhile(lambda line: not _key(line), self._lines[start:])
            start = end = start + len(list(zip(trailing, here, strict=False)))
        return place._replace(start=start, end=end)


def _contexts(hunk: Hunk, *, needs_some: bool) -> Iterator[tuple[list[str], list[str]]]:
    """The lines to look for on both sides, from the most to the fewest."""
    before, after = _code(hunk.before)[-_MAX_CONTEXT:], _code(hunk.after)[:_MAX_CONTEXT]
    sizes = product(range(len(before), -1, -1), range(len(after), -1, -1))
    for above, below in sorted(sizes, key=lambda size: (-min(*size, 1), -sum(size))):
        context = before[len(before) - above :], after[:below]
        is_whole = (above, below) == (len(before), len(after))
        weight = _weight([*context[0], *hunk.removed, *context[1]])
        if is_whole or (weight >= _TELLING and (above or below or not needs_some)):
            yield context


def _is_enclosed(hunk: Hunk, before: list[str], after: list[str]) -> bool:
    """Whether there is context on each side on which the hunk has any."""
    return bool(before) == bool(_code(hunk.before)) and bool(after) == bool(_code(hunk.after))


def _weight(lines: Sequence[str]) -> int:
    return sum(len(_key(line)) for line in lines)


def _hunks(old: list[str], new: list[str]) -> Iterator[Hunk]:
    def lines(units: list[str]) -> list[str]:
        return [line for unit in units for line in unit.split("\n")]

    for tag, a, b, c, d in difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        if tag != "equal":
            yield Hunk(lines(old[:a]), lines(old[a:b]), lines(new[c:d]), lines(old[b:]))


def _lines(text: str) -> list[str]:
    return text.split("\n")


def _statements(text: str) -> list[str]:
    starts = [0, *(offset for offset, _ in statement_starts(text)), len(text) + 1]
    return [text[start : end - 1] for start, end in pairwise(starts)]


def _code(lines: Sequence[str]) -> list[str]:
    return [line for line in lines if _key(line)]


def _key(line: str) -> str:
    """A line without what wrapping changes, and without a comment."""
    return re.sub(r"(^|\s)#.*|[\s,]", "", line)


def _depth(line: str) -> int:
    return len(indentation_at(line))
