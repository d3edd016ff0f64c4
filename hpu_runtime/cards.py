"""Which Gaudi cards this machine has, and which one a worker takes. Imports no torch."""

import os
from collections.abc import Sequence
from pathlib import Path

ACCELERATORS = Path("/sys/class/accel")
DEVICE_NODES = Path("/dev/accel")


def find_cards(accelerators: Path = ACCELERATORS, nodes: Path = DEVICE_NODES) -> list[str]:
    """The model names of the Gaudi cards that this process can open."""
    cards = []
    for folder in sorted(accelerators.glob("accel[0-9]*")):
        try:
            model = (folder / "device" / "device_type").read_text().strip()
        except OSError:
            continue  # Other vendors' accelerators share this folder.
        # A container sees the whole host in /sys, but only its own cards in /dev.
        if "GAUDI" in model.upper() and (nodes / folder.name).exists():
            cards.append(model)
    return cards


def visible_modules() -> list[str] | None:
    """The module ids in HABANA_VISIBLE_MODULES, or None if any card may be used."""
    value = os.environ.get("HABANA_VISIBLE_MODULES", "").strip()
    if not value:
        return None
    modules = [module.strip() for module in value.split(",")]
    if not all(module.isdecimal() for module in modules) or len(set(modules)) < len(modules):
        raise ValueError(
            f"HABANA_VISIBLE_MODULES={value!r} must list distinct module ids, such as 0,1."
        )
    return modules


def require_modules(workers: int) -> None:
    modules = visible_modules()
    if modules is not None and len(modules) < workers:
        raise ValueError(
            f"{workers} workers on this machine need a card each, "
            f"but HABANA_VISIBLE_MODULES lists {len(modules)}."
        )


def claim_module(local_rank: int, assigned: Sequence[int] | None = None) -> None:
    """Tell the bridge which card to open. It reads this when the device first starts.

    `assigned` has the module ids that vLLM chose for this machine's workers, if it did.
    """
    if assigned is not None:
        if local_rank >= len(assigned):
            raise ValueError(
                f"{local_rank + 1} workers on this machine need a card each, "
                f"but --device-ids lists {len(assigned)}."
            )
        os.environ["HLS_MODULE_ID"] = str(assigned[local_rank])
    elif (modules := visible_modules()) is not None:
        require_modules(local_rank + 1)
        os.environ["HLS_MODULE_ID"] = modules[local_rank]
