"""A simulated Gaudi card: torch's `hpu` device and Habana's API, backed by host memory.

Importing this package changes nothing, and does not import torch.
"""

import contextlib
import dataclasses
import importlib
from collections.abc import Iterator

from . import card, launch, native
from .errors import SimulatorError

__all__ = ["Counters", "SimulatorError", "counters", "install", "simulate"]


@dataclasses.dataclass(frozen=True)
class Counters:
    """What this process has asked of the device so far."""

    compilations: int
    """Recipes built by `hpu_backend`: one for each graph and set of input shapes."""
    eager_shapes: int
    """Distinct ops, shapes and dtypes run outside compiled graphs, without views and transfers."""
    device_reads: int
    """Copies to the host, `.item()` calls, and ops whose result's shape depends on values."""
    device_bytes: int
    peak_device_bytes: int
    nodes_outside_recipes: int = 0
    """Nodes of compiled graphs that a card would run one by one. Only strict mode counts them."""


def install() -> None:
    """Gives this process a simulated `hpu` device, for good. Later calls do nothing."""
    card.from_environment()  # Bad settings are reported before the slow import.
    importlib.import_module("torch")
    launch.expose_in_this_process()
    importlib.import_module("habana_frameworks.torch")


def counters() -> Counters:
    """A snapshot of the counters. Subtract two to see what the code between them did."""
    card.current()

    from . import backend

    memory = native.memory_stats()
    return Counters(
        compilations=backend.compilations(),
        eager_shapes=native.library().eager_shapes(),
        device_reads=native.library().device_reads(),
        device_bytes=memory.in_use,
        peak_device_bytes=memory.peak,
        nodes_outside_recipes=len(backend.nodes_outside_recipes()),
    )


@contextlib.contextmanager
def simulate(
    generation: str | None = None, *, memory_gib: float | None = None, strict: bool | None = None
) -> Iterator[None]:
    """For tests: gives the device another generation, size or mode until the block ends."""
    previous = chosen = card.current()
    if generation is not None:
        generation = card.parse_generation(generation, "generation")
        chosen = dataclasses.replace(chosen, generation=generation)
    if memory_gib is not None:
        memory_bytes = card.parse_memory(memory_gib, "memory_gib")
        chosen = dataclasses.replace(chosen, memory_bytes=memory_bytes, may_overdraw=False)
    if strict is not None:
        chosen = dataclasses.replace(chosen, strict=strict)
    card.select(chosen)
    try:
        yield
    finally:
        card.select(previous)
