"""What has changed in a constant, a table or a field's default."""

import ast
import textwrap
from typing import Any

from hpu_patches.repair.backport.limits import CannotCarry
from hpu_patches.repair.backport.parts import Part

_NEEDS_REBUILDING = "it is a field, and more changes than a plain default"


def is_only_declared(part: Part) -> bool:
    return all(isinstance(s, ast.AnnAssign) and s.value is None for s in part.statements)


def has_same_value(old: Part, new: Part) -> bool:
    """Whether only an annotation differs."""
    if is_only_declared(old) and is_only_declared(new):
        return True
    before, after = _value(old), _value(new)
    return bool(before and after) and _dump(before) == _dump(after)


def new_default(old: Part, new: Part) -> Any:
    """A field's default, if nothing else changes and YAML can hold it."""
    annotations = {_dump(getattr(part.statements[0], "annotation", None)) for part in (old, new)}
    if len(annotations) != 1:
        raise CannotCarry(_NEEDS_REBUILDING)
    try:
        _, default = (ast.literal_eval(_value(part) or "?") for part in (old, new))
    except (SyntaxError, ValueError):
        raise CannotCarry(_NEEDS_REBUILDING) from None
    if not isinstance(default, bool | int | float | str | None):
        raise CannotCarry(_NEEDS_REBUILDING)
    return default


def new_items(old: Part, new: Part, theirs: Part) -> str | None:
    """A dict of the items that come or change, and "" if the release has them all.

    None unless the part is a dict that loses no key. A table such as `vllm.envs`'s has thousands of
    lines, which an overlay should not copy.
    """
    before, after, present = (_items(part) for part in (old, new, theirs))
    if before is None or after is None or present is None or not before.keys() <= after.keys():
        return None
    if list(before) != [key for key in after if key in before]:
        return None
    lines = []
    for key, (key_node, value) in after.items():
        dumps = [_dump(side[key][1]) if key in side else "" for side in (before, present)]
        if _dump(value) in dumps:
            continue
        if dumps[0] != dumps[1]:
            raise CannotCarry(f"the release has another value for {ast.unparse(key_node)}")
        lines.append(f"{ast.unparse(key_node)}: {ast.unparse(value)},")
    return "{\n" + textwrap.indent("\n".join(lines), "    ") + "\n}" if lines else ""


def _items(part: Part) -> dict[str, tuple[ast.expr, ast.expr]] | None:
    value = _value(part)
    if not isinstance(value, ast.Dict) or None in value.keys:
        return None
    return {
        _dump(key): (key, item) for key, item in zip(value.keys, value.values, strict=True) if key
    }


def _value(part: Part) -> ast.expr | None:
    first, *others = part.statements
    return first.value if isinstance(first, ast.Assign | ast.AnnAssign) and not others else None


def _dump(node: ast.AST | None) -> str:
    return ast.dump(node) if node else ""
