"""Add to and take from a list of arguments, parameters or imported names, in the list's layout.

LibCST keeps the whitespace after an item, comments included, in that item's comma. The last item
may have no comma, and then holds the whitespace before the bracket itself.
"""

from collections.abc import Sequence
from typing import Any

import libcst as cst

_SPACE = cst.SimpleWhitespace(" ")
_NOTHING = cst.SimpleWhitespace("")
_TAIL_FIELDS = ("whitespace_after_arg", "whitespace_after_param")


def with_item(items: Sequence[Any], position: int, new: Any, opening: Any) -> list[Any]:
    """The list with one more item. `opening` is the whitespace after its bracket."""
    items = list(items)
    if not items:
        return [new]
    between = [_after(item) for item in items[:-1]]
    separator = _plain(between[min(position, len(between)) - 1] if between else opening)
    if not isinstance(separator, cst.ParenthesizedWhitespace):
        separator = _SPACE
    if position < len(items):
        items.insert(position, _followed(new, separator))
        return items
    last, tail = items[-1], _after(items[-1])
    closing = _followed(new, _plain(tail), has_comma=isinstance(last.comma, cst.Comma))
    if _has_comment(tail):
        is_broken = isinstance(separator, cst.ParenthesizedWhitespace)
        separator = tail.with_changes(last_line=separator.last_line) if is_broken else tail
    return [*items[:-1], _followed(last, separator), closing]


def without(items: Sequence[Any], position: int) -> list[Any]:
    """The list without one item, and without the comment on that item's own line."""
    items = list(items)
    removed = items.pop(position)
    if not position:
        return items
    previous, tail = items[position - 1], _after(removed)
    before, is_last = _after(previous), position == len(items)
    if isinstance(tail, cst.ParenthesizedWhitespace):
        is_broken = isinstance(before, cst.ParenthesizedWhitespace)
        tail = tail.with_changes(first_line=before.first_line) if is_broken else tail
    elif not is_last or _has_comment(before):
        return items
    has_comma = not is_last or isinstance(removed.comma, cst.Comma) or _has_comment(tail)
    items[position - 1] = _followed(previous, tail, has_comma=has_comma)
    return items


def _after(item: Any) -> Any:
    if isinstance(item.comma, cst.Comma):
        return item.comma.whitespace_after
    return next((getattr(item, name) for name in _TAIL_FIELDS if hasattr(item, name)), _NOTHING)


def _followed(item: Any, whitespace: Any, *, has_comma: bool = True) -> Any:
    comma = cst.Comma(whitespace_after=whitespace) if has_comma else cst.MaybeSentinel.DEFAULT
    tails = {
        name: _NOTHING if has_comma else whitespace for name in _TAIL_FIELDS if hasattr(item, name)
    }
    return item.with_changes(comma=comma, **tails)


def _has_comment(whitespace: Any) -> bool:
    if not isinstance(whitespace, cst.ParenthesizedWhitespace):
        return False
    return bool(
        whitespace.first_line.comment or any(line.comment for line in whitespace.empty_lines)
    )


def _plain(whitespace: Any) -> Any:
    if not isinstance(whitespace, cst.ParenthesizedWhitespace):
        return whitespace
    return whitespace.with_changes(first_line=cst.TrailingWhitespace(), empty_lines=[])
