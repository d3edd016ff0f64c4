"""Whether one call in vLLM goes to an override or a replacement of the plugin's."""

import ast
import re
from dataclasses import replace

from hpu_patches.analysis import Arguments, Signature, Symbol
from hpu_patches.analysis.frames import Site
from hpu_patches.analysis.memo import remembered
from hpu_patches.analysis.relations.handovers import is_registered
from hpu_patches.analysis.relations.stand_ins import StandIn, is_pluggable, upstream_bases
from hpu_patches.analysis.scanner import frame_of
from hpu_patches.analysis.syntax import last_name, receiver_of, string
from hpu_patches.analysis.tracing.assignments import assignments_of
from hpu_patches.analysis.tracing.base import Tracing
from hpu_patches.analysis.tracing.definitions import function_around, references
from hpu_patches.analysis.tracing.guards import Chance
from hpu_patches.analysis.tracing.results import called_on
from hpu_patches.analysis.tracing.values import (
    Instance,
    Method,
    Named,
    Value,
    foreign_path,
    holder_of,
    options,
)
from hpu_patches.analysis.vllm_ways import PLUGGABLE

# An untraced call is taken for this function's once it names this many of its parameters.
DISTINCTIVE = 3
# A call that names this share of a constructor's parameters is taken for it, even if it is refused.
_NEARLY_ALL = 0.8
#: The methods that are called through an object or a class, without being named.
UNNAMED = ("__init__", "__call__", "forward", "forward_native", "forward_oot")


def link_of(
    tracer: Tracing, stand_in: StandIn, site: Site, signature: Signature, arguments: Arguments
) -> Chance:
    """Whether a call that fits upstream's `signature` goes to the stand-in, if it runs at all."""
    call = site.node
    assert isinstance(call, ast.Call)
    if last_name(receiver_of(call)) == "super" and stand_in.is_override:
        return Chance.NEVER
    callee = tracer.value(call.func, site.frame)
    if callee is not None:
        return max(
            (_traced(tracer, stand_in, o, site) for o in options(callee)), default=Chance.NEVER
        )
    if _is_on_foreign_object(tracer, site) or not _looks_alike(
        tracer, stand_in, call, signature, arguments
    ):
        return Chance.NEVER
    return _by_names(tracer, stand_in, site, call)


def family_of(tracer: Tracing, stand_in: StandIn) -> list[Symbol]:
    """The classes of vLLM's under whose names a caller may know the stand-in's."""
    theirs = stand_in.theirs
    assert theirs is not None
    cls = stand_in.owner if stand_in.owner.kind == "class" else theirs
    bases = upstream_bases(tracer, cls) if cls.kind == "class" else []
    family = [base for base in bases if base.name not in PLUGGABLE]
    return list(dict.fromkeys([*family, theirs.owner or theirs]))


@remembered(False)
def is_built_by_plugin_alone(tracer: Tracing, cls: Symbol) -> bool:
    """Whether the plugin builds a class or derives from it, and never hands it to vLLM."""
    if is_registered(tracer, cls) or any(
        getattr(e, "impl", None) == cls.target for e in tracer.setting.entries
    ):
        return False
    if any(tracer.own_sites("spells", cls.name)):
        return False
    sites = references(tracer, cls)
    heirs = [heir for heir in tracer.index.children(cls) if not heir.is_upstream]
    is_kept = all(map(_keeps_class, sites))
    is_built = any(site.is_called for site in sites) or bool(heirs)
    return is_built and is_kept and all(is_built_by_plugin_alone(tracer, heir) for heir in heirs)


def _keeps_class(site: Site) -> bool:
    is_tested = last_name(site.parent) in ("isinstance", "issubclass", "super")
    return site.is_called or is_tested or isinstance(site.parent, (ast.Attribute, ast.ClassDef))


def _by_names(tracer: Tracing, stand_in: StandIn, site: Site, call: ast.Call) -> Chance:
    """An untraced call that fits is sure only if the variable, too, is named after the class."""
    is_unnamed = last_name(call) != stand_in.name
    holder = last_name(call.func if is_unnamed else receiver_of(call))
    family = family_of(tracer, stand_in)
    spoken = [word for word in holder.lower().split("_") if word not in ("cls", "class", "")]
    is_named_so = bool(spoken) and any(spoken[-1] in cls.name.lower() for cls in family)
    if is_unnamed:
        holders = {name for cls in family for name in tracer.vllm.words.holders(cls.name)}
        if site.frame.module.name not in holders:
            return Chance.MAYBE if stand_in.name == "__init__" else Chance.NEVER
    is_kept = stand_in.is_override and _stays_with_plugin(tracer, stand_in.owner, holder)
    return Chance.SURELY if is_named_so and not is_kept else Chance.MAYBE


def _traced(tracer: Tracing, stand_in: StandIn, callee: Value, site: Site) -> Chance:
    index, owner, theirs = tracer.index, stand_in.owner, stand_in.theirs
    assert theirs is not None
    if owner.kind != "class" or stand_in.is_in_field:
        return Chance.SURELY if getattr(callee, "symbol", None) == theirs else Chance.NEVER
    receiver, found, spelled = _receiver(tracer, stand_in.name, callee, site)
    if receiver is None:
        return Chance.NEVER
    is_ancestor = receiver.symbol in index.mro(owner)
    if not stand_in.is_override:
        is_heir = owner in index.mro(receiver.symbol) and found == theirs
        is_inner = stand_in.is_of_look_alike and spelled in ("self", "cls", "super")
        is_reached = is_heir or (is_ancestor and not receiver.exact)
        return Chance.SURELY if is_reached and not is_inner else Chance.NEVER
    if not is_ancestor:
        return Chance.NEVER
    return _to_subclass(tracer, owner, receiver, spelled, site)


def _receiver(
    tracer: Tracing, name: str, callee: Value, site: Site
) -> tuple[Named | Instance | None, Symbol | None, str]:
    """The receiver on which a call runs the method of this name, the method, and the spelling."""
    index, spelled = tracer.index, last_name(site.node)
    if isinstance(callee, Named) and name == "__init__" and callee.symbol.kind == "class":
        return callee, index.constructor(index.mro(callee.symbol)), spelled
    if isinstance(callee, Instance) and name in ("forward_oot", "forward_native"):
        return callee, index.member(callee.symbol, name), spelled
    if isinstance(callee, Instance):
        callee = called_on(tracer, callee)
    else:
        spelled = last_name(receiver_of(site.node))
    if isinstance(callee, Method) and callee.symbol.name == name:
        return callee.receiver, callee.symbol, spelled
    return None, None, spelled


def _to_subclass(
    tracer: Tracing, cls: Symbol, receiver: Named | Instance, spelled: str, site: Site
) -> Chance:
    """Whether a call on one of its bases gets to the plugin's class."""
    if spelled in ("self", "cls"):
        return Chance.SURELY
    if not receiver.exact:
        return Chance.MAYBE if _stays_with_plugin(tracer, cls, spelled) else Chance.SURELY
    # vLLM builds its own class here, so the plugin has to swap the class or the object.
    caller = function_around(tracer, site)
    if _is_held_as(tracer, cls, spelled, caller.owner if caller else None):
        return Chance.SURELY
    if receiver.symbol != upstream_bases(tracer, cls)[0] or is_built_by_plugin_alone(tracer, cls):
        return Chance.NEVER
    if is_pluggable(tracer, cls):
        return Chance.SURELY
    assigned = assignments_of(tracer, receiver.symbol.name)
    swaps = [holder_of(made.owner) for made in assigned if made.value == Named(cls)]
    # A class that vLLM is told of by its path is built through that path, and not by this call.
    is_told = isinstance(receiver, Named) and _is_named_by_path(tracer, cls)
    seen = (_is_seen_from(site, receiver.symbol, holder) for holder in swaps)
    return max(seen, default=Chance.NEVER if is_told else Chance.MAYBE)


def _is_named_by_path(tracer: Tracing, cls: Symbol) -> bool:
    path = cls.target.replace(":", ".")
    return any(string(site.node) == path for site in tracer.own_sites("spells", cls.name))


def _is_seen_from(site: Site, cls: Symbol, holder: Symbol | None) -> Chance:
    """A class that is swapped in a module which only imports it is swapped for that one alone."""
    module = holder.module if holder and holder.kind == "module" else None
    if module is None or module.is_package or module in (cls.module, site.frame.module):
        return Chance.SURELY
    return Chance.NEVER if last_name(site.node) == cls.name else Chance.MAYBE


def _stays_with_plugin(tracer: Tracing, cls: Symbol, holder: str) -> bool:
    """Whether the plugin builds every object of a class, and none is seen to get to vLLM."""
    if not is_built_by_plugin_alone(tracer, cls) or _is_held_as(tracer, cls, holder):
        return False
    built = (s for c in (cls, *tracer.index.subclasses(cls)) for s in references(tracer, c))
    stored = (site.statement for site in built if site.is_called)
    return all(
        isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Attribute)
        for statement in stored
    )


def _is_held_as(tracer: Tracing, cls: Symbol, attribute: str, on: Symbol | None = None) -> bool:
    """Whether the plugin stores an object of its class where vLLM, in the class `on`, looks."""
    for made in assignments_of(tracer, attribute) if attribute else ():
        holder = holder_of(made.owner)
        bases = upstream_bases(tracer, holder) if holder and holder.kind == "class" else []
        if on in bases if on else (bases or holder is None):
            held = (o.symbol for o in options(made.value) if isinstance(o, Instance))
            if any(cls in tracer.index.mro(each) for each in held):
                return True
    return False


def _is_on_foreign_object(tracer: Tracing, site: Site) -> bool:
    """Whether a call is `self.field.method()`, and the field is built by another package."""
    receiver = receiver_of(site.node)
    field = tracer.symbol(receiver, site.frame) if isinstance(receiver, ast.Attribute) else None
    if not (field and field.owner and field.kind == "attribute" and len(field.bindings) == 1):
        return False
    frame = frame_of(tracer.index.own_member(field.owner, field.bindings[0].detail))
    given = frame.locals.get(f"self.{field.name}", []) if frame else []
    maker = getattr(given[0].node, "func", None) if given else None
    is_class = last_name(maker)[:1].isupper()
    return bool(frame and maker and is_class and foreign_path(tracer.value(maker, frame)))


def _looks_alike(
    tracer: Tracing, stand_in: StandIn, call: ast.Call, signature: Signature, arguments: Arguments
) -> bool:
    """The callee could not be traced, so the call has to look like this function's alone."""
    name = stand_in.name
    if not signature.parameters:
        return last_name(call) == name and "_" in name
    only_extras = arguments.keywords and set(arguments.keywords).isdisjoint(signature.names)
    if not signature.names or (only_extras and signature.has("**")):
        return False
    named = {*arguments.keywords, *map(last_name, call.args)}.intersection(signature.names)
    is_distinctive = len(named) >= min(DISTINCTIVE, len(signature.names))
    if name == "__init__":
        return is_distinctive and _looks_like_construction(call, signature, arguments, named)
    if name in UNNAMED and last_name(call) != name:
        return len(named) > DISTINCTIVE
    if not isinstance(call.func, ast.Attribute) or stand_in.owner.kind != "class":
        return False
    return is_distinctive or ("_" in name and not _suits_namesake(tracer, call, named))


def _looks_like_construction(
    call: ast.Call, signature: Signature, arguments: Arguments, named: set[str]
) -> bool:
    is_whole = not signature.check(replace(arguments, more_keywords=False))
    is_nearly_whole = len(named) > _NEARLY_ALL * len(signature.names)
    return (is_whole or is_nearly_whole) and bool(re.search(r"cls|class|^[A-Z]", last_name(call)))


def _suits_namesake(tracer: Tracing, call: ast.Call, named: set[str]) -> bool:
    """Whether the arguments' names fit another method of that name better than `named` did."""
    words = {last_name(argument) for argument in call.args} | named
    methods = (m for m in tracer.index.definitions_named(last_name(call)) if m.owner)
    signatures = filter(None, map(tracer.index.signature, methods))
    return any(len(words.intersection(signature.names)) > len(named) for signature in signatures)
