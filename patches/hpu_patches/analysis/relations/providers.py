"""Who might give an object an attribute that its class does not define."""

import ast
from collections.abc import Iterator

from hpu_patches.analysis import Symbol, uses
from hpu_patches.analysis.facts import SETTERS
from hpu_patches.analysis.foreign import TORCH_MODULE, foreign_members
from hpu_patches.analysis.frames import Frame, Site
from hpu_patches.analysis.memo import remembered
from hpu_patches.analysis.outline import ANY_NAME
from hpu_patches.analysis.relations.stand_ins import (
    replacements_of,
    upstream_bases,
)
from hpu_patches.analysis.syntax import last_name, receiver_of
from hpu_patches.analysis.tracing import assignments, literals
from hpu_patches.analysis.tracing.base import Tracing
from hpu_patches.analysis.tracing.definitions import classes_defining, references
from hpu_patches.analysis.tracing.guards import Chance
from hpu_patches.analysis.tracing.values import (
    Instance,
    Value,
    holder_of,
    is_guess,
    options,
)
from hpu_patches.analysis.vllm_ways import PLUGGABLE

_CONTAINERS = ("builtins:dict", "builtins:list", "builtins:set", "collections:deque")


def lacking(tracer: Tracing, value: Value, name: str) -> list[Symbol]:
    """The things of vLLM's that a value may be, if nothing that it may be defines the name."""
    if hasattr(object, name) or any(_may_have(tracer, option, name) for option in options(value)):
        return []
    owners = filter(None, map(holder_of, options(value)))
    return [owner for owner in owners if upstream_bases(tracer, owner)]


def _may_have(tracer: Tracing, value: Value, name: str) -> bool:
    owner = holder_of(value)
    if owner is None:
        return True
    if found := tracer.lookup(value, name):
        is_computed = found.kind == "unknown" and owner.kind == "class"
        if not is_computed or name.startswith("__") or tracer.index.is_created(found):
            return True
        if not upstream_bases(tracer, owner):
            return True
    foreign = (base.target for base in tracer.index.mro(owner) if base.kind == "unknown")
    return any(
        base.startswith(ANY_NAME) or name in (foreign_members(base) or ()) for base in foreign
    )


def own_objects_in(tracer: Tracing, node: ast.AST | None, frame: Frame) -> list[Symbol]:
    """The plugin's classes whose objects it puts into the field of vLLM's that `node` reads."""
    read, frame = literals.literal(tracer, node, frame) if node else (None, frame)
    field = tracer.symbol(read, frame) if isinstance(read, ast.Attribute) else None
    if not (field and field.owner and field.is_upstream):
        return []
    return [
        held.symbol
        for made in assignments.assignments_of(tracer, field.name)
        if (holder := holder_of(made.owner)) and field.owner in tracer.index.mro(holder)
        for held in options(made.value)
        if isinstance(held, Instance) and not upstream_bases(tracer, held.symbol)
    ]


@remembered(Chance.MAYBE)
def set_by_plugin(tracer: Tracing, owner: Symbol, name: str) -> Chance:
    """Whether the plugin supplies a name that a module or a class lacks.

    MAYBE means that it sets such an attribute on some object that could not be traced.
    """
    chance = Chance.NEVER
    for made in assignments.each_assignment(tracer, name):
        if assignments.is_read_first(tracer, made):
            continue
        holders = [holder_of(option) for option in options(made.owner)]
        if any(holder and _is_related(tracer, holder, owner) for holder in holders):
            return Chance.SURELY
        if owner.kind == "class" and (not all(holders) or is_guess(made.owner)):
            chance = Chance.MAYBE
    if owner.kind != "class":
        return chance
    is_defined = any(_is_related(tracer, cls, owner) for cls in classes_defining(tracer, name))
    return Chance.SURELY if is_defined else chance


def set_on_instances_alone(tracer: Tracing, name: str) -> bool:
    """Whether all that the plugin sets under this name is on objects, where no class sees it."""
    owners = (made.owner for made in assignments.each_assignment(tracer, name))
    is_on_instances = all(isinstance(each, Instance) for owner in owners for each in options(owner))
    return is_on_instances and not classes_defining(tracer, name)


@remembered(False)
def set_from_outside(tracer: Tracing, name: str, by_assignment: bool = True) -> bool:
    """Whether vLLM puts such an attribute on another object, as quantization does with weights."""
    modules = tracer.vllm.holding(name)
    if by_assignment and any(uses.sites(modules, "sets", name, on_self=False)):
        return True
    return any(map(_sets_on_other, uses.sites(modules, "spells", name)))


@remembered(False)
def subclass_defines(tracer: Tracing, cls: Symbol, name: str) -> bool:
    """Whether an object that is promised to be a `cls` may be of a class that has the name."""
    index = tracer.index
    if cls.kind != "class":
        return False
    # Any class may be the one that meets a protocol, or that a class with no members marks.
    is_open = any(base.name == "Protocol" for base in index.bases(cls))
    if is_open or not any(base.scope for base in index.mro(cls)):
        return True
    if not cls.is_upstream:
        return False
    owners: list[Symbol] = []
    for member in index.definitions_named(name, near=cls.name):
        if member.owner and cls in index.mro(member.owner):
            return True
        owners += filter(None, [member.owner])
    # A subclass may also take it from another base: a mixin, or one of Python's containers.
    is_standard = any(name in (foreign_members(base) or ()) for base in _CONTAINERS)
    heirs = index.subclasses(cls) if owners or is_standard else []
    return any(index.member(heir, name) for heir in heirs)


def sibling_defines(tracer: Tracing, cls: Symbol, name: str) -> bool:
    """Whether another child of a class's base has the name. Annotations often mix those up."""
    parents = [
        base for base in tracer.index.bases(cls) if base.is_upstream and base.name not in PLUGGABLE
    ]
    members = tracer.index.definitions_named(name) if parents and cls.is_upstream else ()
    return any(p in tracer.index.mro(m.owner) for m in members if m.owner for p in parents)


def namesake_defines(tracer: Tracing, cls: Symbol, name: str) -> bool:
    """Whether the name is `Request`'s where `EngineCoreRequest` is promised, or the like."""
    owners = (member.owner for member in tracer.index.definitions_named(name))
    lineage = upstream_bases(tracer, cls)
    return any(base.name.endswith(owner.name) for owner in owners if owner for base in lineage)


def may_be_weight(tracer: Tracing, cls: Symbol, name: str) -> bool:
    """Whether the plugin keys a table by the name, and registers weights under computed names."""
    if not any(base.target in TORCH_MODULE for base in tracer.index.mro(cls)):
        return False
    is_key = any(
        isinstance(s.parent, (ast.Dict, ast.Subscript)) for s in tracer.own_sites("spells", name)
    )
    return is_key and any(last_name(s.node) in SETTERS for s in tracer.own_sites("sets", ANY_NAME))


def borrowers(tracer: Tracing, cls: Symbol) -> Iterator[Symbol]:
    """The classes onto which the plugin assigns methods of `cls`, so that `self` is one of them."""
    for site in references(tracer, cls) if not cls.is_upstream else ():
        if isinstance(site.parent, ast.Attribute):
            beside = assignments.candidates_beside(site)
            for made in (each for other in beside for each in assignments.made_at(tracer, other)):
                holder = holder_of(made.owner)
                if holder and getattr(getattr(made.value, "symbol", None), "owner", None) == cls:
                    yield holder


def _is_related(tracer: Tracing, holder: Symbol, owner: Symbol) -> bool:
    """Whether what is set on one of these can be found on the other."""
    if holder.kind != "class" or owner.kind != "class":
        return holder == owner
    lineage, theirs = tracer.index.mro(owner), tracer.index.mro(holder)
    if holder in lineage or owner in theirs:
        return True
    if holder.is_upstream:
        return False
    # The plugin's class may be assigned over one of the bases, or be mixed into a subclass.
    bases = upstream_bases(tracer, owner)
    if any(s.ours == holder for base in bases for s in replacements_of(tracer, base.name)):
        return True
    return any(owner in tracer.index.mro(heir) for heir in tracer.index.subclasses(holder))


def _sets_on_other(site: Site) -> bool:
    call = site.parent
    if not isinstance(call, ast.Call) or last_name(call) not in {*SETTERS, "replace_parameter"}:
        return False
    owner = receiver_of(call) if call.args[:1] == [site.node] else call.args[0]
    return last_name(owner) != "self"
