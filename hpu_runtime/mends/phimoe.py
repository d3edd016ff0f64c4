"""vLLM's PhiMoE always has biases, and never adds that of its head."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

import torch

if TYPE_CHECKING:
    from vllm.model_executor.models.phimoe import PhiMoEForCausalLM

Weights = Iterable[tuple[str, torch.Tensor]]


def with_absent_biases(
    original: Callable[..., set[str]], self: PhiMoEForCausalLM, weights: Weights
) -> set[str]:
    """Wraps `load_weights`. A bias that the configuration switches off is zero."""
    unbiased: tuple[str, ...] = () if self.config.lm_head_bias else ("lm_head",)
    if not self.config.attention_bias:
        unbiased += ("q_proj", "k_proj", "v_proj", "o_proj")

    def completed() -> Iterator[tuple[str, torch.Tensor]]:
        for name, tensor in weights:
            yield name, tensor
            layer = name.removesuffix(".weight")
            if layer.endswith(unbiased):
                yield f"{layer}.bias", torch.zeros(len(tensor), device="cpu")

    return original(self, completed())
