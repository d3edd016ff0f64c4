"""Puts the attention layers inside the model, in the releases that keep them in a plain dict.

There, each call looks its layer up by number, so Dynamo would compile every layer separately.
"""

from collections.abc import Callable

import torch
from torch import nn
from transformers import AttentionInterface
from vllm.model_executor.layers.attention.attention import Attention
from vllm.model_executor.models.transformers.base import Base

_IMPLEMENTATION = "hpu_patches"


def adopt_attention(original: Callable[..., None], self: Base, **arguments: object) -> None:
    """Wraps `Base.__init__`."""
    original(self, **arguments)
    numbered = [each for each in self.model.modules() if hasattr(each, "layer_idx")]
    for module in numbered:
        # A decoder layer may have a number too, but only attention picks an implementation.
        inner = any(each in numbered for each in module.modules() if each is not module)
        layer = self.attention_instances.get(module.layer_idx)
        if inner or layer is None:
            continue
        if getattr(module, "sinks", None) is not None:
            raise ValueError("HPU attention does not support: sinks.")
        layer.impl.scale = float(getattr(module, "scaling", layer.impl.scale))
        module.vllm_attention = layer
    AttentionInterface.register(_IMPLEMENTATION, _attend)
    self.text_config._attn_implementation = _IMPLEMENTATION


def _attend(
    module: nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    scaling: float | None = None,
    **kwargs: object,
) -> tuple[torch.Tensor, None]:
    """An attention function of transformers. Its operands are `[1, heads, tokens, width]`."""
    layer: Attention = module.vllm_attention
    if scaling is not None and scaling != layer.impl.scale:
        query = query * (scaling / layer.impl.scale)
    query, key, value = (x[0].transpose(0, 1).flatten(1) for x in (query, key, value))
    return layer(query, key, value), None
