"""Platform members, and a call of torch, that speak for the device."""

from collections.abc import Callable

import torch


def get_device_name(cls: type, device_id: int = 0) -> str:
    # The front end asks too, and `torch.hpu.get_device_name` would open a card there.
    return "Intel Gaudi"


def manual_seed_all(cls: type, seed: int) -> None:
    torch.hpu.random.manual_seed_all(seed)


def is_pin_memory_available(cls: type) -> bool:
    # Pinning a tensor opens a card, also in the front end.
    return False


def synchronize(device: object = None, /) -> None:
    """Replaces `torch.accelerator.synchronize`. A process owns one card, whichever is named."""
    torch.hpu.synchronize()


def get_memory_info(device: object = None, /) -> tuple[int, int]:
    """Replaces `torch.accelerator.get_memory_info`: the card's free and total bytes."""
    return torch.hpu.mem_get_info()


def get_device_communicator_cls(cls: type) -> str:
    return "hpu_runtime.ops.exchange.HPUCommunicator"


def is_sleep_mode_available(self: object) -> bool:
    return True


def get_nixl_supported_devices(cls: type) -> dict[str, tuple[str, ...]]:
    """For our device, where NIXL's buffers may be."""
    return {"hpu": ("cpu",)}


#: Extends vLLM's table of what the profiler can record.
PROFILER_ACTIVITY = {"HPU": torch.profiler.ProfilerActivity.HPU}


def without_host_cache(original: Callable[..., None], *args: object, **kwargs: object) -> None:
    """Wraps vLLM's clean-up, whose last act is to empty a host cache."""
    try:
        original(*args, **kwargs)
    except AttributeError as error:
        if error.name != "empty_host_cache":
            raise
