"""What the rules share: the plugin's live code, traced on the release and on the one before."""

import ast
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import TypeVar

from hpu_patches.analysis import Module, Symbol
from hpu_patches.analysis.syntax import FUNCTIONS, last_name
from hpu_patches.analysis.tracing.frames import Frame, Site
from hpu_patches.analysis.tracing.guards import Failure
from hpu_patches.analysis.tracing.scanner import Scans
from hpu_patches.analysis.tracing.tracer import Tracer
from hpu_patches.rules.code.live import LiveCode
from hpu_patches.rules.code.stand_ins import StandIn, assignments, find_stand_ins
from hpu_patches.rules.context import Context
from hpu_patches.rules.evidence import Spot, Unset
from hpu_patches.rules.findings import Finding

Fault = TypeVar("Fault")


class Analysis:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.release = f"vLLM {context.release}" if context.release.known_version else "This vLLM"
        scans = Scans()
        self.now = Tracer(context, scans)
        #: For somebody else's plugin, what was broken on `since` already is not reported.
        self.only_new = bool(context.source and context.since)
        baseline = context.baseline or (context if self.only_new else None)
        self.before = Tracer(baseline, scans) if baseline else None
        self._live = LiveCode(context, self.now)
        self._sites: dict[type, list[Site]] = defaultdict(list)
        for sites in self._live.sites.values():
            for site in sites:
                self._sites[type(site.node)].append(site)
        self.assignments = list(assignments(self.sites(ast.Attribute, ast.Call)))
        # Found before any function is traced, since `self` in a replacement depends on them.
        self.stand_ins = self._stand_ins(self.now)
        earlier = self._stand_ins(self.before) if self.before else []
        self.earlier_stand_ins = {stand_in.key: stand_in for stand_in in earlier}

    @property
    def modules(self) -> list[Module]:
        return list(self._live.sites)

    def sites(self, *kinds: type) -> list[Site]:
        return [site for kind in kinds for site in self._sites[kind]]

    @cached_property
    def subclasses(self) -> list[tuple[Site, Frame, Symbol]]:
        """The plugin's classes that derive from one of vLLM's."""
        return [found for found in self._classes(self.now) if upstream_bases(self.now, found[2])]

    @cached_property
    def extended(self) -> set[Symbol]:
        """The classes that some class of the plugin derives from."""
        return {base for _, _, cls in self.subclasses for base in self.now.index.mro(cls)[1:]}

    @cached_property
    def stored_names(self) -> set[str]:
        """Attributes that the plugin sets on objects other than `self`."""
        return {item.name for item in self.assignments}

    @cached_property
    def calls_by_name(self) -> dict[str, list[Site]]:
        calls = defaultdict(list)
        for site in self.sites(ast.Call):
            calls[last_name(site.node)].append(site)
        return dict(calls)

    def is_named_as_value(self, cls: Symbol) -> bool:
        """Whether the plugin builds, returns or registers a class, besides deriving from it."""
        if cls.name in self.calls_by_name or any("register" in name for name in cls.decorators):
            return True
        if any(getattr(entry, "impl", None) == cls.target for entry in self.context.entries):
            return True
        use = rf"""(return |= ){cls.name}\b(?!\.)|\.{cls.name}["']"""
        return any(package.matching(cls.name, use) for package in self.context.packages)

    def can_be_reached(self, finding: Finding) -> bool:
        """False inside a method that is there for newer releases, and that nothing here calls."""
        for site, frame, cls in self.subclasses if self._live.bridges_release else ():
            for name, bindings in cls.scope.items() if frame.module.path == finding.file else ():
                method = bindings[0]
                if method.kind == "function" and method.line < (finding.line or 0) <= method.end:
                    return self._is_called(name, range(method.start, method.end + 1), site)
        return True

    def _is_called(self, name: str, own_lines: range, cls: Site) -> bool:
        uses = rf"""\.{name}\b|["']{name}["']|def {name}\("""
        if name.startswith("__") or self.now.vllm.matching(name, uses):
            return True
        return any(
            name in (getattr(site.node, "attr", None), getattr(site.node, "value", None))
            and not (site.frame.module is cls.frame.module and site.line in own_lines)
            for site in self.sites(ast.Attribute, ast.Constant)
        )

    def earlier_class(self, frame: Frame) -> Symbol | None:
        """A plugin class as it was on the earlier release, if its bases all existed there."""
        cls = self.before.definitions.symbol(frame) if self.before else None
        return cls if self.before and cls and upstream_bases(self.before, cls) else None

    def new_fault(
        self, site: Site, find: Callable[[Tracer], Fault | None], failure: Failure | None = None
    ) -> Fault | None:
        """What `find` reports on this release, unless it is old news or the site is guarded."""
        fault = find(self.now)
        if not fault or self.now.guards.exposure(site, failure) == "guarded":
            return None
        if (
            self.only_new
            and self.before
            and self.before.guards.exposure(site, failure) != "guarded"
        ):
            return None if find(self.before) == fault else fault
        return fault

    def runs_on_both(self, site: Site) -> bool:
        tracers = (self.now, self.before)
        return all(t and t.guards.exposure(site) != "guarded" for t in tracers)

    def at(self, site: Site, finding: Finding, failure: Failure | None = None) -> Finding:
        """Place a finding. Behind a guard that could not be decided, an error is only a warning."""
        is_certain = self.now.guards.exposure(site, failure) == "certain"
        spot = Spot.of(site.frame.module.path, site.node)
        in_function = any(isinstance(f.node, (*FUNCTIONS, ast.Lambda)) for f in site.frame.chain)
        return replace(
            finding,
            severity=finding.severity if is_certain else "warning",
            file=site.frame.module.path,
            line=site.line,
            entry=self._entry_around(site),
            at_import=bool(failure and is_certain and not in_function),
            evidence=tuple(
                item if isinstance(item, Unset) else replace(item, spot=spot)
                for item in finding.evidence
            ),
        )

    def unreadable_files(self) -> Iterator[Finding]:
        for module in self._live.too_deep:
            message = "The code is nested too deeply to be checked."
            yield Finding("error", "not-checked", message, module.path, 1)
        packages = [p for t in (self.now, self.before) if t for p in t.index.packages.values()]
        for module in (m for package in dict.fromkeys(packages) for m in package.faulty):
            assert module.fault is not None
            line, cause = module.fault
            message = f"{module.name} cannot be read, so nothing in it was checked: {cause}."
            yield Finding("error", "syntax-error", message, module.path, line)

    def _entry_around(self, site: Site) -> str | None:
        if not self.context.entries:
            return None
        own = self.now.scans.definition(site.frame.module, site.line)
        for frame in (own if own and own.node is site.node else site.frame).chain:
            target = f"{frame.module.name}:{frame.qualname}"
            for entry in self.context.entries:
                if getattr(entry, "impl", None) == target:
                    return entry.id
        return None

    def _classes(self, tracer: Tracer) -> list[tuple[Site, Frame, Symbol]]:
        found = []
        for site in self.sites(ast.ClassDef):
            frame = tracer.scans.definition(site.frame.module, site.line)
            cls = tracer.definitions.symbol(frame) if frame else None
            if frame and cls and tracer.guards.exposure(site) != "guarded":
                found.append((site, frame, cls))
        return found

    def _stand_ins(self, tracer: Tracer) -> list[StandIn]:
        live = {site.node for site in self.sites(ast.FunctionDef, ast.AsyncFunctionDef)}
        classes = [(frame, cls) for _, frame, cls in self._classes(tracer)]
        return list(find_stand_ins(tracer, self.assignments, classes, live))


def upstream_bases(tracer: Tracer, cls: Symbol) -> list[Symbol]:
    return [base for base in tracer.index.mro(cls) if is_upstream(base)]


def is_upstream(symbol: Symbol | None) -> bool:
    """Whether this is a definition that can be read in vLLM's source."""
    return symbol is not None and symbol.package == "vllm" and symbol.module is not None


def listed(names: Iterable[str]) -> str:
    """`a`, `b` and `c`."""
    *most, last = [f"`{name}`" for name in names]
    return f"{', '.join(most)} and {last}" if most else last
