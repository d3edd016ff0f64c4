"""Signatures, and whether a call fits one."""

import ast
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from hpu_patches.analysis.syntax import Function

ParameterKind = Literal["positional-only", "either", "*", "keyword-only", "**"]


class Parameter(NamedTuple):
    """`default` and `annotation` are source text, or None where there is none."""

    name: str
    kind: ParameterKind = "either"
    default: str | None = None
    annotation: str | None = None

    @property
    def required(self) -> bool:
        return self.default is None and self.kind not in ("*", "**")


@dataclass(frozen=True)
class Arguments:
    """The shape of a call. With `*args` or `**kwargs` in it, more may be passed than is seen."""

    positional: int = 0
    keywords: tuple[str, ...] = ()
    more_positional: bool = False
    more_keywords: bool = False

    @classmethod
    def of(cls, call: ast.Call) -> "Arguments":
        plain = sum(not isinstance(argument, ast.Starred) for argument in call.args)
        names = tuple(keyword.arg for keyword in call.keywords if keyword.arg)
        return cls(plain, names, plain < len(call.args), len(names) < len(call.keywords))


class Mismatch(NamedTuple):
    """Why a call raises TypeError. Each field but `surplus` holds parameter names."""

    missing: tuple[str, ...] = ()
    unexpected: tuple[str, ...] = ()
    repeated: tuple[str, ...] = ()
    surplus: int = 0


@dataclass(frozen=True)
class Signature:
    parameters: tuple[Parameter, ...]

    @classmethod
    def of(cls, function: Function | ast.Lambda) -> "Signature":
        spec = function.args
        padding = [None] * (len(spec.posonlyargs) + len(spec.args) - len(spec.defaults))
        defaults = iter([*padding, *spec.defaults, *spec.kw_defaults])
        groups: list[tuple[ParameterKind, list[ast.arg]]] = [
            ("positional-only", spec.posonlyargs),
            ("either", spec.args),
            ("*", [spec.vararg] if spec.vararg else []),
            ("keyword-only", spec.kwonlyargs),
            ("**", [spec.kwarg] if spec.kwarg else []),
        ]
        return cls(
            tuple(
                Parameter(
                    item.arg,
                    kind,
                    None if kind in ("*", "**") else _text(next(defaults)),
                    _text(item.annotation),
                )
                for kind, items in groups
                for item in items
            )
        )

    @property
    def positional(self) -> list[Parameter]:
        return [p for p in self.parameters if p.kind in ("positional-only", "either")]

    @property
    def names(self) -> list[str]:
        """Every parameter but `*args` and `**kwargs`."""
        return [p.name for p in self.parameters if p.kind not in ("*", "**")]

    def has(self, kind: ParameterKind) -> bool:
        return any(parameter.kind == kind for parameter in self.parameters)

    def get(self, name: str) -> Parameter | None:
        return next((p for p in self.parameters if p.name == name), None)

    def bound(self) -> "Signature":
        """The signature once its first parameter (`self`, `cls`, `original`) has been given."""
        return replace(self, parameters=self.parameters[1:]) if self.positional else self

    def check(self, call: Arguments) -> Mismatch | None:
        """What is certainly wrong with a call, or None if it may bind."""
        positional = self.positional
        by_keyword = {p.name for p in self.parameters if p.kind in ("either", "keyword-only")}
        given = {parameter.name for parameter in positional[: call.positional]}
        named = by_keyword.intersection(call.keywords)
        mismatch = Mismatch(
            missing=tuple(
                p.name
                for p in self.parameters
                if p.required
                and p.name not in given | named
                and not (call.more_positional and p.kind != "keyword-only")
                and not (call.more_keywords and p.kind != "positional-only")
            ),
            unexpected=tuple(k for k in call.keywords if k not in named and not self.has("**")),
            repeated=tuple(k for k in call.keywords if k in named and k in given),
            surplus=0 if self.has("*") else max(0, call.positional - len(positional)),
        )
        return mismatch if any(mismatch) else None

    def __str__(self) -> str:
        parts, previous = [], ""
        for name, kind, default, _ in self.parameters:
            if previous == "positional-only" != kind:
                parts.append("/")
            if kind == "keyword-only" and previous not in ("*", kind):
                parts.append("*")
            prefix = kind if kind in ("*", "**") else ""
            parts.append(f"{prefix}{name}" if default is None else f"{name}={default}")
            previous = kind
        return f"({', '.join(parts + ['/'] * (previous == 'positional-only'))})"


def _text(node: ast.expr | None) -> str | None:
    if node is None:
        return None
    return node.id if isinstance(node, ast.Name) else ast.unparse(node)
