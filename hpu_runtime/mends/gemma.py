"""Loads Gemma checkpoints as transformers saves them, and runs all that they hold."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import torch
from torch import nn

if TYPE_CHECKING:
    from vllm.model_executor.models.gemma3n import Gemma3nForCausalLM

Weights = Iterable[tuple[str, torch.Tensor]]

_FLAT_TOWER = re.compile(r"(?<=vision_tower\.)(?!vision_model\.)")


def without_unused_norms(
    original: Callable[..., set[str]], self: nn.Module, weights: Weights
) -> set[str]:
    """Wraps `load_weights` of Gemma 3n and 4. A layer that shares another's cache makes no keys."""
    flags = ("is_kv_shared", "is_kv_shared_layer")
    sharing = (name for name, each in self.named_modules() if any(map(vars(each).get, flags)))
    return original(self, weights) | {f"{name}.k_norm.weight" for name in sharing}


def with_flat_tower(
    original: Callable[..., set[str]], self: nn.Module, weights: Weights
) -> set[str]:
    """Wraps Gemma 3's `load_weights`. Newer transformers has one level less in its image tower."""
    return original(self, ((_FLAT_TOWER.sub("vision_model.", name), x) for name, x in weights))


def with_embeddings_of_layers(
    original: Callable[..., torch.Tensor],
    self: Gemma3nForCausalLM,
    input_ids: torch.Tensor | None,
    positions: torch.Tensor,
    **kwargs: object,
) -> torch.Tensor:
    """Wraps the `forward` of Gemma 3n's text class."""
    if kwargs.get("per_layer_inputs") is None and input_ids is not None:
        rows = self.model.get_per_layer_input_embeddings(input_ids)
        kwargs["per_layer_inputs"] = rows.unflatten(1, (self.config.num_hidden_layers, -1))
    return original(self, input_ids, positions, **kwargs)
