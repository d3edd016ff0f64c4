"""choice-missing: the plugin uses a string that a `Literal` of vLLM's no longer has.

    if model_config.quantization == "gguf": ...   # no longer a choice in vLLM 0.24

The string may be compared with a field or a parameter, assigned to a field, or passed in a call.
It is a warning: a comparison just stops matching, and only some of vLLM's classes check a value.
"""

import ast
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

from hpu_patches.analysis import Module, Symbol
from hpu_patches.analysis.frames import Frame, Site
from hpu_patches.analysis.relations.callees import only_callee
from hpu_patches.analysis.syntax import dotted, last_name, parse_expression, string
from hpu_patches.analysis.tracing.tracer import Tracer
from hpu_patches.rules.findings import Finding, Note
from hpu_patches.rules.kinds import Kind
from hpu_patches.rules.subject import Subject

# How many aliases may lie between an annotation and its `Literal`.
_MAX_ALIASES = 4
_COLLECTIONS = (ast.List, ast.Set, ast.Tuple)


def check(subject: Subject) -> Iterator[Finding]:
    now, before = subject.now, subject.before
    if before is None:
        return
    for site, texts, find in (*_fields(subject), *_arguments(subject)):
        new = find(now)
        old = find(before) if new else None
        if not (old and new and new.is_upstream):
            continue
        lost = texts & _choices(before, old)
        # Where a `Literal` has given way to plain `str`, any string is still a choice.
        kept = _choices(now, new) if lost else set()
        for text in sorted(lost - kept) if kept and subject.ran_before(site) else ():
            finding = Finding(
                "warning",
                Kind.CHOICE_MISSING,
                f'In {subject.release}, "{text}" is no longer a choice of {new.label}.',
                symbol=new.owner.target
                if new.parameter is None
                else new.owner.child_target(new.parameter),
                notes=(Note.at("before", old.owner), Note.at("now", new.owner)),
            )
            yield from subject.report(site, finding)


class _Slot(NamedTuple):
    """A field, or one parameter of a function or a record."""

    owner: Symbol
    parameter: str | None = None

    @property
    def label(self) -> str:
        return (
            f"the `{self.parameter}` of {self.owner.qualname}"
            if self.parameter
            else self.owner.qualname
        )

    @property
    def is_upstream(self) -> bool:
        return self.owner.is_upstream


#: A site, the strings that it uses, and how to find what it uses them for on a release.
_Use = tuple[Site, set[str], Callable[[Tracer], _Slot | None]]


def _fields(subject: Subject) -> Iterator[_Use]:
    for site in subject.sites(ast.Attribute):
        parent = site.parent
        if isinstance(parent, ast.Compare):
            others = [parent.left, *parent.comparators]
        elif isinstance(parent, ast.Match):
            others = [case.pattern for case in parent.cases]  # type: ignore[misc]
        elif isinstance(parent, ast.Assign):
            others = [parent.value] if site.is_store else _compared_with(site, parent.targets[0])
        else:
            continue
        if texts := _strings(others):
            yield site, texts, partial(_field, site)


def _compared_with(site: Site, variable: ast.expr) -> list[ast.expr]:
    """The strings that a variable is compared with, if it is assigned only here."""
    if not isinstance(variable, ast.Name) or len(site.frame.locals.get(variable.id, ())) != 1:
        return []
    return _comparisons(site.frame).get(variable.id, [])


def _comparisons(frame: Frame) -> dict[str, list[ast.expr]]:
    """What each of a function's variables is compared with, in the statements that have strings."""
    if (key := (_comparisons, frame)) not in frame.module.derived:
        found: dict[str, list[ast.expr]] = {}
        strings = (site for site in frame.sites if isinstance(site.node, ast.Constant))
        near = {s.statement for s in strings if isinstance(s.parent, (ast.Compare, *_COLLECTIONS))}
        heads = (getattr(each, "test", None) or getattr(each, "value", None) for each in near)
        for test in (node for head in filter(None, heads) for node in ast.walk(head)):
            if isinstance(test, ast.Compare) and isinstance(test.left, ast.Name):
                found.setdefault(test.left.id, []).extend(test.comparators)
        frame.module.derived[key] = found
    return frame.module.derived[key]


def _arguments(subject: Subject) -> Iterator[_Use]:
    for site in subject.sites(ast.Call):
        call = site.node
        assert isinstance(call, ast.Call)
        given = [*enumerate(call.args), *((item.arg, item.value) for item in call.keywords)]
        for place, node in given:
            if (text := string(node)) and " " not in text:
                yield site, {text}, partial(_parameter, site, place)


def _field(site: Site, tracer: Tracer) -> _Slot | None:
    symbol = tracer.symbol(site.node, site.frame)
    return _Slot(symbol) if symbol and symbol.kind in ("attribute", "variable") else None


def _parameter(site: Site, place: int | str | None, tracer: Tracer) -> _Slot | None:
    callee = only_callee(tracer, site)
    if callee is None:
        return None
    names = dict(enumerate(parameter.name for parameter in callee.signature.positional))
    name = names.get(place) if isinstance(place, int) else place
    return _Slot(callee.symbol, name) if name else None


def _choices(tracer: Tracer, slot: _Slot) -> set[str]:
    if slot.parameter is None:
        annotation = getattr(slot.owner.node, "annotation", None)
    else:
        signature = tracer.index.signature(slot.owner)
        parameter = signature.get(slot.parameter) if signature else None
        annotation = parse_expression(parameter.annotation or "") if parameter else None
    return set(_literals(tracer, annotation, slot.owner.module, _MAX_ALIASES))


def _literals(
    tracer: Tracer, node: ast.AST | None, module: Module | None, depth: int
) -> Iterator[str]:
    if node is None or module is None:
        return
    if text := string(node):
        node = parse_expression(text) or node
    for part in ast.walk(node):
        if isinstance(part, ast.Subscript) and last_name(part) == "Literal":
            yield from _strings([part.slice])
        elif depth and (name := dotted(part)):
            alias = tracer.index.name_in(module, name)
            if alias and alias.kind == "variable":
                value = getattr(alias.node, "value", None)
                yield from _literals(tracer, value, alias.module, depth - 1)


def _strings(nodes: Iterable[ast.AST]) -> set[str]:
    """The strings that stand in some expressions by themselves, or as items."""
    plain = (
        node for node in nodes if not isinstance(node, (ast.Attribute, ast.Call, ast.Subscript))
    )
    return {text for node in plain for part in ast.walk(node) if (text := string(part))}
