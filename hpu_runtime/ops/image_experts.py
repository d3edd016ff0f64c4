"""ERNIE-4.5-VL's layers of experts, which have one set for text and another for images."""

import torch
from torch import nn


def forward(
    self: nn.Module,
    hidden_states: torch.Tensor,
    visual_token_mask: torch.Tensor | None,
    **kwargs: object,
) -> torch.Tensor:
    """Replaces `Ernie4_5_VLMoeMoE.forward`. With a mask, both sets run on every token."""

    def through(name: str) -> torch.Tensor:
        logits, _ = getattr(self, f"{name}_gate")(hidden_states.float())
        return getattr(self, name)(hidden_states=hidden_states, router_logits=logits)

    if visual_token_mask is None:
        return through("text_experts")
    return torch.where(visual_token_mask, through("vision_experts"), through("text_experts"))
