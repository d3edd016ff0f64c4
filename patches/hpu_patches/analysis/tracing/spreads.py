"""The keywords that `**options` passes, where the plugin builds the dict step by step."""

import ast
from collections.abc import Iterator

from hpu_patches.analysis.frames import Frame, Site, start_of
from hpu_patches.analysis.syntax import dotted, string
from hpu_patches.analysis.tracing import guards
from hpu_patches.analysis.tracing.base import Tracing
from hpu_patches.analysis.tracing.guards import Chance


def written_keys(table: ast.AST | None) -> list[str | None] | None:
    """The keys of `{...}` or `dict(...)`, with None for one that is not spelled out."""
    if isinstance(table, ast.Dict):
        return [string(key) for key in table.keys]
    if isinstance(table, ast.Call) and dotted(table.func) == "dict" and not table.args:
        return [item.arg for item in table.keywords]
    return None


def gathered_keys(tracer: Tracing, spread: ast.expr, frame: Frame) -> list[str]:
    """Some of the keys that a name holds when it is spread, unless any may be removed."""
    if not isinstance(spread, ast.Name) or frame.module.is_upstream:
        return []
    home, _ = tracer.bound_to(spread, frame)
    bound = home.locals.get(spread.id, [])
    if len(bound) != 1 or bound[0].path:
        return []
    given = bound[0].node.value if isinstance(bound[0].node, ast.AnnAssign) else bound[0].node
    keys = written_keys(given) or []
    if home.node is None:  # Any module may change a global, so it has to be left alone.
        uses = list(tracer.own_sites("reads", spread.id))
        return list(filter(None, keys)) if all(map(_is_spread, uses)) else []
    additions = [site for site in home.sites if _is_addition(site, spread.id)]
    nodes = list(ast.walk(home.node))
    reads = sum(isinstance(n, ast.Name) and n.id == spread.id and _is_read(n) for n in nodes)
    spreads = sum(_spreads(node, spread.id) for node in nodes)
    if reads != len(additions) + spreads:
        return []
    for site in additions:
        # With several calls, a key may be meant for another branch's.
        is_on_the_way = spreads == 1 or len(site.guards) <= len(bound[0].guards)
        is_before = site.frame is frame and start_of(site.node) < start_of(spread)
        if is_on_the_way and is_before and _is_certain(tracer, site):
            keys += _added_keys(site)
    return list(dict.fromkeys(filter(None, keys)))


def _is_certain(tracer: Tracing, site: Site) -> bool:
    """A test that spells a key, such as `"size" in accepted`, may be asking whether it is taken."""
    tests = (guard.node for guard in site.guards if guard.kind == "if")
    spelled = {string(node) for test in tests for node in ast.walk(test)}
    is_asked = not spelled.isdisjoint(filter(None, _added_keys(site)))
    return not is_asked and guards.exposure(tracer, site.guards) == Chance.SURELY


def _is_read(name: ast.Name) -> bool:
    return not isinstance(name.ctx, ast.Store)


def _spreads(node: ast.AST, name: str) -> bool:
    return isinstance(node, ast.keyword) and node.arg is None and dotted(node.value) == name


def _is_spread(site: Site) -> bool:
    keywords = getattr(site.parent, "keywords", ())
    return any(item.arg is None and item.value is site.node for item in keywords)


def _is_addition(site: Site, name: str) -> bool:
    if dotted(getattr(site.node, "value", None)) != name:
        return False
    if isinstance(site.node, ast.Subscript):
        return site.is_store
    return site.is_called and getattr(site.node, "attr", None) in ("setdefault", "update")


def _added_keys(site: Site) -> Iterator[str | None]:
    call = site.parent
    if isinstance(site.node, ast.Subscript):
        yield string(site.node.slice)
    elif isinstance(call, ast.Call):
        yield from (item.arg for item in call.keywords)
        for first in call.args[:1]:
            yield from written_keys(first) or [string(first)]
