"""The operations that the evaluator computes. Each is free of effects, and quick on any input."""

import ast
import operator
from collections.abc import Callable
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.version import Version

COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda item, container: item in container,
    ast.NotIn: lambda item, container: item not in container,
}
TYPES = {kind.__name__: kind for kind in (bool, int, str, tuple)}
#: By their dotted paths. Every collection becomes a tuple, which nothing can change.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "packaging.version.Version": Version,
    "packaging.version.parse": Version,
    "packaging.specifiers.SpecifierSet": SpecifierSet,
    **{f"builtins.{f.__name__}": f for f in (all, any, len, *TYPES.values())},
    **dict.fromkeys(("builtins.frozenset", "builtins.list", "builtins.set"), tuple),
}
#: Members of strings, dicts and versions, and of what `probes` makes in place of a signature.
ATTRIBUTES = {
    *("casefold", "endswith", "isdigit", "join", "lower", "lstrip", "partition", "removeprefix"),
    *("removesuffix", "replace", "rpartition", "rsplit", "split", "startswith", "strip", "upper"),
    *("items", "keys", "values"),
    *("base_version", "contains", "is_devrelease", "is_prerelease", "major", "micro", "minor"),
    *("public", "release"),
    *("kwonlyargs", "name", "parameters", "varkw"),
}
