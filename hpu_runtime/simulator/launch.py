"""Lets Python find the simulated `habana_frameworks`: in this process, or in a command's."""

import os
import sys
from collections.abc import Mapping
from importlib.machinery import PathFinder
from pathlib import Path

from . import card
from .errors import SimulatorError

# It is on no environment's path, so installing hpu-patches cannot hide Intel's package.
BRIDGE = Path(__file__).with_name("bridge")
_PACKAGE = "habana_frameworks"


def is_under_command() -> bool:
    """Whether `hpu-sim` started this process, or one of its ancestors."""
    return card.ANNOUNCED in os.environ


def autoload_is_off() -> bool:
    return os.environ.get("PT_HPU_AUTOLOAD", "").strip() == "0"


def check_command_settings() -> None:
    """Refuses what `hpu-sim` cannot honour. Each process checks for itself too."""
    if os.environ.get("PT_HPU_LAZY_MODE", "").strip() not in ("", "0"):
        raise SimulatorError(
            "PT_HPU_LAZY_MODE asks for lazy mode, which is not simulated. "
            "Unset the variable, or set it to 0."
        )
    # An outer `hpu-sim` may have put another installation's copy on the path.
    others = [entry for entry in sys.path if Path(entry).parts[-3:] != BRIDGE.parts[-3:]]
    real = PathFinder.find_spec(_PACKAGE, others)
    if real is not None and not autoload_is_off():
        folder = next(iter(real.submodule_search_locations or ()), real.origin)
        raise SimulatorError(
            f"Habana's own software is installed, in {folder}, and the simulator would hide it. "
            "Set PT_HPU_AUTOLOAD=0 to simulate a card on a Gaudi image."
        )


def command_environment(chosen: card.Card) -> Mapping[str, str]:
    """This process's variables, and those that put a program and its children on the simulator."""
    paths = [str(BRIDGE), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(paths), card.ANNOUNCED: chosen.announcement}


def expose_in_this_process() -> None:
    """Call it after importing torch, which on a Gaudi image may load Habana's own software."""
    if getattr(sys.modules.get(_PACKAGE), "__simulated__", False):
        return
    if f"{_PACKAGE}.torch" in sys.modules or hasattr(sys.modules["torch"], "hpu"):
        raise SimulatorError(
            "Habana's software already drives the hpu device in this process. "
            "Set PT_HPU_AUTOLOAD=0 to simulate a card on a Gaudi image."
        )
    # Even with autoloading off, torch has imported the package that holds its entry point.
    for name in [name for name in sys.modules if name.partition(".")[0] == _PACKAGE]:
        del sys.modules[name]
    sys.path.insert(0, str(BRIDGE))
