"""Find an edit's `old` in a function's text, and put its `new` there."""

import re
from collections.abc import Iterator

from hpu_patches.definitions.tokens import Span, Tokens, indentation_at, line_start, shifted

_MAX_LINES_SHOWN = 8


class EditError(Exception):
    """An edit cannot be made. `lines` are the numbers, from 0, of those that show why."""

    def __init__(self, cause: str, text: str = "", lines: Iterator[int] | range = range(0)) -> None:
        super().__init__(cause)
        every = text.split("\n")
        shown = [number for number in lines if 0 <= number < len(every)][:_MAX_LINES_SHOWN]
        self.lines = {number: every[number] for number in shown}


def occurrences(code: Tokens, anchor: str) -> list[Span]:
    """Where an anchor is, whatever its indentation and line wrapping.

    Code matches only code, by whole tokens. So `size` is not found in `block_size`, nor a line that
    upstream has commented out. A comment, or a part of a string, matches as text.
    """
    words = Tokens(anchor).words
    if not words:
        return _as_text(code.text, anchor)
    found = list(_as_code(code, words))
    if not found:
        return [span for span in _as_text(code.text, anchor) if _cuts_a_string(code, span)]
    # An anchor's comments are replaced with it, and tell two equal statements apart.
    quoted = _as_text(code.text, anchor) if "#" in anchor else []
    return [span for span in quoted if any(map(span.holds, found))] or found


def only_occurrence(code: Tokens, anchor: str, found: list[Span]) -> Span:
    text = code.text
    if len(found) > 1:
        cause = f"`old` occurs {len(found)} times. Quote more of the code around the one to change."
        raise EditError(cause, text, (text.count("\n", 0, span.start) for span in found))
    if not found:
        raise EditError("`old` is not in the function.", text, _nearest_lines(text, anchor))
    return found[0]


def replaced(text: str, span: Span, old: str, new: str, *, other_way: bool = False) -> str:
    """Put `new` in place of a span. Its first line goes where `old` began.

    Its other lines keep their indentation relative to that one. But text that was copied from the
    middle of a line on has the file's own indentation, and goes in as it is. `other_way` takes the
    reading that `old` does not suggest.
    """
    old, new = _trimmed(old), _trimmed(new)
    here, theirs, ours = indentation_at(text, span.start), indentation_at(old), indentation_at(new)
    head, tail = text[: span.start], text[span.end :]
    begins_line = line_start(text, span.start) + len(here) == span.start
    if begins_line and theirs and ours and ours != here:
        # With both indented, the edit moves its first line into a block or out of one.
        head = head.removesuffix(here)
        here = shifted(f"{here}x", len(ours) - len(theirs), here[:1] or " ")[:-1]
        head += here
    first, *rest = new.split("\n")
    is_copied = not ours and "\n" in old and text.startswith(old, span.start)
    if is_copied == other_way:
        rest = [shifted(line, len(here) - len(ours), here[:1] or " ") for line in rest]
    inserted = "\n".join([first.lstrip(), *rest])
    if _ends_in_a_comment(inserted) and tail.partition("\n")[0].strip():
        inserted += f"\n{here}"
    return head + inserted + tail


def _trimmed(text: str) -> str:
    """Without the blank lines around it, but with its first line's indentation."""
    text = text.rstrip()
    return text[line_start(text, len(text) - len(text.lstrip())) :]


def _as_code(code: Tokens, words: list[str]) -> Iterator[Span]:
    # Whether the last item of a list has a comma depends on the wrapping.
    has_comma = len(words) > 1 and words[-1] == ","
    words = words[:-1] if has_comma else words
    for first in code.positions(words):
        span = code.span(first, len(words))
        following = "".join(code.words[first + len(words) :][:1])
        if not has_comma:
            yield span
        elif following in (",", ")", "]", "}"):
            rest = code.text[span.end :].lstrip()
            end = len(code.text) - len(rest) + 1 if rest.startswith(",") else span.end
            yield Span(span.start, end)


def _as_text(text: str, anchor: str) -> list[Span]:
    # Compiling a pattern costs far more than this test.
    if "".join(anchor.split()) not in "".join(text.split()):
        return []
    pattern = r"\s+".join(map(re.escape, anchor.split()))
    whole_words = rf"(?:(?<!\w)|(?!\w)){pattern}(?:(?!\w)|(?<!\w))"
    return [Span(*found.span()) for found in re.finditer(whole_words, text)] if pattern else []


def _cuts_a_string(code: Tokens, span: Span) -> bool:
    """A docstring does not count, since it may quote code that is gone."""
    for index, word in enumerate(code.words):
        if len(word) > 1 and word[-1] in "\"'":
            start, end = code.span(index)
            is_docstring = code.words[index - 1] == ":" and word.endswith(('"""', "'''"))
            if not is_docstring and (start < span.start < end or start < span.end < end):
                return True
    return False


def _ends_in_a_comment(text: str) -> bool:
    return "#" in text and Tokens(f"{text} x").words == Tokens(text).words


def _nearest_lines(text: str, anchor: str) -> range:
    import difflib  # Here, since few processes get this far.

    wanted, count = anchor.split(), len(anchor.strip().split("\n"))
    lines = text.split("\n")
    matcher = difflib.SequenceMatcher(b=re.findall(r"\w+|\S", " ".join(wanted)), autojunk=False)

    def likeness(first: int) -> float:
        matcher.set_seq1(re.findall(r"\w+|\S", " ".join(lines[first : first + count])))
        return matcher.ratio()

    best = max(range(len(lines)), key=likeness)
    return range(best - 1, best + count + 1)
