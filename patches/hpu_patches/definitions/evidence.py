"""Whether a function has an edit's change already.

A wrong "yes" would silently drop a fix, and a wrong "no" only stops start-up. So doubt means no.
"""

import ast
import difflib
import keyword
import re

from hpu_patches.definitions.anchors import replaced
from hpu_patches.definitions.lookup import parse
from hpu_patches.definitions.tokens import Span, Tokens

# From this share of common tokens on, one piece of code reads as a revision of another.
_ALIKE = 0.6
# So many tokens do not stand in a function by chance, and a rival must be closer to count.
_LONG = 16
_ALIKE_IF_LONG = 0.75
# The context that must be left of an anchor, when a function's last lines are deleted.
_ENOUGH_CONTEXT = 6


def is_made(code: Tokens, span: Span, old: str, new: str, *, holds_old: bool) -> bool:
    """`span` is the one occurrence of `new`. After an insertion, it `holds_old`."""
    if not holds_old and not _stands_where_old_stood(code, span, old, new):
        return False
    # Tokens ignore indentation and the comma of a tuple, which may be all that the edit changes.
    texts = (replaced(code.text, span, old, new, other_way=way) for way in (False, True))
    return next(filter(None, map(syntax_of, texts)), None) == syntax_of(code.text)


def _stands_where_old_stood(code: Tokens, span: Span, old: str, new: str) -> bool:
    """Whether this `new` is a revision of `old`, and not code that was elsewhere all along."""
    before, after = Tokens(code.text[: span.start]), Tokens(code.text[span.end :])
    olds, news = _units(old), _units(new)
    is_long = len(news) >= _LONG
    if not is_long and _likeness(olds, news) < _ALIKE:
        return False
    # What is left of `old` after a deletion at one end was there before, whatever else happened.
    if news == olds[-len(news) :]:
        return False
    if news == olds[: len(news)] and (after.words or len(news) < _ENOUGH_CONTEXT):
        return False
    if olds[-1] != news[-1] and _goes_on(code.text[span.end :]):
        return False
    rivalry = _ALIKE_IF_LONG if is_long else _ALIKE
    return not any(_has_stretch_like(_units(part.text), olds, rivalry) for part in (before, after))


def _units(text: str) -> list[str]:
    """The tokens, with each string in words, since an edit may change a part of one."""
    return re.findall(r"\w+|\S", " ".join(Tokens(text).words) or text)


def _goes_on(rest: str) -> bool:
    """Whether the expression continues, as `limit = 8` does in `limit = 8 * n`."""
    word = "".join(Tokens(rest.partition("\n")[0]).words[:1])
    return word not in ("", *",:)]}\"'") and word not in ("if", "else", "for", "as")


def _has_stretch_like(units: list[str], wanted: list[str], threshold: float) -> bool:
    """Whether `old` is still there in another form, so that it was not what became `new`."""
    matcher = difflib.SequenceMatcher(b=wanted, autojunk=False)
    for first in range(0, len(units), 1 + len(wanted) // 10):
        matcher.set_seq1(units[first : first + len(wanted)])
        if matcher.quick_ratio() >= threshold and matcher.ratio() >= threshold:
            return True
    return False


def _likeness(first: list[str], second: list[str]) -> float:
    """0 unless the two share a name."""
    shared = {*first} & {*second} - {"self", "cls", *keyword.kwlist}
    if not any(word.isidentifier() for word in shared):
        return 0
    return difflib.SequenceMatcher(None, first, second, autojunk=False).ratio()


def syntax_of(text: str) -> str | None:
    """Equal for two texts with one syntax tree. None if the text does not parse."""
    try:
        return ast.dump(parse(f"if 1:\n{text}" if text[:1].isspace() else text))
    except SyntaxError:
        return None
