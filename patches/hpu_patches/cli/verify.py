"""`hpu-patches verify`: say what a vLLM release breaks, without importing it."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from hpu_patches import settings
from hpu_patches.cli import baseline, common, github, mending, report
from hpu_patches.cli.ignores import apply_ignores
from hpu_patches.errors import InputError, printable
from hpu_patches.lock import read_lock
from hpu_patches.manifest import load_manifest
from hpu_patches.manifest.selection import check_ids, retirement_warnings
from hpu_patches.repair.advice import advise, still_standing
from hpu_patches.repair.route import Route
from hpu_patches.rules.checks import run_checks
from hpu_patches.rules.context import Context
from hpu_patches.rules.findings import Finding
from hpu_patches.sources import open_release

SCHEMA = report.Report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_vllm_argument(parser)
    parser.add_argument(
        "--since",
        metavar="V",
        help="the release to compare with, given like --vllm "
        "(default: the nearest release in the lock file)",
    )
    parser.add_argument(
        "--source",
        type=Path,
        metavar="DIR",
        help="check this plugin's package in place of ours; it needs no manifest",
    )
    parser.add_argument("--strict", action="store_true", help="exit with 1 on warnings too")
    parser.add_argument(
        "--verbose", action="store_true", help="show upstream's diffs and every location"
    )
    parser.add_argument(
        "--baseline", type=Path, metavar="FILE", help="report only what this file does not list"
    )
    parser.add_argument(
        "--update-baseline",
        action="store_true",
        help="write every finding to the file that --baseline names",
    )
    parser.add_argument(
        "--bisect", action="store_true", help="find the release that brought each finding"
    )
    parser.add_argument(
        "--fix",
        type=Path,
        metavar="FILE",
        help="add entries to this overlay, for what can be mended without code",
    )
    parser.add_argument(
        "--diff",
        type=Path,
        metavar="FILE",
        help="write edits to the plugin's source as a patch for `git apply`",
    )
    common.add_common_arguments(parser, formats=("text", "json", "github"))


def run(args: argparse.Namespace) -> int:
    if args.update_baseline and not args.baseline:
        raise InputError("--update-baseline needs --baseline FILE, which is the file to write.")
    rows = []
    if args.baseline:
        rows = baseline.read_baseline(args.baseline, may_be_missing=args.update_baseline)
    context = _context(args)
    if args.bisect and context.since is None:
        raise InputError("--bisect needs a release to start from. Name one with --since.")

    found = run_checks(context)
    findings, silenced = apply_ignores(still_standing(context, found) if args.baseline else found)
    notes = [f"Ignore comments silence {report.counted(silenced, 'place')}."] if silenced else []
    if args.update_baseline:
        rows = baseline.update_baseline(args.baseline, rows, findings, context.plugin)
        notes.append(f"Wrote {report.counted(len(rows), 'row')} to {report.shown(args.baseline)}.")
    if args.baseline:
        new, stale = baseline.compare(rows, findings, context.plugin)
        notes += _baseline_notes(args.baseline, len(findings) - len(new), stale)
        findings = new
    route = None
    if args.bisect or args.fix or args.diff:
        route = Route(context, found)
        if route.gap:
            notes.append(f"Only cached releases were tried, so some may be missing: {route.gap}")
    if route and context.since and (args.bisect or args.fix):
        findings = route.bisected(findings)

    findings = report.in_order(advise(context, findings, route))
    outcome = list(_mend(args, route, rows)) if route else []
    _print(args, context, findings, list(map(printable, notes)))
    # Standard output holds nothing but the JSON, or the annotations.
    stream = sys.stdout if args.format == "text" else sys.stderr
    stream.writelines(f"{printable(line)}\n" for line in outcome)
    return int(any(args.strict or finding.severity == "error" for finding in findings))


def _context(args: argparse.Namespace) -> Context:
    disabled = settings.disabled_ids()
    if args.source and not args.manifest:
        manifest = load_manifest(None, common.overlays_from(args))
    else:
        manifest = common.manifest_from(args)
        check_ids(manifest, disabled, settings.DISABLE_VARIABLE)
        for warning in retirement_warnings(manifest, disabled):
            print(f"warning: {warning}", file=sys.stderr)
    lock = read_lock(manifest.path)
    release = common.open_vllm(args, args.vllm)
    since = common.open_vllm(args, args.since) if args.since is not None else None
    if since is None and lock and (nearest := lock.nearest(release.version)):
        since = None if nearest == release.version else open_release(str(nearest))
    return Context(manifest, release, since, args.source, disabled)


def _mend(args: argparse.Namespace, route: Route, rows: Sequence[baseline.Row]) -> Iterator[str]:
    def wanted(findings: Sequence[Finding]) -> list[Finding]:
        return baseline.compare(rows, apply_ignores(findings)[0], route.context.plugin).new

    if route.context.baseline is None and (args.fix or args.diff):
        yield "Most repairs need an earlier release to compare with. Name one with --since."
    if args.fix:
        yield from mending.write_overlay(args.fix, route, wanted)
    if args.diff:
        yield from mending.write_edits(args.diff, route, wanted)


def _baseline_notes(path: Path, hidden: int, stale: Sequence[baseline.Row]) -> Iterator[str]:
    if hidden:
        yield f"The baseline hides {report.counted(hidden, 'finding')}."
    if stale:
        rows = report.counted(len(stale), "stale row")
        yield f"{report.shown(path)} has {rows}, which --update-baseline removes:"
    for row in stale:
        subject = row.symbol or row.entry or ", ".join(row.names)
        files = [f"{report.counted(n, 'place')} in {file}" for file, n in row.files.items() if file]
        yield f"  stale: {row.kind} {subject}" + (f" ({', '.join(files)})" if files else "")


def _print(
    args: argparse.Namespace, context: Context, findings: Sequence[Finding], notes: list[str]
) -> None:
    unread = report.left_out(context.plugin, verbose=args.verbose)
    closing = [*notes, *unread, report.summary(context, findings)]
    if args.format == "text":
        console = common.console()
        for line in report.as_text(findings, verbose=args.verbose):
            console.print(line, soft_wrap=True)
        print(*closing, sep="\n")
    elif args.format == "github":
        print(*map(github.annotation, findings), *closing, sep="\n")
        github.write_step_summary(findings, closing, args.verbose)
    else:
        common.print_json(report.as_json(context, findings))
        sys.stderr.writelines(f"{note}\n" for note in notes)
