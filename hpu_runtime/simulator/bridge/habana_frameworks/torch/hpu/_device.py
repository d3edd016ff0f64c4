"""The one card that a process owns, and whether the process has opened it."""

import torch

Device = torch.device | str | int | None

_initialized = False


def init() -> None:
    global _initialized
    _initialized = True


def index_of(device: Device) -> int:
    if isinstance(device, str):
        device = torch.device(device)
    if isinstance(device, torch.device):
        if device.type != "hpu":
            raise ValueError(f"Expected a hpu device, but got: {device}")
        device = device.index
    return device or 0


def use(device: Device) -> None:
    if index_of(device) != 0:
        raise AssertionError(f"Invalid device id {device}: a process sees its card as hpu:0")
    init()


def is_initialized() -> bool:
    return _initialized
