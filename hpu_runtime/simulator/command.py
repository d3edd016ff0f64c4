"""`hpu-sim COMMAND...`: runs any program, and its children, on the simulator."""

import argparse
import os
import shutil
import signal
import sys
import sysconfig
from collections.abc import Sequence

from . import card, launch
from .errors import SimulatorError

# The statuses that `env` gives, so that a caller can tell them from the program's own.
_BAD_SETTING, _CANNOT_RUN, _NOT_FOUND = 125, 126, 127

_SETTINGS = """\
settings:
  HPU_PATCHES_SIM_CARD    gaudi3 (the default) or gaudi2
  HPU_PATCHES_SIM_MEMORY  GiB on each process's card (4 by default)
  HPU_PATCHES_SIM_STRICT  1 also refuses what a card may do but does not promise

example:
  hpu-sim pytest tests/
"""


def main(arguments: Sequence[str] | None = None) -> int:
    """Becomes the program, so that signals and the exit status are its own, or says why not."""
    command = _parse(arguments)
    try:
        chosen = card.from_environment()
        launch.check_command_settings()
    except SimulatorError as error:
        return _fail(str(error), _BAD_SETTING)
    # `.venv/bin/hpu-sim vllm` also works where that environment is not on PATH.
    name = command[0]
    program = shutil.which(name) or shutil.which(name, path=sysconfig.get_path("scripts")) or name
    if os.environ.get(card.ANNOUNCED) != chosen.announcement:
        print(chosen.announcement, file=sys.stderr, flush=True)
    # Python ignores these two, and a program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        # A Python finds its environment from its first argument, so that is the full path.
        os.execvpe(program, [program, *command[1:]], launch.command_environment(chosen))
    except FileNotFoundError:
        return _fail(f"There is no program {name!r}.", _NOT_FOUND)
    except OSError as error:
        return _fail(f"Cannot run {name!r}: {error.strerror}.", _CANNOT_RUN)


def _parse(arguments: Sequence[str] | None) -> list[str]:
    parser = argparse.ArgumentParser(
        prog="hpu-sim",
        usage="%(prog)s COMMAND...",
        description="Run a program, and its children, on a simulated Intel Gaudi.",
        epilog=_SETTINGS,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "command", nargs=argparse.REMAINDER, metavar="COMMAND", help="a program and its arguments"
    )
    command = parser.parse_args(arguments).command
    if command[:1] == ["--"]:
        del command[0]
    if not command or not command[0]:
        parser.error("name a program to run, as in `hpu-sim pytest`")
    return command


def _fail(message: str, status: int) -> int:
    print(f"hpu-sim: {message}", file=sys.stderr)
    return status
