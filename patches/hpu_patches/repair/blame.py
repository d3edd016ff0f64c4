"""Find the commit that brought a finding: it has the finding, and the commit before does not."""

import gc
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from itertools import chain

from hpu_patches.analysis import workers
from hpu_patches.repair.places import is_among
from hpu_patches.rules.checks import room_for_syntax_trees
from hpu_patches.rules.context import Context
from hpu_patches.rules.findings import Blame, Finding
from hpu_patches.rules.probe import Prober
from hpu_patches.sources import Release, release_at
from hpu_patches.sources.commit_package import CommitPackage, module_at
from hpu_patches.sources.repository import FileChange

_UPSTREAM_FILE = re.compile(r"\bvllm/[\w/-]+\.py\b")
# Below this many findings, starting processes takes longer than it saves.
_WORTH_SHARING = 8


class History:
    """The commits from `since`, at position 0, to the one that is checked."""

    def __init__(self, context: Context) -> None:
        assert context.since and context.since.commit and context.release.commit
        self._context, self._since = context, context.since
        self._repository = context.release.commit.repository
        self._commits = self._repository.line(context.since.commit, context.release.commit)
        self._last = len(self._commits) - 1
        self._release = lru_cache(maxsize=64)(self._open)

    def blamed(self, findings: Sequence[Finding]) -> list[Finding]:
        """The findings with their commits. One that `since` has too is left as it is."""
        if not findings or not self._last:
            return list(findings)
        _ = self._touched, self._prober  # Once for all of the processes.
        tasks = [partial(self._origin, finding) for finding in findings]
        helpers = workers.helpers() if len(tasks) > _WORTH_SHARING else 0
        with room_for_syntax_trees(), workers.running(tasks, helpers) as positions:
            return [
                self._with_commit(finding, position) if position else finding
                for finding, position in zip(findings, positions, strict=True)
            ]

    def first_where(self, holds: Callable[[Context], bool], targets: Iterable[str]) -> Blame:
        """The commit from which a test about `targets` holds. It must not hold on `since`."""

        def probe(position: int) -> bool:
            return holds(self._prober.context_on(self._release(position)))

        return self._blame(self._bisect(probe, self._last, [set(map(_module_of, targets))]))

    def _origin(self, finding: Finding) -> int | None:
        """The position from which the finding is at any of its places."""
        first = self._first_with(finding, self._last)
        for elsewhere in self._prober.in_other_modules(finding):
            if first and first > 1:
                first = self._first_with(elsewhere, first - 1, may_widen=False) or first
        gc.collect(0)  # Each probe leaves a tracer behind, which refers to itself.
        return first

    def _first_with(self, finding: Finding, until: int, *, may_widen: bool = True) -> int | None:
        """None if the commit at `until` lacks the finding, or if `since` has it too."""
        read: set[str] = set()

        def has(position: int, *, is_wide: bool) -> bool:
            outcome = self._prober.check(finding, self._release(position), is_wide=is_wide)
            read.update(outcome.read)
            return is_among(finding, outcome.findings)

        # A few rules need more than the finding's own line or entry.
        for is_wide in (False, True)[: 1 + may_widen]:
            probe = partial(has, is_wide=is_wide)
            if probe(until):
                return None if probe(0) else self._bisect(probe, until, [_named_by(finding), read])
        return None

    def _bisect(
        self, probe: Callable[[int], bool], bad: int, suspects: Sequence[Collection[str]]
    ) -> int:
        """Try the commits that touch the first set of modules, then those that touch the next.

        The sets only steer the search. It ends when two neighbouring commits have been tried.
        """
        good = 0
        while bad - good > 1:
            between = range(good + 1, bad + 1)
            touching = (
                [at for at in between if not self._touched[at].isdisjoint(modules)]
                for modules in suspects
            )
            candidates = next(filter(None, touching), None) or between
            position = min(candidates[(len(candidates) - 1) // 2], bad - 1)
            good, bad = (good, position) if probe(position) else (position, bad)
        return bad

    def _with_commit(self, finding: Finding, position: int) -> Finding:
        name = str(self._release(position))
        return replace(finding, introduced=name, introduced_by=self._blame(position))

    def _blame(self, position: int) -> Blame:
        commit = self._commits[position]
        return Blame(commit.id, commit.title, commit.pull_request, commit.url, position)

    @cached_property
    def _prober(self) -> Prober:
        return Prober(self._context)

    @cached_property
    def _changes(self) -> list[list[FileChange]]:
        """What the commit at each position changed in vLLM's modules."""
        found = self._repository.changes(self._commits)
        changes = [[change for change in each if module_at(change.path)] for each in found]
        blobs = {change.after for change in chain(*changes) if change.after}
        self._repository.prefetch(self._commits, blobs)
        return [[], *changes]

    @cached_property
    def _touched(self) -> list[set[str | None]]:
        return [{module_at(change.path) for change in changes} for changes in self._changes]

    def _open(self, position: int) -> Release:
        since, commit = self._since, self._commits[position]
        if position in (0, self._last):
            return self._context.release if position else since
        if since.known_version == self._context.release.known_version:
            release = Release(since.root.with_name(commit.id), since.known_version, commit)
        else:
            release = release_at(commit)
        assert isinstance(since.package, CommitPackage)
        vars(release)["package"] = since.package.after(chain(*self._changes[: position + 1]))
        return release


def _named_by(finding: Finding) -> set[str]:
    """The modules of vLLM that a finding speaks of."""
    files = _UPSTREAM_FILE.findall(" ".join(note.place for note in finding.notes))
    return {*filter(None, map(module_at, files)), _module_of(finding.symbol or "")}


def _module_of(target: str) -> str:
    return target.partition(":")[0]
