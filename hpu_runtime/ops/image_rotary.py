"""The rotation of an image's patches, for towers that write it with complex numbers.

A card has none. A product with a complex number turns a pair of channels, as the fused kernel does.
"""

import torch
from vllm.model_executor.layers.rotary_embedding.llama4_vision_rope import (
    Llama4VisionRotaryEmbedding,
)

from hpu_runtime.ops.rotary import rotate

Pair = tuple[torch.Tensor, torch.Tensor]


def turn_pairs(xq: torch.Tensor, xk: torch.Tensor, freqs_cis: torch.Tensor) -> Pair:
    """Operands are `[..., patches, heads, width]`. `freqs_cis` has cosines, and then sines."""

    def turned(x: torch.Tensor) -> torch.Tensor:
        by_patch = x.movedim(-3, 0).float()
        return rotate(by_patch, freqs_cis, x.shape[-1], neox=False).movedim(0, -3).to(x.dtype)

    return turned(xq), turned(xk)


class HPULlama4VisionRotaryEmbedding(Llama4VisionRotaryEmbedding):
    def __init__(
        self,
        head_size: int,
        rotary_dim: int,
        max_position_embeddings: int,
        base: float,
        is_neox_style: bool,
        dtype: torch.dtype,
    ) -> None:
        """The tower asks for a complex `dtype`."""
        super().__init__(
            head_size, rotary_dim, max_position_embeddings, base, is_neox_style, dtype.to_real()
        )

    def _compute_cos_sin_cache(self) -> torch.Tensor:
        on_host = super()._compute_cos_sin_cache().flatten(1)
        return torch.cat((on_host.real, on_host.imag), dim=1)

    def forward_native(self, query: torch.Tensor, key: torch.Tensor | None = None) -> Pair:
        assert key is not None
        return turn_pairs(query, key, self.cos_sin_cache)
