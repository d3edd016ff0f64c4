"""Importing this starts the simulated device, as importing Intel's module loads its library."""

import sys

import torch

from hpu_runtime.simulator import device

from . import core, distributed, hpex, hpu, internal, utils

__all__ = ["core", "distributed", "hpex", "hpu", "internal", "torch", "utils"]

device.start(hpu)
for _name in ("memory", "metrics", "random", "streams"):
    sys.modules[f"torch.hpu.{_name}"] = getattr(hpu, _name)
