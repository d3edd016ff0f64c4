"""Which card is simulated, and the settings that choose it."""

import math
import os
from dataclasses import dataclass

from . import native
from .errors import SimulatorError

GIB = 2**30
# `hpu-sim` leaves its announcement here. That tells its children where they run, and what is said.
ANNOUNCED = "_HPU_SIM_ANNOUNCED"
STRICT_NOTE = " (Refused because of HPU_PATCHES_SIM_STRICT.)"
_CARDS_IN_A_SERVER = 8


@dataclass(frozen=True)
class Card:
    generation: str
    memory_bytes: int
    strict: bool = False
    """Whether to refuse what a card may do but does not promise."""
    may_overdraw: bool = False
    """Whether `memory_bytes` is only what the card reports, and a real card's size is the limit.

    A program that sizes itself to the card then stays small, and no other is refused memory that
    a card would give it.
    """

    @property
    def memory_limit(self) -> int:
        if self.strict or not self.may_overdraw:
            return self.memory_bytes
        return (96 if self.generation == "gaudi2" else 128) * GIB

    @property
    def fp8_max(self) -> float:
        return 240.0 if self.generation == "gaudi2" else 448.0

    @property
    def announcement(self) -> str:
        name = self.generation.replace("gaudi", "Gaudi ")
        return (
            f"The hpu device is SIMULATED: a {name} with {self.memory_bytes / GIB:g} GiB, running "
            f"on the CPU{' in strict mode' if self.strict else ''}. No card is in use."
        )


def parse_generation(value: str, source: str) -> str:
    generation = value.strip().lower()
    if generation not in ("gaudi2", "gaudi3"):
        raise SimulatorError(f"{source} must be gaudi2 or gaudi3, not {value!r}.")
    return generation


def parse_memory(value: str | float, source: str) -> int:
    try:
        size = float(value) * GIB
    except ValueError:
        size = math.nan
    if not 1 <= size < 2**63:
        raise SimulatorError(f"{source} must be a positive number of GiB, not {value!r}.")
    return int(size)


def _parse_switch(value: str, source: str) -> bool:
    word = value.strip().lower()
    if word not in ("", "0", "false", "no", "off", "1", "true", "yes", "on"):
        raise SimulatorError(f"{source} must be 0 or 1, not {value!r}.")
    return word in ("1", "true", "yes", "on")


def from_environment() -> Card:
    generation, memory = "HPU_PATCHES_SIM_CARD", "HPU_PATCHES_SIM_MEMORY"
    strict = "HPU_PATCHES_SIM_STRICT"
    return Card(
        parse_generation(os.environ.get(generation) or "gaudi3", generation),
        parse_memory(os.environ.get(memory) or 4, memory),
        _parse_switch(os.environ.get(strict, ""), strict),
        may_overdraw=ANNOUNCED in os.environ and not os.environ.get(memory),
    )


def visible_modules() -> list[str]:
    """The ids of the cards that a job may use. `hpu-sim` simulates a whole server."""
    if visible := os.environ.get("HABANA_VISIBLE_MODULES"):
        return visible.split(",")
    return [str(module) for module in range(_CARDS_IN_A_SERVER if ANNOUNCED in os.environ else 1)]


_current: Card | None = None


def current() -> Card:
    if _current is None:
        raise SimulatorError("The simulated hpu device is not installed. Call install() first.")
    return _current


def select(card: Card) -> None:
    global _current
    native.library().set_fp8_max(card.fp8_max)
    native.library().set_memory_limit(card.memory_limit)
    native.library().set_strict(card.strict)
    _current = card
