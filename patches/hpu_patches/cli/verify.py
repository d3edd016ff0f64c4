"""`hpu-patches verify`: say what a vLLM release breaks, without importing it."""

import argparse
import sys
from pathlib import Path

from hpu_patches import settings
from hpu_patches.cli import common, report
from hpu_patches.lock import read_lock
from hpu_patches.manifest import load_manifest
from hpu_patches.manifest.selection import check_ids
from hpu_patches.repair.advice import advise, repairs_for
from hpu_patches.repair.fix import write_fixes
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
        "--fix",
        type=Path,
        metavar="FILE",
        help="add `alias` and `adapt` entries to this overlay, for what needs no code",
    )
    common.add_common_arguments(parser, formats=("text", "json", "github"))


def run(args: argparse.Namespace) -> int:
    context = _context(args)
    findings = advise(context, run_checks(context))
    added = write_fixes(args.fix, context, findings) if args.fix else 0
    _print(args.format, context, findings)
    if args.fix:
        # Standard output holds nothing but the JSON, or the annotations.
        stream = sys.stdout if args.format == "text" else sys.stderr
        left = [finding for finding in findings if not any(repairs_for(context, finding))]
        print(*report.fix_summary(args.fix, added, left), sep="\n", file=stream)
    return int(any(args.strict or finding.severity == "error" for finding in findings))


def _context(args: argparse.Namespace) -> Context:
    disabled = settings.disabled_ids()
    if args.source and not args.manifest:
        manifest = load_manifest(None, common.overlays_from(args))
    else:
        manifest = common.manifest_from(args)
        check_ids(manifest, disabled, settings.DISABLE_VARIABLE)
    lock = read_lock(manifest.path)
    release = open_release(args.vllm)
    since = open_release(args.since) if args.since is not None else None
    if since is None and lock and (nearest := lock.nearest(release.version)):
        since = None if nearest == release.version else open_release(str(nearest))
    return Context(manifest, release, since, args.source, disabled)


def _print(style: str, context: Context, findings: list[Finding]) -> None:
    release = str(context.release)
    if style == "json":
        common.print_json(report.as_report(release, findings))
        return
    console = common.console()
    for finding in findings:
        if style == "github":
            print(report.as_annotation(finding))
        else:
            console.print(report.as_text(finding), end="\n\n", soft_wrap=True)
    print(report.summary(release, str(context.since) if context.since else None, findings))
