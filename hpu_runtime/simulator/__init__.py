"""A simulated Gaudi card: torch's `hpu` device and Habana's API, backed by host memory.

Importing this package changes nothing, and does not import torch.
"""

import contextlib
import dataclasses
import logging
import sys
import threading
from collections.abc import Iterator

from . import card
from .errors import SimulatorError

__all__ = ["Counters", "SimulatorError", "counters", "install", "simulate"]

logger = logging.getLogger(__name__)

_lock = threading.Lock()
_installed = False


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


def install() -> None:
    """Gives this process a simulated `hpu` device, for good. Later calls do nothing."""
    global _installed
    with _lock:
        if _installed:
            return
        chosen = card.from_environment()

        import torch

        if "habana_frameworks.torch" in sys.modules or hasattr(torch, "hpu"):
            raise SimulatorError(
                "Habana's software already drives the hpu device in this process. "
                "Set PT_HPU_AUTOLOAD=0 to simulate a card on a Gaudi image."
            )

        from . import backend, habana, hccl, kernels, native

        native.library().become_accelerator()
        native.library().bind_aten()
        card.select(chosen)
        habana.register()
        kernels.register()
        hccl.register()
        backend.register()
        _installed = True
    logger.warning(
        "The hpu device is SIMULATED: a %s with %g GiB, running on the CPU. No card is in use.",
        chosen.generation.replace("gaudi", "Gaudi "),
        chosen.memory_bytes / card.GIB,
    )


def counters() -> Counters:
    """A snapshot of the counters. Subtract two to see what the code between them did."""
    card.current()

    from . import backend, native

    memory = native.memory_stats()
    return Counters(
        compilations=backend.compilations(),
        eager_shapes=native.library().eager_shapes(),
        device_reads=native.library().device_reads(),
        device_bytes=memory.in_use,
        peak_device_bytes=memory.peak,
    )


@contextlib.contextmanager
def simulate(generation: str | None = None, *, memory_gib: float | None = None) -> Iterator[None]:
    """For tests: makes the device another generation or size until the block ends."""
    previous = chosen = card.current()
    if generation is not None:
        generation = card.parse_generation(generation, "generation")
        chosen = dataclasses.replace(chosen, generation=generation)
    if memory_gib is not None:
        memory_bytes = card.parse_memory(memory_gib, "memory_gib")
        chosen = dataclasses.replace(chosen, memory_bytes=memory_bytes)
    card.select(chosen)
    try:
        yield
    finally:
        card.select(previous)
