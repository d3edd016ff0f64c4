"""What the plugin puts into a container after making it, and what a generator yields."""

import ast
from collections.abc import Iterator

from hpu_patches.analysis.frames import Frame, Local, Site
from hpu_patches.analysis.syntax import dotted, last_name, statements
from hpu_patches.analysis.tracing.base import Tracing
from hpu_patches.analysis.tracing.values import Items, Value, element_of, guessed, some_of

_MAKERS = {"OrderedDict", "deque", "dict", "list", "set"}
_ADDERS = {"add", "append", "appendleft"}


def is_empty(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        return last_name(node) in _MAKERS and not (node.args or node.keywords)
    if isinstance(node, ast.Dict):
        return not node.keys
    return isinstance(node, ast.List) and not node.elts


def filled(tracer: Tracing, local: Local, frame: Frame) -> Value:
    """The items are guesses, since only the function, or a field's class, is searched."""
    item = guessed(some_of(_added(tracer, local, frame)))
    is_mapping = isinstance(local.node, ast.Dict) or last_name(local.node).lower().endswith("dict")
    return item and Items(None if is_mapping else item, item)


def grown(tracer: Tracing, start: Items, local: Local, frame: Frame) -> Items:
    """A container that is made with some items may be given others."""
    added = _added(tracer, local, frame)
    if not added:
        return start
    is_sequence = start.each == start.indexed
    item = some_of([start.indexed, *added])
    return Items(item if is_sequence else start.each, item)


def _added(tracer: Tracing, local: Local, frame: Frame) -> list[Value]:
    name = next((name for name, found in frame.locals.items() if local in found), "")
    scope = frame.parent if "." in name and frame.parent and frame.parent.is_class else frame
    sites = scope.sites if scope.parent else ()
    uses = (site for site in sites if dotted(getattr(site.node, "value", None)) == name)
    return [value for site in uses for value in _put_in(tracer, site)]


def yielded(tracer: Tracing, frame: Frame) -> Value:
    body = frame.function.body if frame.function else []
    results = (getattr(statement, "value", None) for statement in statements(body))
    item = some_of(
        element_of(value) if isinstance(result, ast.YieldFrom) else value
        for result in results
        if isinstance(result, (ast.Yield, ast.YieldFrom)) and result.value
        for value in [tracer.value(result.value, frame)]
    )
    return item and Items(item, None)


def _put_in(tracer: Tracing, site: Site) -> Iterator[Value]:
    parent, method = site.parent, getattr(site.node, "attr", None)
    if isinstance(site.node, ast.Subscript) and isinstance(parent, ast.Assign):
        yield tracer.value(parent.value, site.frame)
    elif site.is_called and isinstance(parent, ast.Call) and parent.args:
        if method in _ADDERS:
            yield tracer.value(parent.args[0], site.frame)
        elif method == "extend":
            yield element_of(tracer.value(parent.args[0], site.frame))
