"""`torch.hpu`, with the signatures and quirks of Habana's.

Like that one in eager mode, it has no `empty_cache`, and none of the names for HPU graphs.
"""

# ruff: noqa: F401

import contextlib
import os
from collections.abc import Iterator

from hpu_runtime.simulator import card, native

from . import memory, metrics, random, streams
from ._device import Device, index_of, init, is_initialized, use
from .memory import (
    max_memory_allocated,
    max_memory_reserved,
    mem_get_info,
    memory_allocated,
    memory_reserved,
    memory_stats,
    reset_peak_memory_stats,
)
from .random import (
    get_rng_state,
    get_rng_state_all,
    initial_seed,
    manual_seed,
    manual_seed_all,
    set_rng_state,
    set_rng_state_all,
)
from .streams import Event, Stream, current_stream, default_stream, set_stream, stream
from .switches import (
    disable_dynamic_shape,
    disable_inference_mode,
    enable_dynamic_shape,
    enable_inference_mode,
    enable_recompute_sdp,
    get_autocast_hpu_dtype,
    get_dynamic_shape_status,
    getDeterministic,
    is_autocast_hpu_enabled,
    recompute_sdp_enabled,
    sdp_kernel,
    set_autocast_hpu_dtype,
    set_autocast_hpu_enabled,
    setDeterministic,
)

# torch calls this before it makes the first tensor on the device.
_lazy_init = init


def is_available() -> bool:
    return True


def is_bf16_supported() -> bool:
    return True


def device_count() -> int:
    """The cards that the job may use. Each process still sees its own as `hpu:0`."""
    return len(card.visible_modules())


def current_device() -> int:
    init()
    return 0


def set_device(device: Device) -> None:
    """Only names the card that the process will take. A card that is already named stays."""
    index = index_of(device)
    modules = card.visible_modules()
    if not 0 <= index < len(modules):
        raise AssertionError(
            f"Device {index} is not among HABANA_VISIBLE_MODULES={','.join(modules)}"
        )
    os.environ.setdefault("HLS_MODULE_ID", modules[index])


@contextlib.contextmanager
def device(device: Device) -> Iterator[None]:
    use(device)
    yield


def synchronize() -> None:
    init()
    if card.current().strict:
        native.library().wait_for_device()


def get_device_name(device: Device = None) -> str:
    use(device)
    return card.current().generation.upper()


def get_device_capability(device: Device = None) -> str:
    use(device)
    return "simulated"


def get_device_properties(device: Device = None) -> str:
    return f"(name={get_device_name(device)}, dramSize={card.current().memory_bytes}, simulated)"
