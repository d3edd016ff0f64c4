"""Check one target: run the rules, set aside what the user has, and write the repairs."""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hpu_patches.cli import baseline, mending
from hpu_patches.cli.ignores import Ignores
from hpu_patches.cli.report import Review, counted, in_order
from hpu_patches.cli.targets import Target
from hpu_patches.errors import InputError
from hpu_patches.paths import described, shown
from hpu_patches.repair.advice import advise, still_standing
from hpu_patches.repair.remedies import remedies_for
from hpu_patches.repair.route import Route
from hpu_patches.rules.checks import check_all
from hpu_patches.rules.findings import Finding
from hpu_patches.rules.target_changed import with_wrappers_joined


@dataclass
class Reviewer:
    args: argparse.Namespace
    target: Target
    ignores: Ignores
    #: Whether this is the command's only target. Otherwise a row may be for another one.
    is_alone: bool
    _notes: list[str] = field(default_factory=list)
    _rows: list[baseline.Row] = field(default_factory=list)

    def review(self) -> Review:
        args, context = self.args, self.target.context
        self._read_baseline()
        wants_origins = args.bisect or args.fix or args.format == "markdown"
        route = self._route() if wants_origins or args.diff else None
        if route and route.is_by_commit and wants_origins:
            _ = route.history  # It refuses a `--since` that is no ancestor, before the long work.
        found, unresolved = route.checked_at(len(route) - 1) if route else check_all(context)
        findings = self._not_set_aside(found)
        if route and context.since and wants_origins:
            findings = route.bisected(findings)
        findings = in_order(with_wrappers_joined(context, advise(context, findings, route)))
        review = Review(context, findings, self.target.choices, self._notes, unresolved)
        if route:
            review.repairs = list(self._repair(route))
        if route and args.format == "markdown":
            review.remedies = remedies_for(route, findings)
        return review

    def _read_baseline(self) -> None:
        path, is_update = self.target.baseline, self.args.update_baseline
        if is_update and not path:
            raise InputError("--update-baseline needs --baseline FILE, which is the file to write.")
        if path:
            self._rows = baseline.read_baseline(path, may_be_missing=is_update)

    def _route(self) -> Route:
        context = self.target.context
        if self.args.bisect and context.since is None:
            raise InputError("--bisect needs a release to start from. Name one with --since.")
        route = Route(context)
        if route.gap:
            self._notes.append(
                f"Only cached releases were tried, so some may be missing: {route.gap}"
            )
        if context.since and bool(context.since.commit) != bool(context.release.commit):
            self._notes.append("To name pull requests, give both --since and --vllm as git:REV.")
        return route

    def _not_set_aside(self, found: Sequence[Finding]) -> list[Finding]:
        context, path = self.target.context, self.target.baseline
        findings, silenced = self.ignores.apply(still_standing(context, found) if path else found)
        if silenced:
            self._notes.append(f"Ignore comments silence {counted(silenced, 'place')}.")
        kept = self.target.exclusions.apply(findings)
        if hidden := len(findings) - len(kept):
            self._notes.append(
                f"Ignored kinds and excluded paths hide {counted(hidden, 'finding')}."
            )
        if context.selection.tests and not context.plugin.tests:
            self._notes.append("No folder of tests was found beside the plugin.")
        return self._not_in_baseline(path, kept) if path else kept

    def _not_in_baseline(self, path: Path, findings: list[Finding]) -> list[Finding]:
        plugin = self.target.context.plugin
        if self.args.update_baseline:
            self._rows = baseline.update_baseline(path, self._rows, findings, plugin)
            self._notes.append(f"Wrote {counted(len(self._rows), 'row')} to {described(path)}.")
        new, stale = baseline.compare(self._rows, findings, plugin)
        if hidden := len(findings) - len(new):
            self._notes.append(f"The baseline hides {counted(hidden, 'finding')}.")
        if stale and self.is_alone:
            self._notes += _about_stale_rows(path, stale)
        return new

    def _repair(self, route: Route) -> Iterator[str]:
        def wanted(findings: Sequence[Finding]) -> list[Finding]:
            kept = self.target.exclusions.apply(self.ignores.apply(findings)[0])
            return baseline.compare(self._rows, kept, route.context.plugin).new

        args = self.args
        if route.context.baseline is None and (args.fix or args.diff):
            yield "Most repairs need an earlier release to compare with. Name one with --since."
        if args.fix and not args.ranged:
            yield from mending.write_overlay(args.fix, route, wanted)
        if args.diff:
            yield from mending.write_edits(
                args.diff, route, wanted, args.fix if args.ranged else None
            )


def _about_stale_rows(path: Path, stale: Sequence[baseline.Row]) -> Iterator[str]:
    yield f"{shown(path)} has {counted(len(stale), 'stale row')}, which --update-baseline removes:"
    for row in stale:
        subject = row.symbol or row.entry or ", ".join(row.names)
        files = [f"{counted(n, 'place')} in {file}" for file, n in row.files.items() if file]
        yield f"  stale: {row.kind} {subject}" + (f" ({', '.join(files)})" if files else "")
