"""The releases that lie between `--since` and `--vllm`, and which of them brought a finding."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise

from packaging.version import Version

from hpu_patches.errors import InputError
from hpu_patches.repair.blame import History
from hpu_patches.repair.places import is_among
from hpu_patches.repair.successors import Lineage, Step
from hpu_patches.rules.checks import check_all, run_checks
from hpu_patches.rules.context import Context
from hpu_patches.rules.findings import Blame, Checked, Finding
from hpu_patches.sources import Release, cached_versions, open_release, published_versions


class Route:
    """The stops from just after `since` to the release that is checked, which is the last.

    A stop is downloaded and checked only when somebody asks for it. Between two commits there is
    one stop, and `history` has what lies before it.
    """

    def __init__(self, context: Context, outward: "Route | None" = None) -> None:
        """`outward` is given for the way back from the end of another route."""
        self.outward = outward
        self.context, self.since = context, context.since or context.release
        #: Why releases may be missing, if the package index could not list them.
        self.gap: str | None = None
        first, last = self.since.known_version, context.release.known_version
        self.is_downgrade = bool(first and last and last < first)
        self.is_by_commit = bool(context.since and context.since.commit and context.release.commit)
        self._between = []
        if first and last and first != last and not self.is_by_commit:
            self._between = self._versions_between(first, last)
        self._releases = {len(self._between): context.release}
        self._checked: dict[int, Checked] = {}

    def __len__(self) -> int:
        return len(self._between) + 1

    def release(self, stop: int) -> Release:
        if stop not in self._releases:
            self._releases[stop] = open_release(str(self._between[stop]))
        return self._releases[stop]

    def context_at(self, stop: int) -> Context:
        """The plugin on one stop, still compared with `since`."""
        release = self.release(stop)
        if release == self.context.release:
            return self.context
        return replace(self.context, release=release)

    def lineage_to(self, stop: int) -> Lineage:
        return self._lineage.first(stop + 1)

    @cached_property
    def _lineage(self) -> Lineage:
        releases = [self.since, *map(self.release, range(len(self)))]
        return lineage_of(self.context, releases)

    def checked_at(self, stop: int) -> Checked:
        if stop not in self._checked:
            self._checked[stop] = check_all(self.context_at(stop))
        return self._checked[stop]

    def findings_at(self, stop: int) -> Sequence[Finding]:
        return self.checked_at(stop).findings

    @cached_property
    def history(self) -> History:
        """The commits of a route `is_by_commit`. Raises InputError if no line joins its ends."""
        return History(self.context)

    def first_where(self, holds: Callable[[Context], bool], names: Iterable[str]) -> Blame | None:
        """The commit at which something starts to hold. On the way back, the one that ended it."""
        if self.outward:
            return self.outward.history.first_where(lambda context: not holds(context), names)
        return self.history.first_where(holds, names)

    def bisected(self, findings: Sequence[Finding]) -> list[Finding]:
        """The findings, each with the release that has it where the release before does not."""
        if self.is_by_commit:
            return self.history.blamed(findings)
        # With `--source`, what the earlier release had already is not reported at all.
        old = [] if self.context.source or not findings else run_checks(self.context.on(self.since))
        return [
            finding
            if is_among(finding, old)
            else replace(finding, introduced=self._origin(finding))
            for finding in findings
        ]

    def _origin(self, finding: Finding) -> str:
        stops = range(len(self) - 1)
        stop = bisect_left(stops, True, key=lambda stop: is_among(finding, self.findings_at(stop)))
        return str(self.release(stop))

    def _versions_between(self, first: Version, last: Version) -> list[Version]:
        try:
            known = published_versions()
        except InputError as error:
            known, self.gap = cached_versions(), str(error)
        low, high = sorted((first, last))
        between = {v for v in known if low < v < high and v.public == v.base_version}
        return sorted(between, reverse=self.is_downgrade)


def lineage_of(context: Context, releases: Sequence[Release]) -> Lineage:
    """The way through these releases, whose indexes hold the plugin as it is written too."""
    indexes = [context.on(release).index for release in releases]
    neighbours = (_are_neighbours(*pair) for pair in pairwise(releases))
    return Lineage(
        [Step(*pair, near) for pair, near in zip(pairwise(indexes), neighbours, strict=True)]
    )


def _are_neighbours(first: Release, second: Release) -> bool:
    """A patch release changes little, so only a whole minor release between two is a gap."""
    a, b = first.known_version, second.known_version
    return not (a and b) or (a.major == b.major and abs(a.minor - b.minor) <= 1)
