"""Python 3.12's syntax for generics, respelled so that older Pythons can parse it.

Everything else keeps its line and its column.
"""

import io
import tokenize
from collections.abc import Iterator
from contextlib import suppress
from tokenize import TokenInfo

_Edit = tuple[tuple[int, int], str]


def without_type_parameters(source: str) -> str:
    """`def f[T](x)` becomes `def f(x)`, and `type A = B` becomes `A = B`."""
    lines = source.split("\n")
    with suppress(tokenize.TokenError, SyntaxError):
        tokens = list(tokenize.generate_tokens(io.StringIO(source).readline))
        for (line, column), text in _edits(tokens):
            old = lines[line - 1]
            lines[line - 1] = old[:column] + text + old[column + len(text) :]
    return "\n".join(lines)


def _edits(tokens: list[TokenInfo]) -> Iterator[_Edit]:
    for at, (word, name, after) in enumerate(zip(tokens, tokens[1:], tokens[2:], strict=False)):
        if name.type != tokenize.NAME:
            continue
        is_alias = word.string == "type" and not word.line[: word.start[1]].strip()
        if is_alias and after.string in ("=", "["):
            yield word.start, name.string.ljust(name.end[1] - word.start[1])
        if after.string == "[" and (is_alias or word.string in ("class", "def")):
            end = _closing(tokens, at + 2)
            has_parentheses = tokens[end + 1].string == "("
            yield from map(_blank, tokens[at + 2 : end + 1 + has_parentheses])
            if not is_alias:
                yield after.start, "("
                yield tokens[end].start, " " if has_parentheses else ")"


def _closing(tokens: list[TokenInfo], opening: int) -> int:
    depth = 0
    for at in range(opening, len(tokens) - 1):
        depth += (tokens[at].string == "[") - (tokens[at].string == "]")
        if depth == 0:
            return at
    raise SyntaxError


def _blank(token: TokenInfo) -> _Edit:
    return token.start, " " * len(token.string.partition("\n")[0])
