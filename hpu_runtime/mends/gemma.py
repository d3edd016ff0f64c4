"""Loads Gemma checkpoints as transformers saves them."""

from collections.abc import Callable, Iterable

import torch
from torch import nn

Weights = Iterable[tuple[str, torch.Tensor]]


def without_unused_norms(
    original: Callable[..., set[str]], self: nn.Module, weights: Weights
) -> set[str]:
    """Wraps `Gemma4Model.load_weights`. A layer that shares another's cache makes no keys."""
    sharing = (name for name, each in self.named_modules() if vars(each).get("is_kv_shared_layer"))
    return original(self, weights) | {f"{name}.k_norm.weight" for name in sharing}
