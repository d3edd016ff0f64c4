"""Give a patched value to what took the original while its module was imported.

`EngineArgs` copies the defaults of vLLM's configs, a signature holds a constant, and a schema holds
a class. Each such expression is evaluated again with the new value, and what then changes is
followed in its turn.
"""

import ast
import copy
import inspect
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

from hpu_patches.contracts import Holding, Member, Sort, effects
from hpu_patches.contracts.captures import Capture, Role
from hpu_patches.loader import callables, fields, import_hook, rebind, running, schemas, sites
from hpu_patches.loader.change import Change
from hpu_patches.loader.descriptions import describe_site
from hpu_patches.loader.module_source import evaluate, holders_of, is_same, look_up, read
from hpu_patches.loader.shadows import shadows
from hpu_patches.loader.sites import ABSENT, Site
from hpu_patches.manifest import Patch

# Two modules may hold the very same one of these, under one name, without an import between them.
_SHARED_BY_CHANCE = (bool, int, str, type(None))


class _Source(NamedTuple):
    """A member that has changed."""

    site: Site
    member: Member
    old: Any
    new: Any


class _Use(NamedTuple):
    """A capture of a source, which it spells as `spelling`."""

    source: _Source
    module: ModuleType
    capture: Capture
    spelling: str
    # What each name in the expression that has changed stood for, when it was last evaluated.
    seen: dict[str, Any]

    def old_result(self) -> Any:
        return evaluate(self.module, self.capture, self.seen)

    def result(self, value: Any) -> Any:
        return evaluate(self.module, self.capture, {**self.seen, self.spelling: value})


class Follower:
    def __init__(self, change: Change[Patch]) -> None:
        self._change = change
        self._claimed = effects.claimed_by(change.siblings)
        self._package = change.target.module.partition(".")[0]
        self._followed: set[tuple[int, str]] = set()
        self._seen_by: dict[ast.expr, dict[str, Any]] = defaultdict(dict)
        self._stuck: list[tuple[str, Capture]] = []
        # The classes whose fields have changed.
        self._changed: list[type] = []

    def start(self, site: Site, target: Member, before: Any) -> None:
        change = self._change
        if change.repeat_after:
            self._changed.append(site.owner)
        elif target.is_field:
            self._field_changed(site, before)
            change.late_checks.append(partial(shadows, site.owner, site.name, self._claimed))
        else:
            self._follow(_Source(site, target, before, site.installed))
        if self._changed:
            change.warnings.extend(schemas.rebuild_around(self._changed, self._package))
            change.undo.insert(0, partial(schemas.rebuild_around, self._changed, self._package))
        if self._stuck:
            change.warnings.append(effects.why_consumed(self._stuck))

    def _follow(self, source: _Source) -> None:
        if (key := (id(source.site.owner), source.site.name)) in self._followed:
            return
        self._followed.add(key)
        for use in list(self._uses(source)):
            try:
                is_mended = use.capture.can_follow and self._mend(use)
            except Exception:  # Upstream's expression need not work on the new value.
                is_mended = False
            if is_mended:
                use.seen[use.spelling] = source.new
            else:
                self._stuck.append((use.module.__name__, use.capture))

    def _uses(self, source: _Source) -> Iterator[_Use]:
        site, claimed = source.site, self._claimed
        for module in self._readers(source):
            for capture in read(module, site.name).captures:
                spelling = _spelling(site, module, capture.name)
                if not spelling or effects.is_harmless(capture, source.member, spelling, claimed):
                    continue
                # A module that is half imported will see the new value in its other half.
                made = look_up(module, capture.holder.partition(".")[0])
                if made is not ABSENT or not import_hook.is_importing(module.__name__):
                    seen = self._seen_by[capture.expression]
                    seen[spelling] = source.old
                    yield _Use(source, module, capture, spelling, seen)

    def _readers(self, source: _Source) -> list[ModuleType]:
        """The modules that may have read a member. Of a function, only its own is searched."""
        owner = source.site.owner
        home = sys.modules.get(owner.__module__) if isinstance(owner, type) else owner
        modules = [home] if isinstance(home, ModuleType) else []
        if source.member.sort is not Sort.FUNCTION or source.member.is_field:
            versions = (source.site.versions or {}).values()
            modules += holders_of(self._package, [owner, sys.modules[self._package], *versions])
        # An implementation's own reference to its target is how it reaches the original.
        return [m for m in dict.fromkeys(modules) if m.__name__ not in source.site.impl_modules]

    def _mend(self, use: _Use) -> bool:
        """Return whether what holds the capture is now as if it had seen the new value."""
        capture = use.capture
        owner = look_up(use.module, capture.scope) if capture.scope else use.module
        if not isinstance(owner, type | ModuleType):
            return owner is ABSENT
        site = sites.site_at(owner, capture.holder.rpartition(".")[2])
        if capture.role is Role.FIELD_TYPE:
            return self._mend_field_type(use, site)
        if capture.role in (Role.PARAMETER, Role.PARAMETER_TYPE):
            return self._mend_parameter(use, site)
        if any(layer.decides for layer in site.layers.values()):
            return True
        holder = describe_site(site)
        if holder.holding is Holding.FIELD:
            return self._mend_field(use, site)
        if schemas.is_model(owner) and holder.holding is Holding.BUILT_IN_FIELD:
            return self._mend_model_field(use, site)
        if capture.role is not Role.VALUE or holder.holding is not None:
            return capture.role is Role.VALUE and _is_unchanged(use)
        return self._mend_variable(use, site, holder)

    def _mend_variable(self, use: _Use, site: Site, holder: Member) -> bool:
        current, new = sites.own_value(site.owner, site.name), use.result(use.source.new)
        # Every global that names a function or a class is rebound in any case.
        is_rebound = new is use.source.new and use.source.site.versions and not use.capture.scope
        if current is ABSENT or is_rebound or is_same(current, new):
            return True
        is_mutable = type(current) in (dict, list, set)
        if not is_same(current, use.old_result()):
            # A container has been added to since. Anything else has been assigned another value.
            return not is_mutable
        old = current
        if is_mutable and type(new) is type(current) and current is not use.source.old:
            old = copy.copy(current)
            _refill(current, new)
            self._change.undo.append(partial(_refill, current, old))
        else:
            self._assign(site.owner, site.name, new)
            self._follow_imports(site, holder, old, new)
        self._follow(_Source(site, holder, old, new))
        return True

    def _follow_imports(self, site: Site, holder: Member, old: Any, new: Any) -> None:
        """Rebind from-imports of what was made again, such as a union of request types."""
        if type(old) in _SHARED_BY_CHANCE:
            self._change.warnings.extend(rebind.copy_warnings(site.owner, site.name, old))
            return
        for module in rebind.copies_of(site.owner, site.name, old):
            self._assign(module, site.name, new)
            self._follow(_Source(sites.site_at(module, site.name), holder, old, new))

    def _mend_field(self, use: _Use, site: Site) -> bool:
        source, role = use.source, use.capture.role
        make: Callable[[], Any]
        if role is Role.FIELD_COPY:
            name = use.capture.name.rpartition(".")[2]
            cls = source.new if source.member.sort is Sort.CLASS else source.site.owner
            field = cls.__dataclass_fields__[name]
            if source.member.sort is Sort.CLASS and field is source.old.__dataclass_fields__[name]:
                return True
            make, is_factory = fields.default_maker(field)
        elif _is_unchanged(use):
            return True
        elif role is Role.FACTORY:
            make, is_factory = use.result(source.new), True
        else:
            make, is_factory = partial(_fresh, use.result(source.new)), False
        before = sites.own_value(site.owner, site.name)
        fields.follow_default(self._change, site, make, is_factory=is_factory)
        self._field_changed(site, before)
        return True

    def _mend_model_field(self, use: _Use, site: Site) -> bool:
        key = "default_factory" if use.capture.role is Role.FACTORY else "default"
        value = use.result(use.source.new)
        self._change.undo.extend(schemas.change_default(site.owner, site.name, key, value))
        self._changed += [site.owner, *sites.subclasses(site.owner)]
        return True

    def _field_changed(self, site: Site, before: Any) -> None:
        cls, name = site.owner, site.name
        self._changed += [cls, *sites.subclasses(cls)]
        if running.being_built(cls):
            what = f"the constructor of {cls.__name__}"
            self._change.warnings.append(effects.why_running(self._change.entry, what))
        now = sites.own_value(cls, name)
        self._follow(_Source(site, describe_site(site), before, now))

    def _mend_parameter(self, use: _Use, site: Site) -> bool:
        if site.original is ABSENT:
            return True
        member, name = site.original, use.capture.parameter
        function = inspect.unwrap(callables.function_in(getattr(member, "fget", member)))
        if use.capture.role is Role.PARAMETER_TYPE:
            # One in quotes is evaluated when it is read, and so finds the new value by itself.
            if not isinstance(getattr(function, "__annotations__", {}).get(name, ""), str):
                self._put(function.__annotations__, name, use.result(use.source.new))
            return True
        current = inspect.signature(function).parameters[name].default
        if not is_same(current, use.old_result()):
            return True
        new = use.result(use.source.new)
        if name in (function.__kwdefaults__ or ()):
            self._put(function.__kwdefaults__, name, new)
            return True
        code, defaults = function.__code__, list(function.__defaults__)
        defaults[code.co_varnames.index(name) - code.co_argcount] = new
        self._assign(function, "__defaults__", tuple(defaults))
        return True

    def _mend_field_type(self, use: _Use, site: Site) -> bool:
        cls, source = site.owner, use.source
        if not schemas.is_record(cls):
            return True
        new = source.new
        if use.capture.name == use.spelling and source.member.sort is Sort.CLASS:
            new = schemas.in_place_of(source.old, new, cls)
        try:
            annotation = use.result(new)
        except NameError:
            # It names something for type checkers only, so no schema has been built from it.
            return True
        self._change.undo.extend(schemas.annotate(cls, site.name, annotation))
        self._changed += [cls, *sites.subclasses(cls)]
        return True

    def _assign(self, owner: Any, name: str, value: Any) -> None:
        old = (
            inspect.getattr_static(owner, name) if isinstance(owner, type) else getattr(owner, name)
        )
        setattr(owner, name, value)
        self._change.undo.append(partial(setattr, owner, name, old))

    def _put(self, table: dict[str, Any], key: str, value: Any) -> None:
        self._change.undo.append(partial(table.__setitem__, key, table[key]))
        table[key] = value


def _spelling(site: Site, module: ModuleType, name: str) -> str | None:
    """The start of a dotted name that stands for the site, if any does."""
    parts = name.split(".")
    for length in range(1, len(parts) + 1):
        spelling, path = ".".join(parts[:length]), ".".join(parts[: length - 1])
        if id(look_up(module, spelling)) in (site.versions or {}).keys() - site.borrowed:
            return spelling
        if parts[length - 1] != site.name:
            continue
        owner = look_up(module, path) if path else module
        lineage = owner.__mro__ if isinstance(owner, type) else [owner]
        definers = (
            c for c in lineage if c is site.owner or site.name in getattr(c, "__dict__", ())
        )
        if next(definers, None) is site.owner:
            return spelling
        if site.versions and id(look_up(module, spelling)) in site.versions:
            return spelling
    return None


def _is_unchanged(use: _Use) -> bool:
    if use.source.old is ABSENT:
        return False
    return is_same(use.old_result(), use.result(use.source.new))


def _fresh(value: Any) -> Any:
    return copy.deepcopy(value) if type(value) in (dict, list, set) else value


def _refill(container: Any, items: Any) -> None:
    container.clear()
    (container.extend if isinstance(container, list) else container.update)(items)
