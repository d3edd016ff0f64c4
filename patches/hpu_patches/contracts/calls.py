"""Signatures, and whether a call fits one. The loader and `verify` both decide it here."""

import ast
import inspect
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

ParameterKind = Literal["positional-only", "either", "*", "keyword-only", "**"]
_LIVE_KINDS: dict[object, ParameterKind] = {
    inspect.Parameter.POSITIONAL_ONLY: "positional-only",
    inspect.Parameter.POSITIONAL_OR_KEYWORD: "either",
    inspect.Parameter.VAR_POSITIONAL: "*",
    inspect.Parameter.KEYWORD_ONLY: "keyword-only",
    inspect.Parameter.VAR_KEYWORD: "**",
}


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


class Gap(NamedTuple):
    """A way of passing the parameter `name` that one signature takes and another does not."""

    name: str
    #: Finishes a sentence whose subject is the function that refuses.
    why: str
    #: Whether that function has no place for the argument at all.
    is_refused: bool = True


@dataclass(frozen=True)
class Signature:
    parameters: tuple[Parameter, ...]

    @classmethod
    def of(cls, function: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> "Signature":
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

    @classmethod
    def of_live(cls, signature: inspect.Signature) -> "Signature":
        return cls(
            tuple(
                Parameter(p.name, _LIVE_KINDS[p.kind], None if p.default is p.empty else "...")
                for p in signature.parameters.values()
            )
        )

    @property
    def keywords(self) -> list[str]:
        """The parameters that can be passed by name."""
        return [p.name for p in self.parameters if p.kind in ("either", "keyword-only")]

    @property
    def positional(self) -> list[Parameter]:
        return [p for p in self.parameters if p.kind in ("positional-only", "either")]

    @property
    def names(self) -> list[str]:
        """Every parameter but `*args` and `**kwargs`."""
        return [p.name for p in self.parameters if p.kind not in ("*", "**")]

    @property
    def is_open(self) -> bool:
        """Whether it has `*args` or `**kwargs`."""
        return self.has("*") or self.has("**")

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
        given = {parameter.name for parameter in positional[: call.positional]}
        named = set(self.keywords).intersection(call.keywords)
        mismatch = Mismatch(
            missing=self._missing(call, given | named),
            unexpected=tuple(k for k in call.keywords if k not in named and not self.has("**")),
            repeated=tuple(k for k in call.keywords if k in named and k in given),
            surplus=0 if self.has("*") else max(0, call.positional - len(positional)),
        )
        return mismatch if any(mismatch) else None

    def gaps(self, target: "Signature") -> Iterator[Gap]:
        """Why a function with this signature does not take every call that `target` takes."""
        slots = dict(zip(target.positional, self.positional, strict=False))
        for wanted in target.parameters:
            yield from self._gaps_for(wanted, slots.get(wanted))
        always_filled = {slots.get(p, p).name for p in target.parameters if p.required}
        for parameter in self.parameters:
            if parameter.required and parameter.name not in always_filled:
                why = f"requires `{parameter.name}`, which callers need not pass"
                yield Gap(parameter.name, why, is_refused=False)

    def _gaps_for(self, wanted: Parameter, slot: Parameter | None) -> Iterator[Gap]:
        """`slot` is the parameter of this signature at the position of `wanted`."""
        name, kind = wanted.name, wanted.kind
        if kind in ("*", "**"):
            if not self.has(kind):
                yield Gap(name, f"does not take `{kind}{name}`", is_refused=False)
            return
        if kind != "positional-only" and name not in self.keywords and not self.has("**"):
            yield Gap(name, f"does not take `{name}=`")
        if kind != "keyword-only" and slot is None and not self.has("*"):
            yield Gap(name, f"does not take `{name}` by position")
        if kind == "either":
            yield from self._misplaced(name, slot)

    def _misplaced(self, name: str, slot: Parameter | None) -> Iterator[Gap]:
        namesake = self.get(name)
        if namesake and namesake.kind == "either" and namesake is not slot:
            yield Gap(name, f"takes `{name}` in another position", is_refused=False)
        if slot and (slot.name, slot.kind) != (name, "either"):
            why = f"takes `{slot.name}` where the target takes `{name}`"
            yield Gap(name, why, is_refused=False)

    def _missing(self, call: Arguments, filled: set[str]) -> tuple[str, ...]:
        return tuple(
            p.name
            for p in self.parameters
            if p.required and p.name not in filled
            if not (call.more_positional and p.kind != "keyword-only")
            if not (call.more_keywords and p.kind != "positional-only")
        )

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
