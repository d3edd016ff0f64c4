"""Random numbers for kernels, which compute on the host but follow the device's generator."""

from collections.abc import Sequence

import torch
from torch import Tensor


def new_seed() -> int:
    """Advances the device's generator, so `torch.manual_seed` repeats what is drawn from this."""
    device, generator = torch.hpu, torch.Generator("cpu")  # type: ignore[attr-defined]
    generator.set_state(device.get_rng_state())
    seed = torch.randint(2**31, (), generator=generator, device="cpu")
    device.set_rng_state(generator.get_state())
    return int(seed)


def uniform(shape: Sequence[int], seed: int) -> Tensor:
    generator = torch.Generator("cpu").manual_seed(seed)
    return torch.rand(shape, generator=generator, dtype=torch.float32, device="cpu")


def kept_by_dropout(shape: Sequence[int], dropout: float, seed: int) -> Tensor:
    return uniform(shape, seed) >= dropout
