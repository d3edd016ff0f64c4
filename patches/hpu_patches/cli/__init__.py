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
from collections.abc import Collection, Sequence

from hpu_patches.errors import InputError, did_you_mean, printable

COMMANDS = {
    "list": "show every entry, and whether and why it applies",
    "verify": "say what a vLLM release or commit breaks, without importing it",
    "accept": "record reviewed upstream code in the lock file",
    "explain": "show an entry's reason, range, code and upstream history",
    "matrix": "show entries against releases",
    "scan": "draft a manifest from a plugin's imperative patches",
    "backport": "turn an upstream fix into an overlay for a release that lacks it",
    "doctor": "start the real loader here and report what it did",
    "selftest": "compare the installed vLLM's answers with those of transformers",
    "cache": "show, prune or clear the cache",
    "completion": "print a script for a shell's completion",
}
_EXAMPLES = """
hpu-patches verify path/to/plugin --since 0.26.0 --vllm latest
hpu-patches explain call-mismatch
hpu-patches verify --help
"""
_OUT_OF_MEMORY = "out of memory, so the command did not finish"
# How the dynamic linker and `threading` put it.
_NO_MEMORY = ("failed to map segment", "can't start new thread")


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        args = _parse(sys.argv[1:] if argv is None else argv)
        if args.command != "cache":
            from hpu_patches.sources.pruning import prune_now_and_then  # `--help` need not wait.

            prune_now_and_then()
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
    chosen = argv[0] if argv else ""
    parser, _ = make_parser([chosen])
    if chosen and chosen not in COMMANDS and (hint := did_you_mean(chosen, COMMANDS)):
        parser.error(f"unknown command `{printable(chosen)}`.{hint}")
    args, unknown = parser.parse_known_args(argv)
    if "passed_on" not in args:  # A command that sets this takes another program's options too.
        return parser.parse_args(argv)
    args.passed_on = unknown
    return args


def make_parser(
    loaded: Collection[str],
) -> tuple[argparse.ArgumentParser, list[argparse.ArgumentParser]]:
    """The parser, and that of each command. Only the `loaded` commands are imported."""
    parser = argparse.ArgumentParser(
        prog="hpu-patches",
        description="Declare a vLLM plugin's patches in a manifest, and check them against vLLM.",
        epilog=f"{_examples(_EXAMPLES)}\n\nExit status: 0 clean, 1 errors found, 2 unusable input.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    version = importlib.metadata.version("hpu-patches")
    parser.add_argument("--version", action="version", version=f"%(prog)s {version}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{name}: {summary}.")
        if name in loaded:
            module = importlib.import_module(f"{__name__}.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
            if examples := getattr(module, "EXAMPLES", None):
                command.epilog = _examples(examples)
                command.formatter_class = argparse.RawDescriptionHelpFormatter
    return parser, [*commands.choices.values()]


def _examples(lines: str) -> str:
    return f"examples:\n{textwrap.indent(lines.strip(), '  ')}"
