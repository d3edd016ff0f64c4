"""`torch.hpu`, with the signatures and quirks of Habana's. Like it, this has no `empty_cache`."""

import contextlib
import os
from collections.abc import Iterator

import torch

from .. import card, native
from . import random
from .random import get_rng_state, manual_seed, manual_seed_all, set_rng_state
from .streams import Event, Stream, current_stream, default_stream, set_stream, stream

__all__ = [
    "Event",
    "Stream",
    "current_stream",
    "default_stream",
    "get_rng_state",
    "manual_seed",
    "manual_seed_all",
    "random",
    "set_rng_state",
    "set_stream",
    "stream",
]

Device = torch.device | str | int | None

_initialized = False


def init() -> None:
    global _initialized
    _initialized = True


# torch calls this before it makes the first tensor on the device.
_lazy_init = init


def _index(device: Device) -> int:
    if isinstance(device, str):
        device = torch.device(device)
    if isinstance(device, torch.device):
        if device.type != "hpu":
            raise ValueError(f"Expected a hpu device, but got: {device}")
        device = device.index
    return device or 0


def _use(device: Device) -> None:
    if _index(device) != 0:
        raise AssertionError(f"Invalid device id {device}: a process sees its card as hpu:0")
    init()


def is_initialized() -> bool:
    return _initialized


def is_available() -> bool:
    return True


def is_bf16_supported() -> bool:
    return True


def device_count() -> int:
    return 1


def current_device() -> int:
    init()
    return 0


def set_device(device: Device) -> None:
    """Only names the card that the process will take. A card that is already named stays."""
    index = _index(device)
    visible = os.environ.get("HABANA_VISIBLE_MODULES")
    modules = visible.split(",") if visible else ["0"]
    if not 0 <= index < len(modules):
        raise AssertionError(f"Device {index} is not among HABANA_VISIBLE_MODULES={visible or ''}")
    os.environ.setdefault("HLS_MODULE_ID", modules[index])


@contextlib.contextmanager
def device(device: Device) -> Iterator[None]:
    _use(device)
    yield


def synchronize() -> None:
    init()


def get_device_name(device: Device = None) -> str:
    _use(device)
    return card.current().generation.upper()


def get_device_capability(device: Device = None) -> str:
    _use(device)
    return "simulated"


def get_device_properties(device: Device = None) -> str:
    return f"(name={get_device_name(device)}, dramSize={card.current().memory_bytes}, simulated)"


def memory_stats(device: Device = None) -> dict[str, int]:
    _use(device)
    stats = native.memory_stats()
    return {
        "Limit": stats.limit,
        "InUse": stats.in_use,
        "MaxInUse": stats.peak,
        "NumAllocs": stats.allocations,
        "NumFrees": stats.frees,
        "ActiveAllocs": stats.allocations - stats.frees,
    }


def mem_get_info(device: Device = None) -> tuple[int, int]:
    stats = memory_stats(device)
    return stats["Limit"] - stats["InUse"], stats["Limit"]


def memory_allocated(device: Device = None) -> int:
    return memory_stats(device)["InUse"]


def max_memory_allocated(device: Device = None) -> int:
    return memory_stats(device)["MaxInUse"]


def memory_reserved(device: Device = None) -> int:
    """The whole pool, which a card's process takes when it starts."""
    return memory_stats(device)["Limit"]


def reset_peak_memory_stats(device: Device = None) -> None:
    _use(device)
    native.library().reset_peak()
