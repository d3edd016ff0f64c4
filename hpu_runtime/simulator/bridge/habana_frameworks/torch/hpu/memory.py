"""The card's memory, under Habana's names and not CUDA's."""

from hpu_runtime.simulator import card, native

from ._device import Device, use


def memory_stats(device: Device = None) -> dict[str, int]:
    use(device)
    stats = native.memory_stats()
    return {
        "Limit": card.current().memory_bytes,
        "InUse": stats.in_use,
        "MaxInUse": stats.peak,
        "NumAllocs": stats.allocations,
        "NumFrees": stats.frees,
        "ActiveAllocs": stats.allocations - stats.frees,
    }


def mem_get_info(device: Device = None) -> tuple[int, int]:
    stats = memory_stats(device)
    return max(stats["Limit"] - stats["InUse"], 0), stats["Limit"]


def memory_allocated(device: Device = None) -> int:
    return memory_stats(device)["InUse"]


def max_memory_allocated(device: Device = None) -> int:
    return memory_stats(device)["MaxInUse"]


def memory_reserved(device: Device = None) -> int:
    """The whole pool, which a card's process takes when it starts."""
    return memory_stats(device)["Limit"]


max_memory_reserved = memory_reserved


def reset_peak_memory_stats(device: Device = None) -> None:
    use(device)
    native.library().reset_peak()
