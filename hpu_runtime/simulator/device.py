"""Starts the simulated device. Importing `habana_frameworks.torch` calls this, once."""

import functools
import logging
import os
from types import ModuleType

import torch

from . import autocast, backend, card, hccl, kernels, launch, native

logger = logging.getLogger(__package__)


def start(torch_hpu: ModuleType) -> None:
    """Gives torch the `hpu` device, with `torch_hpu` as `torch.hpu`. It cannot be undone."""
    chosen = card.from_environment()
    if launch.is_under_command():
        launch.check_command_settings()
    native.library().become_accelerator()
    native.library().bind_aten()
    card.select(chosen)
    torch._register_device_module("hpu", torch_hpu)
    _seed_device_with_torch(torch_hpu)
    kernels.register()
    autocast.register()
    hccl.register()
    backend.register()
    if os.environ.get(card.ANNOUNCED) != chosen.announcement:
        logger.warning(chosen.announcement)


def _seed_device_with_torch(torch_hpu: ModuleType) -> None:
    """torch.manual_seed does not know `hpu`, so Habana wraps it."""
    seed_others = torch.manual_seed

    @functools.wraps(seed_others)
    def manual_seed(seed: int) -> torch.Generator:
        torch_hpu.manual_seed(seed)
        return seed_others(seed)

    torch.manual_seed = manual_seed
    torch_hpu.manual_seed(torch.initial_seed())
