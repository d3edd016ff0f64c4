"""Split Python text into tokens, and find where a function's text ends.

`tokenize` refuses a fragment such as an anchor, and takes ten times as long before Python 3.12.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain
from typing import NamedTuple

_STRING = "|".join(
    pattern.replace("Q", quote)
    for pattern in (
        r"QQQ[^Q\\]*(?:(?:\\.|Q(?!QQ))[^Q\\]*)*QQQ",
        r"Q(?!QQ)[^Q\\\n]*(?:\\.[^Q\\\n]*)*Q",
    )
    for quote in "\"'"
)
# What a formatter adds or moves: space, comments, and a comma before a closing bracket.
_LAYOUT = r"(?:\s+|\\\n|#[^\n]*|,(?=(?:\s|#[^\n]*\n)*[)\]}]))*"
_OTHER = r"\d[\w.]*|\w+|->|(?:\*\*|//|<<|>>|[-+*/%&|^@<>=!:])=|\*\*|//|<<|>>|\S"
_TOKEN = re.compile(rf"({_LAYOUT})([a-zA-Z]{{0,2}}(?:{_STRING})|{_OTHER}|\Z)", re.DOTALL)
_STRING_OR_COMMENT = re.compile(rf"{_STRING}|#[^\n]*|\\\n", re.DOTALL)
_OPENING, _CLOSING = frozenset("([{"), frozenset(")]}")


class Span(NamedTuple):
    start: int
    end: int

    def holds(self, other: "Span") -> bool:
        return self.start <= other.start and other.end <= self.end


class Tokens:
    """A text's tokens, without its layout. A string is one token."""

    def __init__(self, text: str) -> None:
        self.text = text
        pairs = _TOKEN.findall(text)
        self._offsets = list(accumulate(map(len, chain.from_iterable(pairs))))
        self.words: list[str] = [word for _, word in pairs if word]
        if '"""' in text or "'''" in text:
            # The lines of a long string are indented along with the code around it.
            self.words = [_unindented(word) if "\n" in word else word for word in self.words]

    def span(self, first: int, count: int = 1) -> Span:
        return Span(self._offsets[2 * first], self._offsets[2 * (first + count) - 1])

    def positions(self, words: Sequence[str]) -> Iterator[int]:
        """Each index at which these tokens begin."""
        first = -1
        while True:
            try:
                first = self.words.index(words[0], first + 1)
            except ValueError:
                return
            if self.words[first : first + len(words)] == words:
                yield first


def statement_starts(text: str, start: int = 0, deepest: int = 999) -> Iterator[tuple[int, int]]:
    """The offset and the indentation of each line after `start` on which a statement begins.

    Lines that are indented by more than `deepest` are passed over, which is far quicker.
    """
    for found in re.compile(rf"\n[ \t]{{0,{deepest}}}(?=[^\s#])").finditer(text, start):
        code = _STRING_OR_COMMENT.sub("", text[start : found.start() + 1])
        is_in_string = '"' in code or "'" in code
        is_in_brackets = sum(map(code.count, _OPENING)) > sum(map(code.count, _CLOSING))
        if code.endswith("\n") and not is_in_string and not is_in_brackets:
            start = found.start() + 1
            yield start, len(found[0]) - 1


def function_span(text: str, start: int) -> Span:
    """The lines of the function whose first line, which may be a decorator's, is at `start`."""
    level = len(indentation_at(text, start))
    is_decorator = text.startswith("@", start + level)
    end = len(text)
    for offset, indentation in statement_starts(text, start, level):
        if not is_decorator:
            end = offset
            break
        is_decorator = text.startswith("@", offset + indentation)
    return Span(start, start + len(text[start:end].rstrip()))


def header_of(function: str) -> str:
    """A function's decorators and its `def`, up to the colon."""
    depth, has_begun = 0, False
    for found in _TOKEN.finditer(function):
        word = found[2]
        has_begun |= word == "def"
        depth += (word in _OPENING) - (word in _CLOSING)
        if word == ":" and has_begun and not depth:
            return function[: found.end()]
    return function


def line_start(text: str, offset: int) -> int:
    return text.rfind("\n", 0, offset) + 1


def offset_of_line(text: str, number: int) -> int:
    return len(text) - len(text.split("\n", number - 1)[-1])


def indentation_at(text: str, offset: int = 0) -> str:
    """The indentation of the line that holds an offset."""
    line = text[line_start(text, offset) :].partition("\n")[0]
    return line[: len(line) - len(line.lstrip(" \t"))]


def shifted(text: str, by: int, space: str = " ") -> str:
    """Indent each line that is not empty, or take as much of its indentation away."""
    if by >= 0:
        return "\n".join(line and space * by + line for line in text.split("\n"))
    return "\n".join(line[:-by].lstrip(" \t") + line[-by:] for line in text.split("\n"))


def _unindented(string: str) -> str:
    return "\n".join(line.strip() for line in string.split("\n"))
