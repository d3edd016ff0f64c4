"""Rotary position embeddings on Habana's fused kernel."""

import torch
from habana_frameworks.torch.hpex.kernels import RotaryPosEmbeddingMode, apply_rotary_pos_emb
from vllm.model_executor.layers.rotary_embedding.base import RotaryEmbedding
from vllm.model_executor.layers.rotary_embedding.deepseek_scaling_rope import (
    DeepseekScalingRotaryEmbedding,
)
from vllm.model_executor.layers.rotary_embedding.llama3_rope import Llama3RotaryEmbedding
from vllm.model_executor.layers.rotary_embedding.yarn_scaling_rope import YaRNScalingRotaryEmbedding


def rotate(x: torch.Tensor, angles: torch.Tensor, head_size: int, neox: bool) -> torch.Tensor:
    """Rotate the front of each head. `angles` is `[tokens, rotary_dim]`: cosines, then sines."""
    halves = angles.to(x.dtype).unsqueeze(1).chunk(2, dim=-1)
    if neox:
        cos, sin = (torch.cat((half, half), dim=-1) for half in halves)
        mode = RotaryPosEmbeddingMode.BLOCKWISE
    else:
        cos, sin = (torch.stack((half, half), dim=-1).flatten(-2) for half in halves)
        mode = RotaryPosEmbeddingMode.PAIRWISE
    return turn(x.reshape(len(angles), -1, head_size), cos, sin, mode).reshape(x.shape)


def turn(
    heads: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor, mode: RotaryPosEmbeddingMode
) -> torch.Tensor:
    """The kernel on the front of `[tokens, heads, width]`, by tables of `[tokens, 1, front]`."""
    front = cos.shape[-1]
    if front == heads.shape[-1]:
        return apply_rotary_pos_emb(heads, cos, sin, None, 0, mode)
    rotated = apply_rotary_pos_emb(heads[..., :front], cos, sin, None, 0, mode)
    return torch.cat((rotated, heads[..., front:]), dim=-1)


class HPURotaryEmbedding(RotaryEmbedding):
    def forward_oot(
        self, positions: torch.Tensor, query: torch.Tensor, key: torch.Tensor | None = None
    ) -> tuple[torch.Tensor, torch.Tensor | None]:
        angles = self.cos_sin_cache.index_select(0, positions.flatten())
        query = rotate(query, angles, self.head_size, self.is_neox_style)
        if key is not None:
            key = rotate(key, angles, self.head_size, self.is_neox_style)
        return query, key


# vLLM picks an override by the exact class. These differ only in the table of angles.
class HPULlama3RotaryEmbedding(Llama3RotaryEmbedding, HPURotaryEmbedding):
    pass


class HPUYaRNScalingRotaryEmbedding(YaRNScalingRotaryEmbedding, HPURotaryEmbedding):
    pass


class HPUDeepseekScalingRotaryEmbedding(DeepseekScalingRotaryEmbedding):
    def forward_oot(
        self,
        positions: torch.Tensor,
        query: torch.Tensor,
        key: torch.Tensor | None = None,
        offsets: torch.Tensor | None = None,
    ) -> tuple[torch.Tensor, torch.Tensor | None]:
        positions = positions if offsets is None else positions + offsets
        return HPURotaryEmbedding.forward_oot(self, positions, query, key)
