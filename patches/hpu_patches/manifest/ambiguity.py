"""Find the values that YAML reads as text, although their author probably wrote Python."""

import re
from collections.abc import Iterator
from typing import Any

from hpu_patches.manifest.document import Mapping, Sequence

_LOOKALIKES = {
    r"None|NONE|nil": "`null` for no value",
    r"[-+]?(inf|Inf|math\.inf|float\(.-?inf.\))": "`.inf` or `-.inf` for infinity",
    r"nan|NaN|math\.nan|float\(.nan.\)": "`.nan` for that number",
    r"\(.*,.*\)|\(\)|(set|tuple|list|frozenset)\(.*\)": "a list such as `[1, 2]` for a collection",
    r"\d[\d_]* *(\*\*?|<<) *\d[\d_ *<]*": "the number itself, since YAML does no arithmetic",
    r"torch\.\w+": "`impl: torch:name` for an object of torch's",
}


def ambiguous_values(entry: Mapping) -> Iterator[tuple[int, str]]:
    """The line and the message for each such value in an entry's `value` and `defaults`."""
    for key in ("value", "defaults"):
        if key in entry:
            yield from _within(entry, key)


def _within(holder: Any, key: str | int) -> Iterator[tuple[int, str]]:
    value = holder[key]
    if isinstance(value, Mapping | Sequence):
        for inner in value.lines:
            yield from _within(value, inner)
    elif isinstance(value, str) and key in holder.unquoted:
        for pattern, advice in _LOOKALIKES.items():
            if re.fullmatch(pattern, value):
                message = (
                    f"YAML reads `{value}` as text. Write {advice}, or put the text in quotes."
                )
                yield holder.lines[key], message
