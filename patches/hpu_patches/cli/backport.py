"""`hpu-patches backport`: turn an upstream fix into an overlay for a release that lacks it."""

import argparse
import re
import shlex
import sys
from dataclasses import replace
from pathlib import Path

from hpu_patches.cli import common, report
from hpu_patches.errors import InputError, printable
from hpu_patches.manifest import load_manifest
from hpu_patches.paths import STANDARD_OUTPUT, output_path, shown
from hpu_patches.repair.backport import Backport, Change, backport, from_commit, from_diff
from hpu_patches.repair.files import write_atomically
from hpu_patches.rules.checks import room_for_syntax_trees
from hpu_patches.rules.context import Context
from hpu_patches.sources.release import GIT_PREFIX
from hpu_patches.sources.repository import VLLM_URL, Commit

EXAMPLES = """
hpu-patches backport git:0a54df284 --out fix.yaml             # for the installed vLLM
hpu-patches backport 41234.diff --vllm 0.26.0 --out fix.yaml  # a pull request's diff
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "change", metavar="CHANGE", help="git:REV, git:A..B, or a file with a unified diff"
    )
    common.add_vllm_argument(parser)
    parser.add_argument(
        "--out",
        type=output_path,
        metavar="FILE",
        action=common.Once,
        required=True,
        help="the overlay to write, or - for standard output",
    )
    parser.add_argument("--force", action="store_true", help="replace FILE if it exists")


def run(args: argparse.Namespace) -> int:
    context = Context(load_manifest(None), common.open_vllm(args, args.vllm))
    with room_for_syntax_trees():
        change = _change(args, context)
        result = backport(change, context)
    if not result.overlay:
        _explain_failure(result, context)
        return 1
    _write(args, result.overlay)
    _tell(*(f"{entry['action']:7} {entry['target']}" for entry in result.entries))
    _tell(*(f"note: {note}" for note in result.notes))
    if change.left_out:
        _tell(f"Left out, since no server needs them: {', '.join(change.left_out)}")
    if args.out != STANDARD_OUTPUT:
        count = f"{len(result.entries)} {'entry' if len(result.entries) == 1 else 'entries'}"
        _tell(
            f"Wrote {count} for vLLM {context.release} to {shown(args.out)}. Read it, and then "
            f"lock it with `{_accept_command(args)}`."
        )
    return 0


def _change(args: argparse.Namespace, context: Context) -> Change:
    if args.change.startswith(GIT_PREFIX):
        return from_commit(_commit(args.change.removeprefix(GIT_PREFIX), args))
    if not Path(args.change).exists():
        raise InputError(
            f"there is no file {args.change}. Name a file with a diff, or a commit as git:REV."
        )
    return from_diff(Path(args.change), context)


def _commit(revision: str, args: argparse.Namespace) -> Commit:
    """For `A..B`, a commit that makes every change from A to B."""
    if found := re.fullmatch(r"(?:refs/)?pull/(\d+)/head", revision):
        raise InputError(
            f"git:{revision} is only the last commit of the pull request. For all of it, write "
            f"git:pull/{found[1]}/merge, or download {VLLM_URL}/pull/{found[1]}.diff."
        )
    repository = common.repository_from(args)
    first, dots, last = revision.partition("..")
    if not dots:
        return repository.commit(revision)
    since, until = repository.commit(first), repository.commit(last)
    try:
        repository.line(since, until)
    except InputError:
        raise InputError(
            f"git:{revision} is no range, since {first} does not lead to {last}."
        ) from None
    return replace(until, parents=(since.id,))


def _explain_failure(result: Backport, context: Context) -> None:
    if not result.obstacles:
        _tell(
            f"There is nothing to carry: vLLM {context.release} has this change already, or it "
            "changes no code that a server runs. No file was written."
        )
        return
    parts = report.counted(len(result.obstacles), "part")
    _tell(f"An overlay for vLLM {context.release} cannot carry {parts} of this change:")
    _tell(*(f"  {obstacle}" for obstacle in result.obstacles))
    _tell("Half of a fix can be worse than none, so no file was written.")


def _write(args: argparse.Namespace, overlay: str) -> None:
    content = overlay.encode()
    is_taken = args.out != STANDARD_OUTPUT and args.out.is_file()
    # The file may be an overlay with other fixes, or one that somebody has edited since.
    if is_taken and not args.force and args.out.read_bytes() not in (b"", content):
        raise InputError(f"{args.out} exists. Name another file, or replace it with --force.")
    write_atomically(args.out, content)


def _accept_command(args: argparse.Namespace) -> str:
    words = ["hpu-patches", "accept", "--overlay", shown(args.out)]
    words += ["--vllm", args.vllm] if args.vllm else []
    if args.vllm and args.vllm.startswith(GIT_PREFIX):
        words += ["--vllm-repo", common.repository_from(args).name]
    return shlex.join(words)


def _tell(*lines: str) -> None:
    """Standard output is left for the overlay."""
    sys.stderr.writelines(f"{printable(line)}\n" for line in lines)
