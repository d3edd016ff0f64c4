"""Relate a frame to its symbol, and a symbol to the places where the plugin refers to it."""

import ast
from collections import defaultdict

from hpu_patches.analysis import Symbol, facts
from hpu_patches.analysis.frames import Frame, Site
from hpu_patches.analysis.memo import remembered
from hpu_patches.analysis.outline import ANY_NAME, definition
from hpu_patches.analysis.scanner import frame_of, opened_by
from hpu_patches.analysis.symbols import unknown
from hpu_patches.analysis.syntax import FUNCTIONS
from hpu_patches.analysis.tracing.base import Tracing
from hpu_patches.analysis.tracing.values import Instance, Named, Super, Value, options


@remembered()
def defined_by(tracer: Tracing, frame: Frame) -> Symbol | None:
    """The function or class that a frame is the body of, even one inside a function."""
    index, node = tracer.index, frame.node
    target = f"{frame.module.name}:{frame.qualname}"
    if node is None:
        return index.resolve(target)
    if not isinstance(node, (*FUNCTIONS, ast.ClassDef)) or frame.parent is None:
        return None
    if "<" not in target:
        found = index.resolve(target)
        if found and found.binding and found.binding.line == node.lineno:
            return found
    if "<locals>" not in target or len(frame.parent.locals.get(node.name, ())) != 1:
        target += f"@{node.lineno}"  # The name is bound again, by a setter for example.
    binding = definition(node)
    if isinstance(node, ast.ClassDef):
        bases = [tracer.value(base, frame.parent) for base in node.bases]
        index.local_bases[target] = [
            base.symbol if isinstance(base, Named) and base.exact else unknown(ANY_NAME)
            for base in bases
        ]
    owner = class_around(tracer, frame)
    if owner and (member := index.own_member(owner, node.name)) and member.binding == binding:
        return member
    kind = "class" if isinstance(node, ast.ClassDef) else "function"
    return Symbol(kind, target, frame.module, binding, (binding,), owner)  # type: ignore[arg-type]


def class_around(tracer: Tracing, frame: Frame) -> Symbol | None:
    """The class whose body directly holds this function."""
    found = defined_by(tracer, frame.parent) if frame.parent and frame.parent.is_class else None
    return found if found and found.kind == "class" else None


def function_around(tracer: Tracing, site: Site) -> Symbol | None:
    """The outermost function or method that holds a site."""
    return defined_by(tracer, site.frame.functions[-1]) if site.frame.functions else None


def super_in(tracer: Tracing, frame: Frame, given: Value) -> Value:
    """The value of `super()`, or of `super(given, ...)`."""
    cls = next(filter(None, (class_around(tracer, method) for method in frame.functions)), None)
    if isinstance(given, Named) and given.symbol.kind == "class":
        after = given.symbol
        cls = cls if cls and after in tracer.index.mro(cls) else after
    elif cls and not getattr(given, "symbol", None):
        after = cls
    else:
        return None
    lineage = tracer.index.mro(cls)
    return Super(tuple(lineage[lineage.index(after) + 1 :]), Instance(cls))


@remembered(())
def references(tracer: Tracing, symbol: Symbol) -> tuple[Site, ...]:
    """The names and attributes in the plugin that stand for a function or a class.

    Imports and annotations are left out, since they do nothing with it.
    """
    frame = frame_of(symbol) if "<locals>" in symbol.target and not symbol.owner else None
    if frame and frame.parent:
        named = facts.sites_of(frame.module, "reads", symbol.name.partition("@")[0])
        return tuple(site for site in named if frame.parent in site.frame.chain)
    return tuple(_referents(tracer, symbol.name.partition("@")[0]).get(symbol, ()))


def is_annotation(site: Site) -> bool:
    function = site.statement
    if not isinstance(function, FUNCTIONS) or site.frame.node is function:
        return False
    spec = function.args
    used = filter(None, (*function.decorator_list, *spec.defaults, *spec.kw_defaults))
    return site.node is not function and not any(site.node in ast.walk(part) for part in used)


@remembered({})
def _referents(tracer: Tracing, word: str) -> dict[Symbol, list[Site]]:
    sites = list(tracer.own_sites("reads", word))
    imports = [site.node for site in sites if isinstance(site.node, ast.ImportFrom)]
    aliases = {a.asname for node in imports for a in node.names if a.name == word} - {word}
    sites += [s for name in sorted(filter(None, aliases)) for s in tracer.own_sites("reads", name)]
    found: dict[Symbol | None, list[Site]] = defaultdict(list)
    for site in sites:
        if isinstance(site.node, (ast.Name, ast.Attribute)) and not is_annotation(site):
            values = options(tracer.value(site.node, site.frame))
            for symbol in dict.fromkeys(getattr(value, "symbol", None) for value in values):
                found[symbol] += [site]
    return {symbol: sites for symbol, sites in found.items() if symbol}


@remembered(())
def classes_defining(tracer: Tracing, name: str) -> tuple[Symbol, ...]:
    """The plugin's classes whose body binds a name."""
    found = []
    for site in tracer.own_sites("defines", name):
        if isinstance(site.node, ast.ClassDef) and tracer.can_run(site.guards):
            body = opened_by(site.frame.module, site.node)
            found += [defined_by(tracer, body)] if name in body.locals else []
    return tuple(filter(None, found))
