"""Lets Qwen3-VL-MoE load its experts in the layout that transformers keeps them in."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

NamedTensors = Iterable[tuple[str, torch.Tensor]]


def in_either_layout(
    original: Callable[..., set[str]], self: Any, weights: NamedTensors
) -> set[str]:
    """Wraps `load_weights`, which takes `[experts, inputs, outputs]` as the maker publishes it."""
    config = self.config
    if config.model_type == "qwen3_vl_moe":
        weights = _as_published(weights, config.text_config.hidden_size)
    return original(self, weights)


def _as_published(weights: NamedTensors, hidden: int) -> NamedTensors:
    """A square matrix does not show its layout. It waits for one that does."""
    waiting: list[tuple[str, torch.Tensor]] = []
    outputs_first = None

    def released() -> Iterator[tuple[str, torch.Tensor]]:
        while waiting:
            name, x = waiting.pop()
            yield name, x.mT if outputs_first else x

    for name, x in weights:
        if not name.endswith(("experts.gate_up_proj", "experts.down_proj")):
            yield name, x
            continue
        waiting.append((name, x))
        if x.shape[1] != x.shape[2]:
            outputs_first = x.shape[1 if name.endswith("down_proj") else 2] == hidden
        if outputs_first is not None:
            yield from released()
    yield from released()
