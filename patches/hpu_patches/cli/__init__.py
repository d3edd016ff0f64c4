"""The `hpu-patches` command.

A command is a module of this package with `add_arguments(parser)` and `run(args) -> int`, named in
COMMANDS. If it prints JSON, its `SCHEMA` is the pydantic model of that output.
"""

import argparse
import importlib
import importlib.metadata
import io
import os
import sys
from collections.abc import Sequence

from hpu_patches.errors import InputError, did_you_mean, printable

COMMANDS = {
    "list": "show every entry, and whether and why it applies",
    "verify": "say what a vLLM release breaks, without importing it",
    "accept": "record reviewed upstream code in the lock file",
    "explain": "show an entry's reason, range, code and upstream history",
    "matrix": "show entries against releases",
    "scan": "draft a manifest from a plugin's imperative patches",
    "doctor": "start the real loader here and report what it did",
}


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        args = _parse(sys.argv[1:] if argv is None else argv)
        status = args.run(args)
        sys.stdout.flush()
        return status
    except InputError as error:
        for line in str(error).split("\n"):
            prefix = "" if line.startswith(" ") else "error: "
            print(prefix + printable(line), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="hpu-patches",
        description="Inspect and verify the manifest of a vLLM plugin's patches.",
        epilog="Exit status: 0 clean, 1 errors found, 2 unusable input.",
    )
    version = importlib.metadata.version("hpu-patches")
    parser.add_argument("--version", action="version", version=f"%(prog)s {version}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    chosen = argv[0] if argv else ""
    if chosen and chosen not in COMMANDS and (hint := did_you_mean(chosen, COMMANDS)):
        parser.error(f"unknown command `{printable(chosen)}`.{hint}")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{name}: {summary}.")
        if name == chosen:
            module = importlib.import_module(f"{__name__}.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    return parser.parse_args(argv)
