"""Makes `habana_frameworks.torch` importable in this process, without a file on disk."""

import enum
import functools
import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType

import torch

from . import card, hccl, torch_hpu
from .kernels import hpex


class synDeviceType(enum.IntEnum):
    synDeviceGaudi = 2
    synDeviceGaudi2 = 4
    synDeviceGaudi3 = 5


def _get_device_type() -> int:
    torch_hpu.init()
    if card.current().generation == "gaudi2":
        return synDeviceType.synDeviceGaudi2.value
    return synDeviceType.synDeviceGaudi3.value


def mark_step(device_str: str = "", sync: bool = False) -> None:
    """Does nothing in eager mode, which is the only mode simulated."""


def is_lazy() -> bool:
    return False


_MODULES: dict[str, list[object]] = {
    "core": [mark_step],
    "distributed.hccl": [hccl.initialize_distributed_hpu],
    "hpex.kernels": [hpex.FusedSDPA, hpex.RotaryPosEmbeddingMode, hpex.apply_rotary_pos_emb],
    "hpex.normalization": [hpex.FusedRMSNorm],
    "utils.experimental": [_get_device_type, synDeviceType],
    "utils.internal": [is_lazy],
}


def register() -> None:
    torch._register_device_module("hpu", torch_hpu)
    _publish("torch.hpu.random", torch_hpu.random)
    _publish("habana_frameworks.torch.hpu", torch_hpu)
    _publish("habana_frameworks.torch.hpu.random", torch_hpu.random)
    for name, members in _MODULES.items():
        module = _package(f"habana_frameworks.torch.{name}")
        for member in members:
            setattr(module, member.__name__, member)  # type: ignore[attr-defined]
    _seed_device_with_torch()


def _package(name: str) -> ModuleType:
    if name not in sys.modules:
        _publish(name, module_from_spec(ModuleSpec(name, None, is_package=True)))
    return sys.modules[name]


def _publish(name: str, module: ModuleType) -> None:
    sys.modules[name] = module
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(_package(parent), child, module)


def _seed_device_with_torch() -> None:
    """torch.manual_seed does not know `hpu`, so Habana wraps it."""
    seed_others = torch.manual_seed

    @functools.wraps(seed_others)
    def manual_seed(seed: int) -> torch.Generator:
        torch_hpu.manual_seed(seed)
        return seed_others(seed)

    torch.manual_seed = manual_seed
    torch_hpu.manual_seed(torch.initial_seed())
