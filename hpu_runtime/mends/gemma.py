"""Loads Gemma checkpoints as transformers saves them."""

import re
from collections.abc import Callable, Iterable

import torch
from torch import nn

Weights = Iterable[tuple[str, torch.Tensor]]

_FLAT_TOWER = re.compile(r"(?<=vision_tower\.)(?!vision_model\.)")


def without_unused_norms(
    original: Callable[..., set[str]], self: nn.Module, weights: Weights
) -> set[str]:
    """Wraps `Gemma4Model.load_weights`. A layer that shares another's cache makes no keys."""
    sharing = (name for name, each in self.named_modules() if vars(each).get("is_kv_shared_layer"))
    return original(self, weights) | {f"{name}.k_norm.weight" for name in sharing}


def with_flat_tower(
    original: Callable[..., set[str]], self: nn.Module, weights: Weights
) -> set[str]:
    """Wraps Gemma 3's `load_weights`. Newer transformers has one level less in its image tower."""
    return original(self, ((_FLAT_TOWER.sub("vision_model.", name), x) for name, x in weights))
