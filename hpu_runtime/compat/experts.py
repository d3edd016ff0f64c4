"""How to enter vLLM's `MoERunner` without the opaque op that upstream puts around it."""

from __future__ import annotations

from collections.abc import Callable
from types import MethodType
from typing import TYPE_CHECKING

import torch
from vllm.config import get_current_vllm_config

if TYPE_CHECKING:
    from vllm.model_executor.layers.fused_moe.layer import FusedMoE
    from vllm.model_executor.layers.fused_moe.runner.moe_runner import MoERunner

Tensor = torch.Tensor
#: The routed experts' result, or the shared experts' and then that.
Mixed = Tensor | tuple[Tensor, Tensor]


def entry_of(runner: MoERunner) -> Callable[..., Mixed]:
    """A function with the opaque op's arguments. It is a method, so that layers share graphs."""
    return MethodType(_enter, runner)


def _enter(
    runner: MoERunner, hidden: Tensor, logits: Tensor, shared: Tensor, ids: Tensor, *_: object
) -> Mixed:
    return runner._forward_impl(hidden, logits, shared, ids)


def entry_of_before_0_24(runner: MoERunner) -> Callable[..., Mixed]:
    """The layer with the experts' weights owns the runner, and not the reverse."""
    layers = get_current_vllm_config().compilation_config.static_forward_context
    return MethodType(_enter_layer, layers[runner.layer_name])


def _enter_layer(
    layer: FusedMoE, hidden: Tensor, logits: Tensor, shared: Tensor, ids: Tensor, *_: object
) -> Mixed:
    return layer.runner._forward_impl(layer, hidden, logits, shared, ids)
