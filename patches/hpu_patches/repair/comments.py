"""The comments of a Python file, by the lines that they speak for."""

import io
import tokenize
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple


class Comment(NamedTuple):
    line: int
    text: str


def comments_by_line(content: bytes) -> dict[int, Comment]:
    """A line that goes on, by a backslash or in a string, has the comment at its end."""
    return {line: Comment(end, text) for line, end, text in _line_ends(content) if text}


def with_comments(content: bytes, comments: Mapping[int, str]) -> bytes:
    """Add ASCII comments for some lines, after any that those have."""
    lines = content.splitlines(keepends=True)
    additions = {(end, comments[line]) for line, end, _ in _line_ends(content) if line in comments}
    for end, comment in sorted(additions):
        code = lines[end - 1].rstrip(b"\r\n")
        lines[end - 1] = code + f"  # {comment}".encode("ascii") + lines[end - 1][len(code) :]
    return b"".join(lines)


def _line_ends(content: bytes) -> Iterator[tuple[int, int, str]]:
    """Each line, the first from it on that can take a comment, and the comment there."""
    first, comment = 1, ""
    # The file has a finding for such a fault. The lines before it still count.
    with suppress(tokenize.TokenError, SyntaxError, ValueError):
        for token in tokenize.tokenize(io.BytesIO(content).readline):
            if token.type == tokenize.COMMENT:
                comment = token.string.rstrip()
            elif token.type in (tokenize.NL, tokenize.NEWLINE):
                end = token.start[0]
                yield from ((line, end, comment) for line in range(first, end + 1))
                first, comment = end + 1, ""
