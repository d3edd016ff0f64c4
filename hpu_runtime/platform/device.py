"""Platform members that speak for the device."""

import torch


def get_device_name(cls: type, device_id: int = 0) -> str:
    # The front end asks too, and `torch.hpu.get_device_name` would open a card there.
    return "Intel Gaudi"


def set_device(cls: type, device: torch.device) -> None:
    """Nothing to select: a process owns one card, and always sees it as `hpu:0`."""


def manual_seed_all(cls: type, seed: int) -> None:
    torch.hpu.random.manual_seed_all(seed)


def get_current_memory_usage(cls: type, device: torch.types.Device | None = None) -> float:
    return torch.hpu.memory_allocated()


def is_pin_memory_available(cls: type) -> bool:
    # Pinning a tensor opens a card, also in the front end.
    return False
