"""The attributes that a module reads or sets and vLLM lacks, for the rules that report them."""

import ast
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from hpu_patches.analysis import Symbol, facts, uses
from hpu_patches.analysis.foreign import foreign_members
from hpu_patches.analysis.frames import Site
from hpu_patches.analysis.outline import ANY_NAME
from hpu_patches.analysis.relations import providers
from hpu_patches.analysis.relations.entered import imported_names
from hpu_patches.analysis.relations.stand_ins import classes_defining, upstream_bases
from hpu_patches.analysis.syntax import dotted, last_name, string
from hpu_patches.analysis.tracing import literals
from hpu_patches.analysis.tracing.assignments import Assignment, assignments_of, is_read_first
from hpu_patches.analysis.tracing.definitions import defined_by, references
from hpu_patches.analysis.tracing.guards import Chance
from hpu_patches.analysis.tracing.parameters import passed
from hpu_patches.analysis.tracing.tracer import Tracer
from hpu_patches.analysis.tracing.values import Named, Super, Value, holder_of, is_guess, options
from hpu_patches.rules.evidence import Use
from hpu_patches.rules.findings import Finding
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
    if report_members not in subject.shared:
        subject.shared[report_members] = [*_lost_reads(subject), *_lost_writes(subject)]
    return (finding for finding in subject.shared[report_members] if finding.kind == kind)


def getattr_reads(subject: Subject, with_default: bool) -> Iterator[Read]:
    for site in subject.sites(ast.Call):
        call = site.node
        assert isinstance(call, ast.Call)
        if dotted(call.func) == "getattr" and len(call.args) == 2 + with_default:
            for (name,) in literals.rounds(subject.now, call.args[1:2], site.frame):
                if text := literals.text(subject.now, *name):
                    yield Read(site, call.args[0], text)


def lost_since(subject: Subject, read: Read) -> Finding | None:
    """The finding, if the earlier release had the attribute and nothing supplies it now."""
    before, (site, owner, name) = subject.before, read
    value = subject.now.value(owner, site.frame)
    if before is None:
        return None
    if value is None:
        return _vanished(subject, name)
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
        if (value and not owners) or _is_probed(subject, read):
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
    """Assignments to a name that vLLM used to look at."""
    now, before = subject.now, subject.before
    lost = [
        (made, owners[0])
        for made in (subject.assignments(now) if before else ())
        if made.owner_node and (owners := providers.lacking(now, made.owner, made.name))
    ]
    if before is None or not lost:
        return
    earlier = {made.key: made.owner for made in subject.assignments(before)}
    for made, owner in lost:
        finding = _removed(subject, owner, earlier.get(made.key), made.name, "write")
        is_probed = any(made.name in frame.probed for frame in made.site.frame.chain)
        if not finding or is_probed or not subject.ran_before(made.site):
            continue
        if _has_live_twin(now, made) or _is_chosen_in_loop(made.site):
            continue
        is_for_itself = not is_read_first(now, made) and _is_read_by_plugin(now, owner, made.name)
        if is_for_itself and isinstance(made.owner, Named) and owner.kind == "class":
            continue  # The plugin puts back what it needs.
        is_tested = _tests_name(made.site, made.name)
        finding = replace(
            finding,
            severity="warning" if is_for_itself or is_tested else finding.severity,
            advice="Assigning to it succeeds, but vLLM never looks there.",
        )
        yield from subject.report(made.site, finding)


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
    tests = (guard.node for guard in site.guards if guard.kind == "if" and guard.taken)
    return _tests_name(site, name) or any(
        dotted(call.args[0]) == dotted(owner) and not subject.now.lookup(value, other)
        for call in (node for test in tests for node in getattr(test, "values", [test]))
        if isinstance(call, ast.Call) and last_name(call) in ("hasattr", "getattr")
        if len(call.args) > 1 and (other := string(call.args[1]))
    )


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
    if not (old and old.is_upstream and old_owner):
        return None
    if old.kind == "attribute":
        is_late = all(binding.detail != "__init__" for binding in old.bindings)
        if providers.set_from_outside(now, name, is_late):
            return None
    if owner.kind != "class":
        return _describe(subject, owner, name, old_owner, use)
    still = now.index.resolve(old_owner.target)
    if still and owner in now.index.mro(still)[1:] and now.index.member(still, name):
        return None  # An annotation was widened to a base class, and the objects are as they were.
    having = (cls for cls in upstream_bases(before, old_owner) if before.index.member(cls, name))
    old_owner = next(having, old_owner)
    finding = _describe(subject, owner, name, old_owner, use)
    if not now.index.member(owner, name):
        return finding
    # The class also has computed members. If vLLM still spells the name there, it may be one.
    lineage = now.index.mro(owner)
    hooks = [c.module for c in lineage if c.module and {"__getattr__", ANY_NAME} & set(c.scope)]
    if any(uses.sites([m for m in now.vllm.holding(name) if m in hooks], "spells", name)):
        return None
    had_hook = {cls.name for cls in before.index.mro(old_owner) if "__getattr__" in cls.scope}
    is_new_hook = any("__getattr__" in cls.scope and cls.name not in had_hook for cls in lineage)
    is_foreign = any(c.kind == "unknown" and foreign_members(c.target) is None for c in lineage)
    is_doubtful = is_new_hook or (is_foreign and (old.kind != "function" or "super" in old.words))
    return replace(finding, severity="warning") if is_doubtful else finding


def _vanished(subject: Subject, name: str) -> Finding | None:
    """On an object that could not be traced: a member whose very name has left vLLM."""
    now, before = subject.now, subject.before
    is_distinctive = "_" in name.strip("_")
    if not (before and is_distinctive and name in before.vllm.words):
        return None
    if name in now.vllm.words or classes_defining(now, name):
        return None
    if any(not is_read_first(now, made) for made in assignments_of(now, name)):
        return None
    old = next((found for found in before.index.definitions_named(name) if found.owner), None)
    cls = now.index.resolve(old.owner.target) if old and old.owner else None
    if not (old and cls and cls.kind == "class") or now.index.own_member(cls, name):
        return None
    finding = missing_member(subject, cls, name, old.target, "read")
    advice = (
        f"The object that it is read from could not be traced. Check whether it is a {cls.name}."
    )
    return replace(finding, severity="warning", advice=advice)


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
    if not is_exact and any(providers.subclass_defines(tracer, owner, name) for owner in owners):
        return False
    if providers.set_from_outside(tracer, name) or _is_borrowed(tracer, read, owners):
        return False
    if any(providers.may_be_weight(tracer, owner, name) for owner in owners):
        return False
    is_promised = not is_exact and dotted(owner_node) != "self"
    if is_promised and any(providers.sibling_defines(tracer, owner, name) for owner in owners):
        return False
    return not _is_annotated_wrongly(tracer, read)


def _is_borrowed(tracer: Tracer, read: Read, owners: list[Symbol]) -> bool:
    """Whether the method is assigned onto another class, which has the attribute."""
    others = (cls for owner in owners for cls in providers.borrowers(tracer, owner))
    return dotted(read.owner) == "self" and any(tracer.index.member(c, read.name) for c in others)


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
