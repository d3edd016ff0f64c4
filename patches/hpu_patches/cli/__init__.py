"""The `hpu-patches` command.

A command is a module of this package with `add_arguments(parser)` and `run(args) -> int`, named in
COMMANDS. If it prints JSON, its `SCHEMA` is the pydantic model of that output. Its `EXAMPLES`
end its `--help`.
"""

import argparse
import errno
import importlib
import importlib.metadata
import io
import os
import sys
import textwrap
from collections.abc import Sequence

from hpu_patches.errors import InputError, did_you_mean, printable

COMMANDS = {
    "list": "show every entry, and whether and why it applies",
    "verify": "say what a vLLM release breaks, without importing it",
    "accept": "record reviewed upstream code in the lock file",
    "explain": "show an entry's reason, range, code and upstream history",
    "matrix": "show entries against releases",
    "scan": "draft a manifest from a plugin's imperative patches",
    "backport": "turn an upstream fix into an overlay for a release that lacks it",
    "doctor": "start the real loader here and report what it did",
}
_OUT_OF_MEMORY = "out of memory, so the command did not finish"
# How the dynamic linker and `threading` put it.
_NO_MEMORY = ("failed to map segment", "can't start new thread")


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        args = _parse(sys.argv[1:] if argv is None else argv)
        status = args.run(args)
        sys.stdout.flush()
        return status
    except InputError as error:
        return _fail(str(error))
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        _discard_output()  # The reader has gone, as `head` does.
        return 141
    except Exception as error:
        cause = _fault_of_the_machine(error)
        if cause is None:
            raise
    # Out here the exception is gone, and so is the memory that its frames held.
    return _fail(cause)


def _fault_of_the_machine(error: BaseException | None) -> str | None:
    """The message for a failure that is no bug: a full disk, a loop of links, or no memory."""
    if error is None:
        return None
    if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
        return _OUT_OF_MEMORY
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, (ImportError, RuntimeError)) and any(s in str(error) for s in _NO_MEMORY):
        return f"{_OUT_OF_MEMORY} ({error})"
    # Before Python 3.13, pathlib turns a loop of links into a RuntimeError.
    return _fault_of_the_machine(error.__context__) if isinstance(error, RuntimeError) else None


def _fail(message: str) -> int:
    try:
        sys.stdout.flush()
    except OSError:
        _discard_output()
    for line in message.split("\n"):
        print(("" if line.startswith(" ") else "error: ") + printable(line), file=sys.stderr)
    return 2


def _discard_output() -> None:
    """Python would try to write what is left, and complain again, when it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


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
            if examples := getattr(module, "EXAMPLES", None):
                command.epilog = f"examples:\n{textwrap.indent(examples.strip(), '  ')}"
                command.formatter_class = argparse.RawDescriptionHelpFormatter
            command.set_defaults(run=module.run)
    return parser.parse_args(argv)
