"""Word the difference between two texts of a function as `edits`, with short anchors."""

import difflib
from collections.abc import Iterator
from itertools import chain, pairwise

from hpu_patches.definitions.anchors import EditError
from hpu_patches.definitions.evidence import syntax_of
from hpu_patches.definitions.functions import edited
from hpu_patches.definitions.tokens import Tokens, indentation_at, shifted

Edit = dict[str, str]
# Changes with no more lines between them read better as one.
_MAX_GAP = 2
_MAX_CONTEXT = 12
_WORTH_FOR_A_CLEAN_START = 4
# An anchor such as `else:` may be unique today, and would find the wrong place tomorrow.
_MIN_TOKENS = 4


def edits_between(old: str, new: str) -> list[Edit] | None:
    """Edits that give `new`'s syntax tree, as the loader makes them. None if there are none."""
    olds, news = _lines(old), _lines(new)
    changes = list(_changes(olds, news))
    whole = [(0, len(olds), 0, len(news))]
    for attempt in (
        changes,
        [(changes[0][0], changes[-1][1], changes[0][2], changes[-1][3])],
        whole,
    ):
        edits = _edits(olds, news, attempt)
        if edits and syntax_of(_made(old, edits)) == syntax_of(new):
            return edits
    return None


def _edits(
    olds: list[str], news: list[str], changes: list[tuple[int, int, int, int]]
) -> list[Edit]:
    edits, current, final = [], olds, "\n".join(news)
    for start, end, first, last in changes:
        growth = len(current) - len(olds)
        head, tail = current[: start + growth], current[end + growth :]
        text, wanted = "\n".join(current), [*head, *news[first:last], *tail]
        fitting = (
            edit
            for edit in sorted(
                _candidates(head, olds[start:end], news[first:last], tail), key=_awkwardness
            )
            if _code(_made(text, [edit])) == _code("\n".join(wanted))
        )
        if (shortest := next(fitting, None)) is None:
            return []
        # With enough context, the entry knows when upstream has made the change.
        knowing = (edit for edit in chain([shortest], fitting) if _made(final, [edit]) == final)
        edits.append(next(knowing, shortest))
        current = wanted
    return edits


def _candidates(head: list[str], old: list[str], new: list[str], tail: list[str]) -> Iterator[Edit]:
    """The change with ever more of the lines around it."""
    aboves = [len(head), *(n for n in reversed(range(len(head))) if Tokens(head[n]).words)]
    belows = [0, *(n + 1 for n in range(len(tail)) if Tokens(tail[n]).words)]
    for size in range(_MAX_CONTEXT + 1):
        for up in sorted(range(size + 1), key=lambda up: (abs(2 * up - size), -up)):
            if up >= len(aboves) or size - up >= len(belows):
                continue
            above, below = head[aboves[up] :], tail[: belows[size - up]]
            texts = ["\n".join([*above, *middle, *below]).strip("\n") for middle in (old, new)]
            if len(Tokens(texts[0]).words) >= _MIN_TOKENS:
                lines = [line for text in texts for line in text.split("\n") if line]
                margin = min(len(indentation_at(line)) for line in lines)
                yield {"old": shifted(texts[0], -margin), "new": shifted(texts[1], -margin)}


def _awkwardness(edit: Edit) -> int:
    """The anchor's lines. A text that begins in a block and then leaves it is hard to read."""
    is_ragged = any(text[:1].isspace() for text in edit.values())
    return edit["old"].count("\n") + _WORTH_FOR_A_CLEAN_START * is_ragged


def _changes(olds: list[str], news: list[str]) -> Iterator[tuple[int, int, int, int]]:
    """The ranges of old and new lines that differ in more than comments."""
    pending = None
    for tag, a, b, c, d in difflib.SequenceMatcher(None, olds, news, autojunk=False).get_opcodes():
        if tag == "equal" or not Tokens("\n".join([*olds[a:b], *news[c:d]])).words:
            continue
        if pending and sum(bool(line) for line in olds[pending[1] : a]) <= _MAX_GAP:
            pending = pending[0], b, pending[2], d
            continue
        if pending:
            yield pending
        pending = a, b, c, d
    if pending:
        yield pending


def _lines(text: str) -> list[str]:
    """The text's lines. A string of several lines stays in one piece, as it is one token."""
    tokens = Tokens(text)
    strings = [tokens.span(index) for index, word in enumerate(tokens.words) if "\n" in word]
    breaks = (offset for offset, char in enumerate(text) if char == "\n")
    cuts = [
        -1,
        *(b for b in breaks if not any(start < b < end for start, end in strings)),
        len(text),
    ]
    return [text[start + 1 : end].rstrip() for start, end in pairwise(cuts)]


def _made(text: str, edits: list[Edit]) -> str:
    try:
        return edited(text, edits)
    except EditError:
        return ""


def _code(text: str) -> list[str]:
    return [line.rstrip() for line in text.split("\n") if line.strip()[:1] not in ("", "#")]
