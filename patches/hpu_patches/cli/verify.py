"""`hpu-patches verify`: say what a vLLM release or commit breaks, without importing it."""

import argparse
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path

from hpu_patches.cli import common, github, markdown, report, sarif
from hpu_patches.cli.ignores import Ignores
from hpu_patches.cli.report import Review
from hpu_patches.cli.review import Reviewer
from hpu_patches.cli.targets import Target, targets_of
from hpu_patches.errors import InputError, printable
from hpu_patches.paths import STANDARD_OUTPUT, output_path

SCHEMA = report.Report
EXAMPLES = """
hpu-patches verify                                 # this folder's plugin, on the installed vLLM
hpu-patches verify acme --since 0.26.0 --vllm latest
hpu-patches verify acme --since git:main~200 --vllm git:main --bisect --tests
hpu-patches verify --overlay hotfix.yaml           # only a hot-fix
hpu-patches verify acme --since 0.26.0 --vllm 0.27.1 --diff - | git apply
"""
_FORMATS = ("text", "json", "github", "markdown", "sarif")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folders",
        nargs="*",
        type=Path,
        metavar="DIR",
        help="a plugin's project, package or file (default: the current folder's project)",
    )
    parser.add_argument(
        "--source", type=Path, metavar="DIR", action="append", default=[], help="the same as DIR"
    )
    common.add_common_arguments(parser, formats=_FORMATS)
    parser.add_argument("--bundled", action="store_true", help="check the bundled manifest")
    parser.add_argument(
        "--tests", action=argparse.BooleanOptionalAction, help="read the plugin's tests too"
    )
    _add_releases(parser.add_argument_group("which vLLM"))
    _add_reporting(parser.add_argument_group("what is reported"))
    _add_repairs(parser.add_argument_group("repairs (FILE may be - for standard output)"))


def _add_releases(group: argparse._ArgumentGroup) -> None:
    group.add_argument(
        "--vllm",
        metavar="V",
        action="append",
        help=f"{common.RELEASE_FORMS} "
        "(repeatable; default: the project's setting, or the installed vLLM)",
    )
    group.add_argument(
        "--since",
        metavar="V",
        action=common.Once,
        help="the vLLM to compare with, given like --vllm "
        "(default: the project's setting, or the nearest release in the lock file)",
    )
    common.add_repository_argument(group)
    group.add_argument(
        "--bisect", action="store_true", help="find the release or commit behind each finding"
    )


def _add_reporting(group: argparse._ArgumentGroup) -> None:
    group.add_argument("--strict", action="store_true", help="exit with 1 on warnings too")
    group.add_argument(
        "--verbose", action="store_true", help="show upstream's diffs and every location"
    )
    for flag, metavar, text in (
        ("--ignore", "KIND", "leave out this kind of finding (repeatable)"),
        (
            "--exclude",
            "PATH",
            "leave out findings in this path, given as in .gitignore (repeatable)",
        ),
    ):
        group.add_argument(flag, metavar=metavar, action="append", default=[], help=text)
    _add_file(group, "--baseline", "report only what this file does not list")
    group.add_argument(
        "--update-baseline", action="store_true", help="write every finding to the baseline"
    )


def _add_repairs(group: argparse._ArgumentGroup) -> None:
    _add_file(group, "--fix", "add entries to this overlay, for what can be mended without code")
    _add_file(group, "--diff", "write edits to the plugin's source as a patch for `git apply`")
    group.add_argument(
        "--ranged",
        action="store_true",
        help="with both: edit for --vllm, and write the entries that reach back to --since",
    )


def _add_file(group: argparse._ArgumentGroup, flag: str, text: str) -> None:
    group.add_argument(flag, type=output_path, metavar="FILE", action=common.Once, help=text)


def run(args: argparse.Namespace) -> int:
    piped = [args.fix, args.diff, args.baseline].count(STANDARD_OUTPUT)
    if piped > 1:
        raise InputError("only one of --fix, --diff and --baseline can go to standard output.")
    if args.ranged and not (args.fix and args.diff):
        raise InputError("--ranged writes two files. Name them with --diff and --fix.")
    targets = targets_of(args)
    _refuse_one_file_for_several(args, targets)
    ignores = Ignores()
    reviews = [Reviewer(args, target, ignores, len(targets) == 1).review() for target in targets]
    reviews[-1].notes += ignores.about_unused(targets, verbose=args.verbose)
    # A file that goes to standard output has it to itself.
    with redirect_stdout(sys.stderr if piped else sys.stdout):
        _print(args, reviews)
    findings = (finding for review in reviews for finding in review.findings)
    return int(any(args.strict or finding.severity == "error" for finding in findings))


def _refuse_one_file_for_several(args: argparse.Namespace, targets: Sequence[Target]) -> None:
    writers = {"--fix": args.fix, "--diff": args.diff, "--update-baseline": args.update_baseline}
    for flag in (flag for flag, value in writers.items() if value and len(targets) > 1):
        raise InputError(
            f"{flag} writes a file for one project on one vLLM, and several were named. "
            "Run it for each."
        )


def _print(args: argparse.Namespace, reviews: Sequence[Review]) -> None:
    if args.format in ("text", "github"):
        for number, review in enumerate(reviews):
            if number:
                print()
            (_print_text if args.format == "text" else _print_annotations)(review, args.verbose)
        return
    if args.format == "json":
        common.print_json(report.as_json(reviews))
    elif args.format == "sarif":
        print(sarif.log(reviews))
    else:
        print(markdown.description(reviews, verbose=args.verbose))
    # Standard output holds nothing but the document.
    for review in reviews:
        sys.stderr.writelines(f"{printable(line)}\n" for line in (*review.notes, *review.repairs))


def _print_text(review: Review, verbose: bool) -> None:
    console = common.console()
    for line in report.as_text(review.findings, verbose=verbose):
        console.print(line, soft_wrap=True)
    print(*report.closing(review, verbose=verbose), *map(printable, review.repairs), sep="\n")


def _print_annotations(review: Review, verbose: bool) -> None:
    closing = report.closing(review, verbose=verbose)
    print(*map(github.annotation, review.findings), *closing, sep="\n")
    github.write_step_summary(review.findings, closing, verbose)
    sys.stderr.writelines(f"{printable(line)}\n" for line in review.repairs)
