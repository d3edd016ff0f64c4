"""Multimodal rotary positions on Habana's fused kernel."""

import torch
from vllm.model_executor.layers.rotary_embedding.mrope import MRotaryEmbedding

from hpu_runtime.ops.rotary import rotate


class HPUMRotaryEmbedding(MRotaryEmbedding):
    """Positions are `[axes, tokens]`, and each frequency follows time, height or width."""

    def forward_oot(
        self,
        positions: torch.Tensor,
        query: torch.Tensor,
        key: torch.Tensor | None = None,
        offsets: torch.Tensor | None = None,
    ) -> tuple[torch.Tensor, torch.Tensor | None]:
        angles = self.cos_sin_cache.index_select(0, positions.flatten())
        if positions.dim() == 2:
            angles = self._by_frequency(angles.view(*positions.shape, 2, -1)).flatten(1)
        query = rotate(query, angles, self.head_size, self.is_neox_style)
        if key is not None:
            key = rotate(key, angles, self.head_size, self.is_neox_style)
        return query, key

    def _by_frequency(self, angles: torch.Tensor) -> torch.Tensor:
        if self.mrope_interleaved:
            frequencies = torch.arange(angles.shape[-1], dtype=torch.int32, device=angles.device)
            result = angles[0]
            for axis, count in enumerate(self.mrope_section[1:], 1):
                own = (frequencies % len(angles) == axis) & (frequencies < len(angles) * count)
                result = torch.where(own, angles[axis], result)
            return result
        sections = angles.split(self.mrope_section, dim=-1)
        return torch.cat([section[axis] for axis, section in enumerate(sections)], dim=-1)
