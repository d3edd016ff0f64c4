"""Which card is simulated, and the settings that choose it."""

import math
import os
from dataclasses import dataclass

from .errors import SimulatorError

GIB = 2**30


@dataclass(frozen=True)
class Card:
    generation: str
    memory_bytes: int

    @property
    def fp8_max(self) -> float:
        return 240.0 if self.generation == "gaudi2" else 448.0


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


def from_environment() -> Card:
    generation, memory = "HPU_PATCHES_SIM_CARD", "HPU_PATCHES_SIM_MEMORY"
    return Card(
        parse_generation(os.environ.get(generation) or "gaudi3", generation),
        parse_memory(os.environ.get(memory) or 4, memory),
    )


_current: Card | None = None


def current() -> Card:
    if _current is None:
        raise SimulatorError("The simulated hpu device is not installed. Call install() first.")
    return _current


def select(card: Card) -> None:
    from . import native

    global _current
    native.library().set_fp8_max(card.fp8_max)
    native.library().set_memory_limit(card.memory_bytes)
    _current = card
