"""The attributes that a module reads or sets and vLLM lacks, for the rules that report them."""

import ast
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

from hpu_patches.analysis import Symbol, facts, uses
from hpu_patches.analysis.foreign import foreign_members
from hpu_patches.analysis.frames import Site
from hpu_patches.analysis.graph import imported_names
from hpu_patches.analysis.memo import remembered
from hpu_patches.analysis.outline import ANY_NAME
from hpu_patches.analysis.relations import providers
from hpu_patches.analysis.relations.stand_ins import upstream_bases
from hpu_patches.analysis.syntax import FUNCTIONS, dotted, last_name, string
from hpu_patches.analysis.tracing import literals
from hpu_patches.analysis.tracing.assignments import (
    Assignment,
    assignments_of,
    is_read_first,
    made_at,
)
from hpu_patches.analysis.tracing.definitions import defined_by, references
from hpu_patches.analysis.tracing.guards import Chance
from hpu_patches.analysis.tracing.parameters import passed
from hpu_patches.analysis.tracing.tracer import Tracer
from hpu_patches.analysis.tracing.values import (
    Instance,
    Named,
    Super,
    Value,
    holder_of,
    is_guess,
    options,
)
from hpu_patches.rules.evidence import Use
from hpu_patches.rules.findings import Finding
from hpu_patches.rules.guessed_members import guessed_loss
from hpu_patches.rules.kinds import Kind
from hpu_patches.rules.lost_names import missing_member, missing_module, missing_symbol
from hpu_patches.rules.subject import Subject


class Read(NamedTuple):
    """`owner.name`, or `getattr(owner, "name")`."""

    site: Site
    owner: ast.AST
    name: str


def report_members(subject: Subject, kind: Kind) -> Iterator[Finding]:
    """The findings of one kind about attributes of modules, classes and objects."""
    return (finding for finding in _lost_members(subject) if finding.kind == kind)


@remembered()
def _lost_members(subject: Subject) -> list[Finding]:
    return [*_lost_reads(subject), *_lost_writes(subject)]


def getattr_reads(subject: Subject, with_default: bool) -> Iterator[Read]:
    for site in subject.sites(ast.Call):
        call = site.node
        assert isinstance(call, ast.Call)
        if dotted(call.func) == "getattr" and len(call.args) == 2 + with_default:
            for name in literals.texts(subject.now, call.args[1], site):
                yield Read(site, call.args[0], name)


def lost_since(subject: Subject, read: Read) -> Finding | None:
    """The finding, if the earlier release had the attribute and nothing supplies it now."""
    before, (site, owner, name) = subject.before, read
    value = subject.now.value(owner, site.frame)
    if before is None:
        return None
    if _is_untraced(subject.now, value, name):
        return guessed_loss(subject, read.site, owner, name)
    if not providers.lacking(subject.now, value, name):
        return None
    return lost_between(subject, read, before.value(owner, site.frame), value)


def lost_between(subject: Subject, read: Read, earlier: Value, value: Value) -> Finding | None:
    """The same, given what the attribute's owner is in each release."""
    name = read.name
    owners = providers.lacking(subject.now, value, name)
    finding = owners and _removed(subject, owners[0], earlier, name, "read")
    if not finding or _is_borrowed(subject.now, read, owners):
        return None
    if isinstance(value, Named) and providers.set_on_instances_alone(subject.now, name):
        return finding
    supplied = max(providers.set_by_plugin(subject.now, each, name) for each in owners)
    if supplied == Chance.SURELY:
        return None
    return replace(finding, severity="warning") if supplied else finding


def _is_untraced(tracer: Tracer, value: Value, name: str) -> bool:
    """Whether the object is unknown, or is a wrapper of the plugin's that passes the name on."""
    holder = holder_of(value)
    if holder is None or holder.is_upstream or not isinstance(value, Instance):
        return value is None
    is_defined = any(name in cls.scope for cls in tracer.index.mro(holder))
    return "__getattr__" in holder.scope and not (is_defined or upstream_bases(tracer, holder))


def _lost_reads(subject: Subject) -> Iterator[Finding]:
    plain = [
        Read(site, site.node.value, site.node.attr)
        for site in subject.sites(ast.Attribute)
        if isinstance(site.node, ast.Attribute) and not site.is_store
    ]
    for read in (*plain, *getattr_reads(subject, with_default=False)):
        site, owner, name = read
        value = subject.now.value(owner, site.frame)
        owners = providers.lacking(subject.now, value, name) if value else []
        if not (owners or _is_untraced(subject.now, value, name)) or _is_probed(subject, read):
            continue
        finding = lost_since(subject, read)
        if finding is None and owners:
            is_new = subject.new_fault(site, partial(_never_there, read), "AttributeError")
            finding = _describe(subject, owners[0], name, None, "read") if is_new else None
            if finding and _may_be_namesake(subject.now, read, owners[0]):
                finding = replace(finding, severity="warning")
        if finding:
            yield from subject.report(site, finding, "AttributeError")


def _lost_writes(subject: Subject) -> Iterator[Finding]:
    """Assignments to a name that vLLM used to look at, or on a class that has gone."""
    now, before = subject.now, subject.before
    if before is None:
        return
    earlier = cache(lambda: {made.key: made.owner for made in subject.assignments(before)})
    for made in subject.assignments(now):
        owners = providers.lacking(now, made.owner, made.name) if made.owner_node else []
        finding = owners and _removed(
            subject, owners[0], earlier().get(made.key), made.name, "write"
        )
        if finding and subject.ran_before(made.site) and not _is_harmless_write(now, made):
            yield from _report_write(subject, made, owners[0], finding)
    yield from _lost_targets(subject)


def _lost_targets(subject: Subject) -> Iterator[Finding]:
    """A helper or a decorator is given, in a string, the name of something that has gone."""
    now, before = subject.now, subject.before
    assert before is not None
    for site in subject.sites(ast.Call, ast.ClassDef, *FUNCTIONS):
        lost = (made for made in made_at(now, site) if made.helper and made.owner is None)
        if any(isinstance(made.owner_node, ast.Call) for made in lost):
            findings = (_lost_target(subject, made) for made in made_at(before, site))
            for finding in filter(None, findings):
                yield from subject.report(site, finding)


def _lost_target(subject: Subject, earlier: Assignment) -> Finding | None:
    """A module that has gone is left to the rule about dotted strings."""
    index, was = subject.now.index, holder_of(earlier.owner)
    if not (was and was.is_upstream and index.module(was.target.partition(":")[0])):
        return None
    owner = index.resolve(was.target)
    if owner is None:
        return missing_symbol(subject, was.target, "entry")
    is_gone = owner.kind in ("class", "module") and not index.member(owner, earlier.name)
    return _removed(subject, owner, earlier.owner, earlier.name, "entry") if is_gone else None


def _is_harmless_write(tracer: Tracer, made: Assignment) -> bool:
    is_probed = any(made.name in frame.probed for frame in made.site.frame.chain)
    return is_probed or _has_live_twin(tracer, made) or _is_chosen_in_loop(made.site)


def _report_write(
    subject: Subject, made: Assignment, owner: Symbol, finding: Finding
) -> Iterator[Finding]:
    now = subject.now
    is_for_itself = not is_read_first(now, made) and _is_read_by_plugin(now, owner, made.name)
    if is_for_itself and isinstance(made.owner, Named) and owner.kind == "class":
        return  # The plugin puts back what it needs.
    is_mild = is_for_itself or _tests_name(made.site, made.name)
    advice = "Assigning to it succeeds, but vLLM never looks there."
    severity = "warning" if is_mild else finding.severity
    yield from subject.report(made.site, replace(finding, severity=severity, advice=advice))


def _has_live_twin(tracer: Tracer, made: Assignment) -> bool:
    """Whether the plugin makes the same assignment where vLLM has the name now."""
    return any(
        other.value == made.value is not None
        and (found := tracer.lookup(other.owner, made.name))
        and found.is_upstream
        for other in assignments_of(tracer, made.name)
    )


def _is_chosen_in_loop(site: Site) -> bool:
    """Whether a loop over several names tests each one before it sets it."""
    loops = [at for at, guard in enumerate(site.guards) if isinstance(guard.node, ast.For)]
    inner = site.guards[loops[-1] :] if loops and isinstance(site.node, ast.Call) else ()
    return any(guard.kind == "if" for guard in inner)


def _is_read_by_plugin(tracer: Tracer, owner: Symbol, name: str) -> bool:
    sites = list(tracer.own_sites("reads", name))
    if any(owner.child_target(name) in imported_names(site) for site in sites):
        return True
    reads = (site for site in sites if isinstance(site.node, ast.Attribute))
    holders = (holder_of(tracer.value(s.node.value, s.frame)) for s in reads)  # type: ignore[attr-defined]
    return any(holder and owner in tracer.index.mro(holder) for holder in holders)


def _is_probed(subject: Subject, read: Read) -> bool:
    """Whether the code asks first, about this attribute or about another that the class lacks."""
    site, owner, name = read
    # A probe of a name that is computed is recorded as "".
    is_computed = isinstance(site.node, ast.Call) and string(site.node.args[1]) is None
    if any(name in f.probed or (is_computed and "" in f.probed) for f in site.frame.chain):
        return True
    value = subject.now.value(owner, site.frame)
    if value is None:
        return False
    asked = _names_asked_about(site, dotted(owner))
    return _tests_name(site, name) or any(not subject.now.lookup(value, other) for other in asked)


def _names_asked_about(site: Site, owner: str | None) -> Iterator[str]:
    """The attributes of `owner` that `hasattr` or `getattr` has found, on the way to a site."""
    tests = (guard.node for guard in site.guards if guard.kind == "if" and guard.taken)
    for call in (node for test in tests for node in getattr(test, "values", [test])):
        is_probe = isinstance(call, ast.Call) and last_name(call) in ("hasattr", "getattr")
        if is_probe and len(call.args) > 1 and dotted(call.args[0]) == owner:
            yield from filter(None, [string(call.args[1])])


def _tests_name(site: Site, name: str) -> bool:
    """Whether a test on the way spells the name, as `"name" in fields` or a helper's call does."""
    spelled = facts.sites_of(site.frame.module, "spells", name)
    tests = [guard.node for guard in site.guards if guard.kind == "if"]
    return any(other.parent in tests for other in spelled)


def _removed(
    subject: Subject, owner: Symbol, earlier: Value, name: str, use: Use
) -> Finding | None:
    now, before = subject.now, subject.before
    assert before is not None
    had = next((option for option in options(earlier) if before.lookup(option, name)), None)
    old, old_owner = before.lookup(had, name), holder_of(had)
    if not (old and old.is_upstream and old_owner) or _is_set_from_outside(now, old):
        return None
    if owner.kind != "class":
        return _describe(subject, owner, name, old_owner, use)
    still = now.index.resolve(old_owner.target)
    if still and owner in now.index.mro(still)[1:] and now.index.member(still, name):
        return None  # An annotation was widened to a base class, and the objects are as they were.
    having = (cls for cls in upstream_bases(before, old_owner) if before.index.member(cls, name))
    old_owner = next(having, old_owner)
    finding = _describe(subject, owner, name, old_owner, use)
    computed = _may_be_computed(subject, owner, old, old_owner)
    if computed == Chance.SURELY:
        return None
    return replace(finding, severity="warning") if computed else finding


def _is_set_from_outside(tracer: Tracer, old: Symbol) -> bool:
    is_late = all(binding.detail != "__init__" for binding in old.bindings)
    return old.kind == "attribute" and providers.set_from_outside(tracer, old.name, is_late)


def _may_be_computed(subject: Subject, owner: Symbol, old: Symbol, old_owner: Symbol) -> Chance:
    """Whether a class that computes some of its members still provides this one."""
    now, before, name = subject.now, subject.before, old.name
    if before is None or not now.index.member(owner, name):
        return Chance.NEVER
    lineage = now.index.mro(owner)
    hooks = [cls.module for cls in lineage if "__getattr__" in cls.scope or ANY_NAME in cls.scope]
    if any(uses.sites([m for m in now.vllm.holding(name) if m in hooks], "spells", name)):
        return Chance.SURELY
    is_foreign = any(c.kind == "unknown" and foreign_members(c.target) is None for c in lineage)
    may_be_inherited = is_foreign and (old.kind != "function" or "super" in old.words)
    has_new_hook = _with_hook(now, owner) - _with_hook(before, old_owner)
    return Chance.MAYBE if has_new_hook or may_be_inherited else Chance.NEVER


def _with_hook(tracer: Tracer, cls: Symbol) -> set[str]:
    return {base.name for base in tracer.index.mro(cls) if "__getattr__" in base.scope}


def _describe(
    subject: Subject, owner: Symbol, name: str, old_owner: Symbol | None, use: Use
) -> Finding:
    if owner.kind == "module":
        target = owner.child_target(name)
        old = subject.before.index.resolve(target) if subject.before else None
        if old and old.target == target.replace(":", "."):
            return missing_module(subject, old.target, (), use)
        return missing_symbol(subject, target, use)
    bases = upstream_bases(subject.now, owner)
    cls = next((base for base in bases if old_owner and base.name == old_owner.name), bases[0])
    earlier = old_owner.child_target(name) if old_owner else None
    return missing_member(subject, cls, name, earlier, use)


def _never_there(read: Read, tracer: Tracer) -> bool:
    """With no earlier definition to go by, an attribute is missing only if nobody could set it."""
    site, owner_node, name = read
    value = tracer.value(owner_node, site.frame)
    owners = providers.lacking(tracer, value, name)
    if not owners or tracer.lookup(value, name) or is_guess(value):
        return False
    if isinstance(value, Super):
        return not any(tracer.own_sites("sets", name))
    if any(providers.set_by_plugin(tracer, owner, name) for owner in owners):
        return False
    if owners[0].kind == "module":
        return True
    is_exact = all(getattr(option, "exact", False) for option in options(value))
    if any(_may_be_set(tracer, read, owner, is_exact) for owner in owners):
        return False
    return not (_is_borrowed(tracer, read, owners) or _is_annotated_wrongly(tracer, read))


def _may_be_set(tracer: Tracer, read: Read, cls: Symbol, is_exact: bool) -> bool:
    """Whether a related class, or other code of vLLM's, may give an object the attribute."""
    name, is_promised = read.name, not is_exact and dotted(read.owner) != "self"
    return (
        (not is_exact and providers.subclass_defines(tracer, cls, name))
        or providers.set_from_outside(tracer, name)
        or providers.may_be_weight(tracer, cls, name)
        or (is_promised and providers.sibling_defines(tracer, cls, name))
    )


def _is_borrowed(tracer: Tracer, read: Read, owners: list[Symbol]) -> bool:
    """Whether the object may be of another class, which has the attribute.

    The plugin may have put its own object into the field, or assigned the method onto that class.
    """
    others = providers.own_objects_in(tracer, read.owner, read.site.frame)
    if dotted(read.owner) == "self":
        others += (cls for owner in owners for cls in providers.borrowers(tracer, owner))
    return any(tracer.index.member(cls, read.name) for cls in others)


def _is_annotated_wrongly(tracer: Tracer, read: Read) -> bool:
    """Whether the owner is a parameter, and its callers pass something that has the attribute."""
    site, owner, name = read
    home, found = tracer.reaching(owner, site.frame) if isinstance(owner, ast.Name) else (None, [])
    function = defined_by(tracer, home) if home and found[0].origin == "parameter" else None
    return bool(function and tracer.lookup(passed(tracer, function, last_name(owner)), name))


def _may_be_namesake(tracer: Tracer, read: Read, cls: Symbol) -> bool:
    """Only an annotation says what a parameter holds, and people mix up classes of like names."""
    site, owner, name = read
    if not isinstance(owner, ast.Name) or cls.kind != "class":
        return False
    if owner.id == "self":  # A class that nothing uses may hold methods for vLLM's of its name.
        definers = (member.owner for member in tracer.index.definitions_named(name))
        return not references(tracer, cls) and any(c and c.name == cls.name for c in definers)
    is_parameter = all(each.origin == "parameter" for each in tracer.reaching(owner, site.frame)[1])
    return is_parameter and providers.namesake_defines(tracer, cls, name)
