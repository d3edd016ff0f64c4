"""Put other people's text into Markdown so that it stays text.

On GitHub only code is safe: elsewhere `@name` notifies somebody and `#1` links, even when escaped.
"""

import re

from hpu_patches.errors import printable

_SPAN_OR_WORD = re.compile(r"`([^`]+)`|(\S+?)(?=[.,;:)]*(?:\s|$))")
_PLAIN_WORD = re.compile(r"""[("']?[^\W_]+(?:['-][^\W_]+)*["']?|[.,;:)]+""")
_ISSUE = re.compile(r"gh-\d", re.IGNORECASE)


def code(text: object) -> str:
    """One line as inline code, which nothing in it can close."""
    line = printable(text) or " "
    ticks = "`" * (_longest_run(line) + 1)
    padding = " " * ("`" in (line[0], line[-1]))
    return f"{ticks}{padding}{line}{padding}{ticks}"


def fenced(text: str, language: str = "text") -> str:
    """A code block, which nothing in it can close."""
    fence = "`" * max(3, _longest_run(text) + 1)
    return f"{fence}{language}\n{text}\n{fence}"


def prose(sentences: str) -> str:
    """A message, with all but its plain words as code."""

    def spelled(found: re.Match[str]) -> str:
        if found[1]:
            return code(found[1])
        word = found[2]
        opening = "(" * (word.startswith("(") and ")" not in word and len(word) > 1)
        is_plain = _PLAIN_WORD.fullmatch(word) and not _ISSUE.search(word)
        return word if is_plain else opening + code(word[len(opening) :])

    # Two spans that touch would be read as one longer run of backticks.
    parts, end, line = [""], 0, printable(sentences)
    for found in _SPAN_OR_WORD.finditer(line):
        gap, part = line[end : found.start()], spelled(found)
        touches = not gap and parts[-1].endswith("`") and part.startswith("`")
        parts += [" " if touches else gap, part]
        end = found.end()
    return "".join(parts) + line[end:]


def _longest_run(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)
