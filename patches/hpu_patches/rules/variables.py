"""The variables, fields and properties of vLLM's that a module reads, and that have changed."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from hpu_patches.analysis import Symbol
from hpu_patches.analysis.frames import Site
from hpu_patches.analysis.graph import imported_names
from hpu_patches.analysis.memo import remembered
from hpu_patches.analysis.syntax import dotted
from hpu_patches.rules.subject import Subject


class Variable(NamedTuple):
    site: Site
    old: Symbol
    new: Symbol


@remembered()
def changed_variables(subject: Subject) -> list[Variable]:
    """A read whose result the plugin tests with `isinstance` is left out: it expects either."""
    return [
        Variable(site, old, new)
        for site, old, new in _reads(subject)
        if old and old.is_upstream and _holds_a_value(old) and not old.has_same_text(new)
        if not _is_tested(site) and subject.ran_before(site)
    ]


def _reads(subject: Subject) -> Iterator[tuple[Site, Symbol | None, Symbol]]:
    now, before = subject.now, subject.before
    if before is None:
        return
    for site in subject.sites(ast.Attribute):
        new = None if site.is_store else subject.symbols.get(site)
        if new and new.is_upstream and _holds_a_value(new):
            yield site, before.symbol(site.node, site.frame), new
    for site in subject.sites(ast.ImportFrom):
        for name in imported_names(site):
            new = now.index.resolve(name) if name.startswith("vllm") else None
            if new and new.is_upstream and _holds_a_value(new):
                yield site, before.index.resolve(name), new


def _holds_a_value(symbol: Symbol) -> bool:
    return symbol.kind in ("variable", "attribute") or symbol.is_property


def _is_tested(site: Site) -> bool:
    names = [site.node, *(site.parent.targets if isinstance(site.parent, ast.Assign) else ())]
    return any(dotted(name) in site.frame.narrowings for name in names)
