"""`torch.accelerator` calls that fail on HPU, answered through `torch.hpu`.

A process owns one card, so each of them ignores which device it is asked about.
"""

from collections import OrderedDict
from typing import Any

import torch


def synchronize(device: Any = None, /) -> None:
    torch.hpu.synchronize()


def get_memory_info(device_index: Any = None, /) -> tuple[int, int]:
    return torch.hpu.mem_get_info()


def memory_reserved(device_index: Any = None, /) -> int:
    return torch.hpu.memory_reserved()


def reset_peak_memory_stats(device_index: Any = None, /) -> None:
    torch.hpu.reset_peak_memory_stats()


def memory_stats(device_index: Any = None, /) -> OrderedDict[str, Any]:
    """The byte counts under the keys that torch documents, which are not Habana's."""
    stats = torch.hpu.memory_stats()
    return OrderedDict(
        [
            ("allocated_bytes.all.current", stats["InUse"]),
            ("allocated_bytes.all.peak", stats["MaxInUse"]),
        ]
    )
