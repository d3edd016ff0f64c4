"""What a rule about code is given: one module of the plugin, on a release and on the one before."""

import ast
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple, TypeVar

from hpu_patches.analysis import Module, Symbol, facts, uses
from hpu_patches.analysis.frames import Frame, Guard, Site
from hpu_patches.analysis.memo import Memo, Reads, remembered
from hpu_patches.analysis.outline import ANY_NAME
from hpu_patches.analysis.relations import entered
from hpu_patches.analysis.relations.callees import Callee, only_callee
from hpu_patches.analysis.relations.handovers import LookAlike, look_alikes_of
from hpu_patches.analysis.relations.stand_ins import (
    StandIn,
    of_field,
    of_look_alike,
    of_replaced_module,
    overrides,
    replacements,
    upstream_bases,
)
from hpu_patches.analysis.scanner import module_frame, opened_by
from hpu_patches.analysis.syntax import FUNCTIONS, dotted
from hpu_patches.analysis.tracing import guards
from hpu_patches.analysis.tracing.assignments import (
    Assignment,
    is_switched_off,
    made_at,
    may_assign,
    stored_at,
)
from hpu_patches.analysis.tracing.base import Live
from hpu_patches.analysis.tracing.definitions import defined_by, function_around
from hpu_patches.analysis.tracing.guards import Chance, Failure
from hpu_patches.analysis.tracing.patch_classes import patched_by
from hpu_patches.analysis.tracing.tracer import Tracer
from hpu_patches.rules.context import Context
from hpu_patches.rules.evidence import Spot, Unset
from hpu_patches.rules.findings import Finding, Note

Fault = TypeVar("Fault")


class Releases:
    """The tracers of one run, which all of its modules share."""

    def __init__(self, context: Context, live: Live, before: Tracer | None = None) -> None:
        """`before` is a tracer of the baseline to go on with, in place of a new one."""
        self.context = context
        self.reads = Reads()
        self.now = Tracer(context.setting, self.reads, live)
        #: For somebody else's plugin, what was broken on `since` already is not reported.
        self.only_new = bool(context.source and context.since)
        self.before = self.now if self.only_new else None
        if context.baseline:
            self.before = before or Tracer(context.baseline.setting, self.reads, live)
            if before is None:
                context.baseline.vllm.note_in(self.reads, is_since=True)
        context.vllm.note_in(self.reads)


class Subclass(NamedTuple):
    """A class of the plugin's that derives from one of vLLM's."""

    site: Site
    body: Frame
    symbol: Symbol


class Subject:
    def __init__(self, releases: Releases, module: Module) -> None:
        self.module = module
        self.context = context = releases.context
        self.now, self.before, self.only_new = releases.now, releases.before, releases.only_new
        is_named = context.release.known_version or context.release.commit
        self.release = f"vLLM {context.release}" if is_named else "This vLLM"
        #: What several rules ask for must be `remembered` here, so that each is told its reads.
        self.memo = Memo(releases.reads)
        self._sites: dict[type, list[Site]] = defaultdict(list)
        for site in filter(self._wants, module_frame(module).sites):
            self._sites[type(site.node)].append(site)

    def sites(self, *kinds: type) -> list[Site]:
        """The module's live sites whose nodes are of these types."""
        return [site for kind in kinds for site in self._sites[kind]]

    @property
    @remembered()
    def symbols(self) -> dict[Site, Symbol]:
        """The definition in vLLM that each name or attribute refers to, if it refers to one."""
        sites = self.sites(ast.Attribute, ast.Name)
        found = ((site, self.now.symbol(site.node, site.frame)) for site in sites)
        return {site: symbol for site, symbol in found if symbol and symbol.is_upstream}

    @property
    @remembered()
    def subclasses(self) -> list[Subclass]:
        return self._subclasses(self.now)

    @property
    @remembered()
    def stand_ins(self) -> list[StandIn]:
        return self._stand_ins(self.now)

    @property
    @remembered()
    def changed_stand_ins(self) -> list[tuple[StandIn, Symbol, Symbol]]:
        """Those whose counterpart in vLLM reads differently now, with it before and now."""
        found = []
        for stand_in in self.stand_ins:
            earlier, new = self.earlier(stand_in), stand_in.theirs
            old = earlier.theirs if earlier else None
            if old and new and old.is_upstream and new.is_upstream and not old.has_same_text(new):
                found.append((stand_in, old, new))
        return found

    @property
    @remembered()
    def compared_calls(self) -> list[tuple[Site, Callee, Callee]]:
        """The calls that reach one definition of vLLM's on each release, with it before and now."""
        if self.before is None:
            return []
        reaching = ((site, only_callee(self.now, site)) for site in self.sites(ast.Call))
        return [
            (s, old, new) for s, new in reaching if new and (old := only_callee(self.before, s))
        ]

    @remembered()
    def assignments(self, tracer: Tracer) -> list[Assignment]:
        """The attributes that the module sets on anything but `self`."""
        found = (each for site in self._setting_sites for each in made_at(tracer, site))
        return [made for made in found if made.name != ANY_NAME and not made.is_on_self]

    @property
    @remembered()
    def _setting_sites(self) -> list[Site]:
        stores = (site for site in self.sites(ast.Attribute, ast.Subscript) if site.is_store)
        on_others = (site for site in stores if dotted(getattr(site.node, "value", None)) != "self")
        return [*on_others, *filter(may_assign, self.sites(ast.Call, ast.ClassDef, *FUNCTIONS))]

    def look_alikes(self, tracer: Tracer) -> Iterator[tuple[Site, Frame, LookAlike]]:
        """The module's classes that vLLM takes for its own, without deriving from those."""
        for site in self.sites(ast.ClassDef):
            body = opened_by(self.module, site.node)
            cls = defined_by(tracer, body)
            for pair in look_alikes_of(tracer, cls) if cls and tracer.can_run(site.guards) else ():
                yield site, body, pair

    def earlier(self, stand_in: StandIn) -> StandIn | None:
        """The same stand-in on the earlier release."""
        return self._earlier_stand_ins.get((stand_in.key, stand_in.owner.name)) or next(
            (found for (key, _), found in self._earlier_stand_ins.items() if key == stand_in.key),
            None,
        )

    def earlier_class(self, subclass: Subclass) -> Symbol | None:
        """A class as it was on the earlier release, if its bases existed there."""
        cls = defined_by(self.before, subclass.body) if self.before else None
        return cls if self.before and cls and upstream_bases(self.before, cls) else None

    def new_fault(
        self, site: Site, find: Callable[[Tracer], Fault | None], failure: Failure | None = None
    ) -> Fault | None:
        """What `find` reports on this release, unless it is old news or the site is guarded."""
        fault = find(self.now)
        if not fault or not guards.exposure(self.now, site.guards, failure):
            return None
        before = self.before if self.only_new else None
        is_old = before and find(before) == fault and entered.exposure(before, site, failure)
        return None if is_old else fault

    def ran_before(self, site: Site) -> bool:
        """Whether a line ran on the earlier release too. If not, it was written for this one."""
        return bool(self.before and entered.exposure(self.before, site))

    def report(
        self, site: Site, finding: Finding, failure: Failure | None = None
    ) -> Iterator[Finding]:
        """Place a finding, unless the line cannot run or the plugin catches the `failure`.

        Behind a guard that could not be decided, an error is only a warning.
        """
        chance = entered.exposure(self.now, site, failure)
        if not chance or self._is_for_later_releases(site):
            return
        is_error = finding.severity == "error" and chance == Chance.SURELY
        is_error = is_error and not (
            self._is_guess(site) or any(map(self._is_in_doubt, site.guards))
        )
        spot = Spot.of(site.frame.module.path, site.node)
        yield replace(
            finding,
            severity="error" if is_error else "warning",
            file=site.frame.module.path,
            line=site.line,
            entry=self._entry_around(site),
            at_import=bool(is_error and failure and entered.runs_on_import(self.now, site.frame)),
            evidence=tuple(
                item if isinstance(item, Unset) else replace(item, spot=spot)
                for item in finding.evidence
            ),
        )

    def _wants(self, site: Site) -> bool:
        return self.now.is_live(site)

    @property
    @remembered()
    def _earlier_stand_ins(self) -> dict[tuple[object, str], StandIn]:
        found = self._stand_ins(self.before) if self.before else []
        return {(stand_in.key, stand_in.owner.name): stand_in for stand_in in found}

    def _subclasses(self, tracer: Tracer) -> list[Subclass]:
        found = []
        for site in self.sites(ast.ClassDef):
            body = opened_by(self.module, site.node)
            cls = defined_by(tracer, body) if getattr(site.node, "bases", None) else None
            if cls and upstream_bases(tracer, cls) and tracer.can_run(site.guards):
                found.append(Subclass(site, body, cls))
        return found

    def _stand_ins(self, tracer: Tracer) -> list[StandIn]:
        found = [each for made in self.assignments(tracer) for each in replacements(tracer, made)]
        for _, body, cls in self._subclasses(tracer):
            found += overrides(tracer, cls, body)
        for _, body, pair in self.look_alikes(tracer):
            found += of_look_alike(tracer, pair, body)
        found += of_replaced_module(tracer, self.module)
        for site in filter(_may_store_function, self.sites(ast.Attribute)):
            found += (each for made in made_at(tracer, site) for each in of_field(tracer, made))
        return [stand_in for stand_in in found if tracer.can_run(stand_in.site.guards)]

    def _is_guess(self, site: Site) -> bool:
        """Whether a site is in a class of which only a name suggests that it is a patch."""
        bodies = (frame for frame in site.frame.chain if facts.may_be_patch(frame.node))
        return any((found := patched_by(self.now, body)) and found.is_guess for body in bodies)

    def _is_in_doubt(self, guard: Guard) -> bool:
        """Whether a test that cannot be decided has to do with the release, or may never pass.

        `getattr(config, "new_name", None)` is decided where the name is missing, and only there.
        """
        if guard.kind != "if" or self.now.holds(guard) is not None:
            return False
        is_about_release = self.before and self.before.holds(guard) is not None
        return bool(is_about_release) or is_switched_off(self.now, guard)

    def _entry_around(self, site: Site) -> str | None:
        is_definition = isinstance(site.node, (ast.ClassDef, *FUNCTIONS))
        own = opened_by(site.frame.module, site.node) if is_definition else site.frame
        for frame in own.chain:
            target = f"{frame.module.name}:{frame.qualname}"
            for entry in self.context.entries:
                if getattr(entry, "impl", None) == target:
                    return entry.id
        return None

    def _is_for_later_releases(self, site: Site) -> bool:
        """Whether a site is in a method that nothing calls on a release which entries bridge."""
        method = function_around(self.now, site) if self.context.is_bridged else None
        if not (method and method.owner and upstream_bases(self.now, method.owner)):
            return False
        name, body = method.name, site.frame.functions[-1]
        modules = self.now.vllm.holding(name)
        if name.startswith("__") or any(
            any(uses.sites(modules, role, name)) for role in ("defines", "reads", "spells")
        ):
            return False
        own = (*self.now.own_sites("reads", name), *self.now.own_sites("spells", name))
        return all(body in other.frame.chain for other in own)


def _may_store_function(site: Site) -> bool:
    value = stored_at(site) if site.is_store else None
    is_named = isinstance(value, ast.Name) or dotted(getattr(value, "value", None)) == "self"
    return is_named or isinstance(value, ast.Lambda)


def note_at(label: str, site: Site) -> Note:
    return Note(label, f"{site.frame.module.file}:{site.line}", site.text)


def listed(names: Iterable[str]) -> str:
    """`a`, `b` and `c`."""
    *most, last = [f"`{name}`" for name in names]
    return f"{', '.join(most)} and {last}" if most else last
