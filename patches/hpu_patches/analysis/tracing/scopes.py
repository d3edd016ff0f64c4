"""The variables that the evaluator keeps, and how they are bound, merged and forgotten."""

import ast
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hpu_patches.analysis.frames import Frame
from hpu_patches.analysis.syntax import assigned, dotted, statements
from hpu_patches.analysis.tracing.values import Value


class UndecidedError(Exception):
    """An expression is no constant, as far as the source shows."""

    def __init__(self, concerns_release: bool = False) -> None:
        self.concerns_release = concerns_release


class Expression(NamedTuple):
    node: ast.AST
    frame: Frame


#: What is known of each variable: a constant, an `Opaque`, or an `Expression` to evaluate.
Names = dict[str, Any]


class Scope(NamedTuple):
    frame: Frame
    names: Names


@dataclass(frozen=True)
class Opaque:
    """Something that can be passed on and looked into, but not computed with."""

    value: Value = None
    #: For a nested function, the variables around it. For an object or its method, `self.x`.
    closure: Names = field(default_factory=dict, compare=False, repr=False)

    def __bool__(self) -> bool:
        raise UndecidedError


class Ending(NamedTuple):
    """What some statements may return, and whether they may also run to their end."""

    results: tuple[Any, ...] = ()
    goes_on: bool = True


def plain(values: list[Any]) -> list[Any]:
    """The values, if Python can compute with them as the plugin would."""
    parts = (part for value in values for part in (value if type(value) is tuple else [value]))
    if any(isinstance(part, Opaque) for part in parts):
        raise UndecidedError
    return values


def agreed(values: list[Any]) -> Any:
    """The one value that these all are, or else an unknown one. True is not 1 here."""
    is_one = values and all((type(v), v) == (type(values[0]), values[0]) for v in values[1:])
    return values[0] if is_one else Opaque()


def fields_in(names: Names) -> Names:
    """What has been put into the fields of `self`."""
    return {name: value for name, value in names.items() if name.startswith("self.")}


def bound(spec: ast.arguments, given: list[Any]) -> Names:
    """A function's parameters: those that are passed by position, and the literal defaults."""
    listed = [parameter.arg for parameter in (*spec.posonlyargs, *spec.args)]
    defaults = [
        *zip(listed[::-1], spec.defaults[::-1], strict=False),
        *zip((parameter.arg for parameter in spec.kwonlyargs), spec.kw_defaults, strict=True),
    ]
    names: Names = {name: d.value for name, d in defaults if isinstance(d, ast.Constant)}
    if spec.vararg:
        names[spec.vararg.arg] = tuple(given[len(listed) :])
    return names | dict(zip(listed, given, strict=False))


def unpacked(targets: list[ast.expr], value: Any) -> list[Any]:
    """The part of a value that each target of `a, *b = value` gets."""
    items = list(value) if isinstance(value, (tuple, list)) else []
    for at, target in enumerate(targets):
        if isinstance(target, ast.Starred) and items:
            end = len(items) - (len(targets) - at - 1)
            items[at:end] = [tuple(items[at:end])]
    return items if len(items) == len(targets) else [Opaque()] * len(targets)


def forget(node: ast.AST, scope: Scope) -> None:
    """A container that may have been changed in place is no longer known."""
    if (name := dotted(node)) and isinstance(scope.names.get(name), (tuple, list, dict)):
        scope.names[name] = Opaque()


def skipped(node: ast.stmt, scope: Scope) -> Ending:
    """Of a statement that is not followed, all that it assigns or returns is unknown."""
    inner = list(statements([node]))
    changed: list[ast.expr] = [s.target for s in inner if isinstance(s, ast.AugAssign)]
    changed += [target for statement in inner for target in assigned(statement)]
    scope.names.update({name: Opaque() for name in map(dotted, changed) if name})
    return Ending(tuple(Opaque() for s in inner if isinstance(s, ast.Return)))
