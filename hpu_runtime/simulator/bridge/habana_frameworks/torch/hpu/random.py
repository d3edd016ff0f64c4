"""`torch.hpu.random`: one default generator, separate from the host's."""

import functools
from collections.abc import Iterable

import torch


@functools.cache
def _default_generator() -> torch.Generator:
    generator = torch.Generator("hpu")
    torch.ops.hpu_simulator.set_default_generator(generator)
    return generator


def manual_seed(seed: int) -> torch.Generator:
    return _default_generator().manual_seed(int(seed))


def manual_seed_all(seed: int) -> None:
    manual_seed(seed)


def initial_seed() -> int:
    return _default_generator().initial_seed()


def get_rng_state(device: torch.device | str | int = "hpu") -> torch.Tensor:
    return _default_generator().get_state()


def set_rng_state(new_state: torch.Tensor, device: torch.device | str | int = "hpu") -> None:
    _default_generator().set_state(new_state)


def get_rng_state_all() -> list[torch.Tensor]:
    return [get_rng_state()]


def set_rng_state_all(new_states: Iterable[torch.Tensor]) -> None:
    for state in new_states:
        set_rng_state(state)
