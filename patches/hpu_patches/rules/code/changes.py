"""Upstream code that still fits the plugin, but no longer does what it did."""

import ast
import difflib
import re
from collections.abc import Iterator
from functools import cache
from keyword import iskeyword

from hpu_patches.analysis import Symbol
from hpu_patches.analysis.outline import import_bindings
from hpu_patches.analysis.syntax import (
    FUNCTIONS,
    blocks,
    dotted,
    effective_body,
    keyword,
    last_name,
)
from hpu_patches.analysis.tracing.frames import Site
from hpu_patches.rules.code.analysis import Analysis, is_upstream, listed
from hpu_patches.rules.code.calls import callee_of
from hpu_patches.rules.code.stand_ins import StandIn
from hpu_patches.rules.findings import Finding, Note

#: An error about the same symbol says all that these would.
KINDS = {"body-changed", "default-changed", "value-changed"}
_MAX_NAMES = 8
_QUALIFIER = re.compile(r"('[^']*')|\b[A-Za-z_]\w*\.(?=[A-Za-z_])")


def changed_bodies(analysis: Analysis) -> Iterator[Finding]:
    for stand_in in analysis.stand_ins if analysis.before else ():
        earlier, new = analysis.earlier_stand_ins.get(stand_in.key), stand_in.theirs
        old = earlier.theirs if earlier else None
        if not (old and new and is_upstream(old) and is_upstream(new)) or old.source == new.source:
            continue
        was, now = _behaviour(old), _behaviour(new)
        if was == now or _only_surrounds(stand_in):
            continue
        was_names, now_names = (
            dict.fromkeys(re.findall(r"[A-Za-z_]\w{2,}", text)) for text in (was, now)
        )
        added = [name for name in now_names if name not in was_names and not iskeyword(name)]
        removed = [name for name in was_names if name not in now_names and not iskeyword(name)]
        bases = ("super()", new.owner.name if new.owner else "super()")
        extends = any(f"{base}.{stand_in.name}(" in stand_in.ours.source for base in bases)
        relation = "extends" if extends else "replaces"
        message = (
            f"{analysis.release} changed {new.qualname}, which {stand_in.ours.qualname} {relation}."
        )
        message += f" New in it: {_some(added)}." if added else ""
        message += f" Gone from it: {_some(removed)}." if removed else ""
        finding = Finding(
            "warning",
            "body-changed",
            message,
            symbol=new.target,
            notes=(Note.at("upstream", new),),
            diff=_diff(old, new),
            advice="Review the change, and carry over what the plugin needs.",
        )
        yield analysis.at(stand_in.site, finding)


def changed_values(analysis: Analysis) -> Iterator[Finding]:
    """Attributes and constants that the plugin reads, and that are now computed differently."""
    before = analysis.before
    definitions = cache(lambda variable, _release: _definitions(variable))
    for site, old, new in _variables_read(analysis) if before else ():
        was, now = definitions(old, before), definitions(new, analysis.now)
        if was and now and was != now and analysis.runs_on_both(site):
            shown = [" or ".join(sorted(values)) for values in (now, was)]
            change = (
                f"is `{shown[0]}`, where it was `{shown[1]}`"
                if max(map(len, shown)) < 130
                else "is computed differently"
            )
            message = f"In {analysis.release}, {new.qualname} {change}. The plugin reads it."
            notes = Note.at("before", old), Note.at("now", new)
            yield analysis.at(
                site, Finding("warning", "value-changed", message, symbol=new.target, notes=notes)
            )


def changed_defaults(analysis: Analysis) -> Iterator[Finding]:
    before = analysis.before
    for site in analysis.sites(ast.Call) if before else ():
        assert before is not None and isinstance(site.node, ast.Call)
        new = callee_of(analysis.now, site.node, site.frame)
        old = callee_of(before, site.node, site.frame) if new else None
        if not (old and new) or old.signature == new.signature or new.arguments.more_keywords:
            continue
        given = {
            *new.arguments.keywords,
            *(p.name for p in new.signature.positional[: new.arguments.positional]),
        }
        changes = [
            f"`{now.name}` is {now.default}, where it was {was.default}"
            for now in new.signature.parameters
            if now.name not in given and (was := old.signature.get(now.name))
            if _is_literal(was.default) and _is_literal(now.default) and was.default != now.default
        ]
        if changes and analysis.runs_on_both(site):
            message = (
                f"{analysis.release} changed a default of {new.symbol.qualname} that the plugin "
                f"relies on: {'; '.join(changes)}."
            )
            notes = (Note.at("upstream", new.symbol),)
            yield analysis.at(
                site,
                Finding(
                    "warning", "default-changed", message, symbol=new.symbol.target, notes=notes
                ),
            )


def bypassed_patches(analysis: Analysis) -> Iterator[Finding]:
    """An assignment to a module's name that no longer reaches the code that uses the name."""
    patched = {(s.owner.target, s.name) for s in analysis.stand_ins}
    for stand_in in analysis.stand_ins if analysis.before else ():
        earlier, new = analysis.earlier_stand_ins.get(stand_in.key), stand_in.theirs
        if not (
            earlier and earlier.theirs and new and new.module and stand_in.owner.kind == "module"
        ):
            continue
        was_home = earlier.theirs.module is earlier.owner.module
        if (
            was_home
            and new.module is not stand_in.owner.module
            and (new.module.name, new.name) not in patched
        ):
            message = (
                f"In {analysis.release}, {stand_in.owner.target} only imports `{stand_in.name}` "
                f"from {new.module.name}. Code that takes it from there does not see the "
                "plugin's assignment."
            )
            symbol = stand_in.owner.child_target(stand_in.name)
            notes = (Note.at("now", new),)
            yield analysis.at(
                stand_in.site,
                Finding(
                    "warning",
                    "patch-bypassed",
                    message,
                    symbol=symbol,
                    successor=new.target,
                    notes=notes,
                ),
            )


def _variables_read(analysis: Analysis) -> Iterator[tuple[Site, Symbol, Symbol]]:
    before, now = analysis.before, analysis.now
    assert before is not None
    for site in analysis.sites(ast.Attribute, ast.ImportFrom):
        node = site.node
        if isinstance(node, ast.ImportFrom):
            sources = [source for _, source in import_bindings(node) if source.startswith("vllm")]
            pairs = [(before.imported(s, site.frame), now.imported(s, site.frame)) for s in sources]
        elif isinstance(getattr(node, "ctx", None), ast.Load):
            new = now.symbol(node, site.frame)
            is_variable = new and new.kind in ("variable", "attribute") and is_upstream(new)
            pairs = [(before.symbol(node, site.frame), new)] if is_variable else []
        else:
            continue
        for old, new in pairs:
            if (
                old
                and new
                and is_upstream(old)
                and {old.kind, new.kind} <= {"variable", "attribute"}
            ):
                yield site, old, new


def _definitions(variable: Symbol) -> set[str]:
    """The arithmetic and literals that a variable starts out as. Empty if it is anything else.

    Objects and containers are left out: the other rules follow what the plugin does with them.
    """
    found = set()
    for binding in variable.bindings:
        if variable.module is None or binding.detail not in ("", "__init__"):
            continue
        statement = variable.module.statement(binding)
        value = getattr(statement, "value", None)
        if last_name(value) in ("field", "Field"):
            value = keyword(value, "default")
        if value is not None and not isinstance(
            getattr(statement, "targets", [None])[0], ast.Tuple
        ):
            found.add(value)
    if any(
        isinstance(value, (ast.Dict, ast.List, ast.Set, ast.Subscript, ast.Lambda))
        for value in found
    ):
        return set()
    if any(
        isinstance(value, ast.Call)
        and last_name(value) not in ("max", "min", "cdiv", "round_up", "len", "int")
        for value in found
    ):
        return set()
    # `self.config.size` and `config.size` are one value, reached in two ways.
    return {_QUALIFIER.sub(lambda match: match[1] or "", ast.unparse(value)) for value in found}


def _behaviour(symbol: Symbol) -> str:
    """A definition without what cannot change its effect: prose, annotations and logging."""
    if not isinstance(symbol.node, (*FUNCTIONS, ast.ClassDef)):
        return ""
    return "\n".join(_statements(symbol.node.body))


def _statements(body: list[ast.stmt]) -> Iterator[str]:
    for statement in body:
        value = getattr(statement, "value", None)
        is_logging = (dotted(getattr(value, "func", None)) or "").startswith("logger.")
        if isinstance(statement, (ast.Pass, ast.Import, ast.ImportFrom)):
            continue
        if isinstance(statement, ast.Expr) and (isinstance(value, ast.Constant) or is_logging):
            continue
        if isinstance(statement, ast.AnnAssign):
            yield f"{ast.unparse(statement.target)} = {ast.unparse(value) if value else ''}"
        elif isinstance(statement, ast.Assert):
            yield f"assert {ast.unparse(statement.test)}"
        elif isinstance(statement, ast.Raise):
            yield f"raise {last_name(statement.exc)}"
        elif inner := list(blocks(statement)):
            heads = [
                getattr(statement, field, None) for field in ("test", "target", "iter", "subject")
            ]
            heads += getattr(statement, "items", [])
            yield " ".join(
                [getattr(statement, "name", ""), *(ast.unparse(head) for head in heads if head)]
            )
            for block in inner:
                yield from ("(", *_statements(block), ")")
        else:
            yield ast.unparse(statement)


def _only_surrounds(stand_in: StandIn) -> bool:
    """Whether the stand-in passes everything on unseen, or does nothing that could go stale."""
    function = stand_in.ours.function
    if function is None:
        return False
    spec, body = function.args, effective_body(function)
    passes_on = (
        spec.vararg
        and spec.kwarg
        and f"*{spec.vararg.arg}," in stand_in.ours.source.partition("):")[2]
    )
    return bool(passes_on) or (len(body) == 1 and isinstance(body[0], ast.Raise))


def _diff(old: Symbol, new: Symbol) -> str:
    lines = difflib.unified_diff(old.source.splitlines(), new.source.splitlines(), lineterm="", n=2)
    return "\n".join("@@" if line.startswith("@@") else line for line in list(lines)[3:])


def _some(names: list[str]) -> str:
    names = sorted(names, key=lambda name: "_" not in name)
    rest = len(names) - _MAX_NAMES
    return (
        listed(names)
        if rest <= 0
        else f"{', '.join(f'`{n}`' for n in names[:_MAX_NAMES])} and {rest} more"
    )


def _is_literal(text: str | None) -> bool:
    return text is not None and bool(re.fullmatch(r"None|True|False|-?[\d.e_]+|'.*'", text))
