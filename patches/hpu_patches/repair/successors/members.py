"""The successor of a method, a field or an attribute of a class."""

import ast
from dataclasses import replace

from hpu_patches.analysis import Index, Parameter, Symbol
from hpu_patches.repair.successors.fit import declared_type
from hpu_patches.repair.successors.model import Successor, likely, sure
from hpu_patches.repair.successors.names import KINDRED, changes_meaning, kinship
from hpu_patches.repair.successors.pairing import pair_up
from hpu_patches.repair.successors.ranking import assigned_value, best_of
from hpu_patches.repair.successors.step import Step, is_defined


def of_member(step: Step, old: Symbol, old_cls: Symbol, cls: Symbol) -> Successor:
    """`old` is a member of `old_cls`, which has become `cls` and lost it."""
    came = {
        name: member
        for base in reversed(step.new.mro(cls))
        for name in base.scope
        if not is_defined(step.old.member(old_cls, name))
        and (member := step.new.own_member(base, name))
    }
    if old.kind == "function":
        found = best_of(step, old, came.values())
    elif old.kind == "variable":
        found = _of_field(step, old, came)
    else:
        found = _of_attribute(step, old, came)
    if found.target:
        return found
    elsewhere = _moved_out(step, old, cls)
    if len(elsewhere) == 1:
        return replace(sure(elsewhere[0]), is_drop_in=False)
    return found if found.candidates else Successor(tuple(elsewhere))


def _of_field(step: Step, old: Symbol, came: dict[str, Symbol]) -> Successor:
    assert old.owner is not None
    before = _fields(step.old, old.owner)
    for owner in dict.fromkeys(member.owner for member in came.values() if member.owner):
        assert owner.module is not None
        found = pair_up(before, _fields(step.new, owner), owner.module.scope, step.took_over)
        if old.name in found:
            return _among(came, found[old.name])
    return Successor()


def _of_attribute(step: Step, old: Symbol, came: dict[str, Symbol]) -> Successor:
    """An attribute that is set on `self` is known by what is assigned to it."""
    value = assigned_value(old)
    if value == old.name:
        return _of_stored_parameter(step, old, came)
    alike = [
        member
        for name, member in came.items()
        if value and assigned_value(member) in (value, value.replace(old.name, name))
        if kinship(old.name, name) and not changes_meaning(old.name, name)
    ]
    if len(alike) != 1:
        return Successor(tuple(member.target for member in alike))
    (new,) = alike
    kin = kinship(old.name, new.name)
    # `None`, `0` and `{}` are what many attributes start as.
    is_telling = any(isinstance(node, ast.Name) for node in ast.walk(old.node.value))  # type: ignore[union-attr]
    if is_telling and kin >= KINDRED and (step.is_single or kin == 1):
        return sure(new.target)
    is_kindred = kin == 1 or (kin >= KINDRED and step.took_over(old.name, new.name))
    if step.is_single and (is_telling or is_kindred):
        return likely(new.target)
    return Successor((new.target,))


def _of_stored_parameter(step: Step, old: Symbol, came: dict[str, Symbol]) -> Successor:
    """Any `self.name = name` is like any other, so this follows the constructor's parameter."""
    was = step.old.signature(old.owner) if old.owner else None
    for member in came.values():
        if member.kind == "attribute" and assigned_value(member) == old.name:
            is_same = kinship(old.name, member.name) and not changes_meaning(old.name, member.name)
            return sure(member.target) if is_same else likely(member.target)
    for owner in dict.fromkeys(member.owner for member in came.values() if member.owner):
        now = step.new.signature(owner)
        if was and now and owner.module:
            found = pair_up(was.parameters, now.parameters, owner.module.scope, step.took_over)
            if old.name in found:
                return _among(came, found[old.name])
    return Successor()


def _among(came: dict[str, Symbol], found: Successor) -> Successor:
    targets = tuple(came[name].target for name in found.candidates if name in came)
    return replace(found, candidates=targets) if targets else Successor()


def _fields(index: Index, cls: Symbol) -> list[Parameter]:
    members = (index.own_member(cls, name) for name in cls.scope)
    fields = [member for member in members if member and member.kind == "variable"]
    fields.sort(key=lambda field: field.binding.line if field.binding else 0)
    return [Parameter(f.name, "either", assigned_value(f), declared_type(f)) for f in fields]


def _moved_out(step: Step, old: Symbol, cls: Symbol) -> list[str]:
    """New namesakes in the class's module: on another class, or at the top level."""
    homes = {module.name for module in (old.module, cls.module) if module}
    return [
        symbol.target
        for symbol in step.new.definitions_named(old.name)
        if symbol.module and symbol.module.name in homes
        if not is_defined(step.old.resolve(symbol.target))
        if symbol.owner is None or cls not in step.new.mro(symbol.owner)
    ]
