"""What may attach the plugin to vLLM, and could not be followed. No rule has looked at these."""

import ast
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from hpu_patches.analysis import Module, facts
from hpu_patches.analysis.frames import Site
from hpu_patches.analysis.outline import ANY_NAME
from hpu_patches.analysis.relations.handovers import registrations
from hpu_patches.analysis.scanner import module_frame, opened_by
from hpu_patches.analysis.syntax import arguments_of, last_name, string
from hpu_patches.analysis.tracing import setters
from hpu_patches.analysis.tracing.assignments import Assignment, candidates_beside, made_at
from hpu_patches.analysis.tracing.base import Tracing
from hpu_patches.analysis.tracing.definitions import defined_by, function_around, references
from hpu_patches.analysis.tracing.patch_classes import copies_members
from hpu_patches.analysis.tracing.values import Method, Named, Partial, options

_MAX_QUOTED = 60


class Unresolved(NamedTuple):
    file: Path
    line: int
    why: str


def unresolved_in(tracer: Tracing, module: Module) -> list[Unresolved]:
    try:
        sites = [s for s in module_frame(module).sites if _may_attach(s) and tracer.is_live(s)]
        found = [(site, why) for site in sites for why in _reasons(tracer, site)]
    except RecursionError:  # The rule `not-checked` reports it.
        return []
    running = ((site, why) for site, why in found if tracer.can_run(site.guards))
    return list(dict.fromkeys(Unresolved(module.path, site.line, why) for site, why in running))


def _may_attach(site: Site) -> bool:
    node = site.node
    if isinstance(node, (ast.Attribute, ast.Subscript)):
        return site.is_store and getattr(node.value, "id", None) != "self"
    return isinstance(node, (ast.Call, ast.ClassDef)) or facts.may_be_placed(site)


def _reasons(tracer: Tracing, site: Site) -> Iterator[str]:
    assigned = made_at(tracer, site)
    if reasons := list(filter(None, (_about_assignment(tracer, made) for made in assigned))):
        yield from [] if _is_inside_helper(tracer, site) else reasons
    if isinstance(site.node, ast.ClassDef):
        yield from _about_bases(tracer, site, site.node)
    elif isinstance(site.node, ast.Call):
        for registration in registrations(tracer, site):
            if registration.cls is None:
                yield f"The class that is given to `{last_name(site.node)}` could not be traced."
        if not assigned:
            yield from _about_patching_call(tracer, site, site.node)


def _about_assignment(tracer: Tracing, made: Assignment) -> str | None:
    if made.is_of_module:
        return _about_module(made)
    owners = [getattr(owner, "symbol", None) for owner in options(made.owner)]
    if made.name == ANY_NAME and isinstance(made.owner, Named) and made.owner.symbol.is_upstream:
        return f"The name that is set on {made.owner.symbol.qualname} is computed."
    if _is_own_code(made) and not any(owners) and not made.is_on_self:
        by = f" by `{made.helper}`" if made.helper else ""
        what = "A name" if made.name == ANY_NAME else f"`{made.name}`"
        return f"{what} is set{by} on an object that could not be traced."
    return None


def _about_module(made: Assignment) -> str | None:
    if made.name == ANY_NAME:
        return "The name under which a module is put into `sys.modules` is computed."
    is_read = isinstance(made.value, Named) and made.value.symbol.module is not None
    if made.name.startswith("vllm.") and not is_read:
        return f"What stands in for the module {made.name} could not be traced."
    return None


def _is_own_code(made: Assignment) -> bool:
    """Whether the value is a function or a class of the plugin's, as that of a patch is."""
    value = made.value.function if isinstance(made.value, Partial) else made.value
    symbol = value.symbol if isinstance(value, (Named, Method)) else None
    return bool(symbol and symbol.binding and not symbol.is_upstream)


def _is_inside_helper(tracer: Tracing, site: Site) -> bool:
    """Whether this is the setter of a helper or of a patch class, whose users are listed."""
    if not site.frame.functions or not setters.sets_computed_name(site):
        return False
    function = defined_by(tracer, site.frame.functions[-1])
    if function is None:
        return False
    if function.owner and copies_members(tracer, function.owner):
        return True
    used = function.owner if function.owner and function.name == "__call__" else function
    return any(_is_followed(tracer, user, set()) for user in references(tracer, used))


def _is_followed(tracer: Tracing, user: Site, seen: set[Site]) -> bool:
    """Whether a mention of a helper is part of a site whose assignments are known."""
    if any(made_at(tracer, other) for other in candidates_beside(user)):
        return True
    outer = function_around(tracer, user) if user not in seen else None
    seen.add(user)
    return any(_is_followed(tracer, s, seen) for s in (references(tracer, outer) if outer else ()))


def _about_patching_call(tracer: Tracing, site: Site, call: ast.Call) -> Iterator[str]:
    """A call that is given a path in vLLM and a function of the plugin's, as wrapt's are."""
    given = arguments_of(call)
    if not any((string(part) or "").startswith("vllm.") for part in given):
        return
    values = (tracer.value(part, site.frame) for part in given)
    symbols = (value.symbol for value in values if isinstance(value, (Named, Method)))
    if any(symbol.binding and not symbol.is_upstream for symbol in symbols):
        yield f"What `{last_name(call)}` does with its target could not be followed."


def _about_bases(tracer: Tracing, site: Site, node: ast.ClassDef) -> Iterator[str]:
    cls = defined_by(tracer, opened_by(site.frame.module, node)) if node.bases else None
    bases = tracer.index.bases(cls) if cls else []
    for written, base in zip(node.bases, bases, strict=False):
        is_plugin = base.kind == "unknown" and base.package.startswith("vllm")
        is_record = last_name(written) in ("namedtuple", "NamedTuple")
        if (base.target.startswith(ANY_NAME) and not is_record) or is_plugin:
            text = ast.unparse(written)[:_MAX_QUOTED]
            yield f"The base `{text}` of {node.name} could not be resolved."
