"""What an `edit` may do to a function's decorators and parameters.

New code in the same function object is enough for a new body. But a decorator has run already, and
may have kept something of the old function.
"""

import ast
from typing import NamedTuple

from hpu_patches.definitions.anchors import EditError
from hpu_patches.definitions.functions import FunctionText, Header, parsed_header
from hpu_patches.definitions.tokens import header_of

#: These only wrap or mark a function. They can run again, and take any parameters.
REPEATABLE = frozenset(
    {
        *("staticmethod", "classmethod", "property", "cached_property", "abstractmethod"),
        *("cache", "lru_cache", "contextmanager", "asynccontextmanager"),
        *("final", "override", "deprecated", "instrument", "dynamo_timed"),
        *("compile", "inference_mode", "no_grad", "disable"),
        *("triton.jit", "autotune", "heuristics"),
    }
)
_BINDINGS = {"staticmethod", "classmethod", "property", "abstractmethod"}
# These compile the source when they decorate. Only Triton's can read an edited function's.
_COMPILERS = {"jit", "njit", "script", "gluon.jit"}
# These build a schema or a route from the parameters.
_READ_PARAMETERS = {
    *("field_validator", "model_validator", "field_serializer", "model_serializer", "custom_op"),
    *("get", "post", "put", "patch", "delete", "api_route", "websocket"),
}


class HeaderChange(NamedTuple):
    old: Header
    new: Header
    #: Whether the new decorators must be applied to the function.
    needs_decorating: bool


def header_changes(old: FunctionText, new: FunctionText) -> list[HeaderChange | None]:
    """For each definition, what its edits ask for besides new code. Raises EditError."""
    befores, afters = old.parts(), new.parts()
    if len(befores) != len(afters):
        raise EditError("the new lines do not stay inside the function. Check their indentation.")
    return [_change(before, after) for before, after in zip(befores, afters, strict=True)]


def decorator_names(header: Header | ast.ClassDef) -> list[str]:
    """Each decorator's last name. Which `jit` it is matters, so Triton's keep their module."""
    names = [ast.unparse(node).partition("(")[0] for node in header.decorator_list]
    return [n if n in ("triton.jit", "gluon.jit") else n.rpartition(".")[2] for n in names]


def changes_parameters(old: Header, new: Header) -> bool:
    return ast.dump(old.args) != ast.dump(new.args)


def _change(before: str, after: str) -> HeaderChange | None:
    header = header_of(before)
    is_compiled = "@" in header and ("jit" in header or "script" in header)
    if before == after or (after.startswith(header) and not is_compiled):
        return None
    old, new = parsed_header(before), parsed_header(after)
    if old is None or new is None or old.name != new.name:
        raise EditError("an edit cannot rename or delete its function. Use `add` for a new one.")
    names = {*decorator_names(old), *decorator_names(new)}
    if compilers := names & _COMPILERS:
        raise EditError(f"`@{min(compilers)}` has compiled the function's source. Use `replace`.")
    if changes_parameters(old, new) and (readers := names & _READ_PARAMETERS):
        raise EditError(
            f"`@{min(readers)}` has read the parameters, so an edit cannot change them."
        )
    needs_decorating = (
        list(map(ast.dump, old.decorator_list)) != list(map(ast.dump, new.decorator_list))
        or "triton.jit" in names
        or (type(old) is not type(new) and not names <= _BINDINGS)
    )
    if needs_decorating and (others := names - REPEATABLE):
        raise EditError(
            f"this change needs the decorators to run again, and `@{min(others)}` is not known to "
            "be safe for that. Use `replace`."
        )
    return HeaderChange(old, new, needs_decorating)


def why_ran_on_import(line: int, module: str) -> str:
    return (
        f"line {line} of {module} ran the function on import, before any patch. Its result stays "
        "as it was. Give what holds it an entry too."
    )
