"""Ask whether one finding is there on another commit, and check nothing else for it."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from hpu_patches.analysis import Module, Package
from hpu_patches.analysis.frames import Site
from hpu_patches.analysis.memo import Question, Reads
from hpu_patches.analysis.noting import HOLDERS, PREFIX, NotingPackage
from hpu_patches.analysis.relations.stand_ins import StandIn
from hpu_patches.analysis.tracing.base import Live
from hpu_patches.analysis.tracing.tracer import Tracer
from hpu_patches.lock import read_lock
from hpu_patches.rules.checks import parts_of
from hpu_patches.rules.code_checks import RULES, live_code_of, name_of, run_rules
from hpu_patches.rules.context import Context
from hpu_patches.rules.entry_checks import check_release
from hpu_patches.rules.entry_resolution import Resolver
from hpu_patches.rules.findings import Finding
from hpu_patches.rules.subject import Releases, Subject
from hpu_patches.sources import Release


class Outcome(NamedTuple):
    findings: list[Finding]
    #: The modules of vLLM that were opened or searched for them.
    read: set[str]


class Prober:
    """Runs the check behind a finding of `context`, on any commit of the same repository.

    Its one vLLM package moves between the commits, so a file that they share is parsed once.
    """

    def __init__(self, context: Context) -> None:
        self._vllm = NotingPackage(context.release.package, context.vllm)
        self._manifests = {entry.file for entry in context.manifest.entries}
        self._parts = [_Part(part) for part in parts_of(context)]

    def context_on(self, release: Release) -> Context:
        """The plugin on a commit. It holds until the next call."""
        self._vllm.move_to(release.package)
        return self._parts[0].on(release, self._vllm)

    def check(self, finding: Finding, release: Release, *, is_wide: bool) -> Outcome:
        """Check the finding's own line or entry. If `is_wide`, its whole module or manifest."""
        # The new lines of an edit go through the rules about code, but are placed at their entry.
        if finding.origin is None or finding.file in self._manifests:
            return self._check_entry(finding, self.context_on(release), is_wide)
        self._vllm.move_to(release.package)
        name, rule_name = finding.origin
        part = next(part for part in self._parts if name in part.modules)
        module = part.modules[name]
        releases = Releases(part.on(release, self._vllm), part.live, part.before)
        line = None if is_wide or module.path != finding.file else finding.line
        rules = [rule for rule in RULES if name_of(rule) == rule_name]
        releases.reads.take()
        findings = run_rules(rules, module, lambda: _Narrowed(releases, module, line))
        return Outcome(findings, set(self._modules_in(releases.reads.take())))

    def in_other_modules(self, finding: Finding) -> Iterator[Finding]:
        """The same finding at a place in each other module that has it."""
        if finding.origin is None:
            return
        names = {module.path: name for name, module in self._parts[-1].modules.items()}
        for file, line in dict(finding.also).items():
            if file != finding.file and file in names:
                origin = names[file], finding.origin[1]
                yield replace(finding, file=file, line=line, also=(), origin=origin)

    def _check_entry(self, finding: Finding, context: Context, is_wide: bool) -> Outcome:
        if not is_wide:
            vars(context)["entries"] = [
                entry
                for entry in context.entries
                if entry.id == finding.entry or entry.kind in ("add", "alias")
            ]
        lock, self._vllm.reads = read_lock(context.manifest.path), Reads()
        findings = list(check_release(Resolver(context), lock, diffs=False))
        return Outcome(findings, set(self._modules_in(self._vllm.reads.take())))

    def _modules_in(self, questions: Iterable[Question]) -> Iterator[str]:
        return (
            word.partition(":")[0]
            for role, _, word in (question.partition(" ") for question in questions)
            if role.startswith(PREFIX) and role != HOLDERS
        )


class _Part:
    """What the probes of the plugin, or those of its tests, have in common."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self.modules = {m.name: m for package in context.packages for m in package.modules}

    @cached_property
    def live(self) -> Live:
        return live_code_of(self._context)[0]

    @cached_property
    def before(self) -> Tracer | None:
        baseline = self._context.baseline
        return Tracer(baseline.setting, None, self.live) if baseline else None

    def on(self, release: Release, vllm: Package) -> Context:
        known, context = self._context, replace(self._context, release=release)
        shared = {"plugin": known.plugin, "packages": known.packages, "baseline": known.baseline}
        vars(context).update(shared, vllm=vllm)
        return context


class _Narrowed(Subject):
    """A module with only the sites on one line and the classes around it. None keeps them all."""

    def __init__(self, releases: Releases, module: Module, line: int | None) -> None:
        self._line = line
        super().__init__(releases, module)

    def _wants(self, site: Site) -> bool:
        return self._is_on_line(site) and super()._wants(site)

    def _is_on_line(self, site: Site) -> bool:
        first, last = site.statement.lineno, site.statement.end_lineno or 0
        return self._line is None or first <= self._line <= last

    def _stand_ins(self, tracer: Tracer) -> list[StandIn]:
        return [found for found in super()._stand_ins(tracer) if self._is_on_line(found.site)]
