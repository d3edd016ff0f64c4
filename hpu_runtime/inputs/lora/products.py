"""Applies the adapters on shapes that do not depend on which of them are in use.

Every token is multiplied by all slots' first matrices, and a mask keeps its own adapter's columns.
"""

from collections.abc import Sequence
from typing import NoReturn

import numpy as np
import torch
from vllm.lora.layers import LoRAMapping
from vllm.lora.punica_wrapper.punica_base import PunicaWrapperBase

from hpu_runtime.compat import lora as compat
from hpu_runtime.transfer import upload

#: In place of an adapter's id, for one that could not be loaded. Its tokens become NaN, so that
#: their request fails and no block of the base model is cached under the adapter's name.
UNUSABLE = -1


class HPUPunica(PunicaWrapperBase):
    """The mapping is that of the rows which come next: a pass's tokens, or rows of logits."""

    def update_metadata(
        self,
        mapping: LoRAMapping,
        lora_index_to_id: list[int | None],
        max_loras: int,
        vocab_size: int,
        **kwargs: object,
    ) -> None:
        ids = np.array(mapping.index_mapping).reshape(-1, 1)
        own = ids == np.array([id_ or np.nan for id_ in lora_index_to_id])
        self._own = upload(own[:, :, None])
        self._otherwise = upload(np.where(ids == UNUSABLE, np.nan, 0).astype(np.float32)[:, None])
        indices = compat.embedding_indices(own.argmax(1), vocab_size)
        self._embeddings_indices = compat.embedding_offsets(upload(indices))

    def _masked(self, ranks: torch.Tensor) -> torch.Tensor:
        """`[tokens, slots, rank]`. It selects, since another adapter's product may overflow."""
        return torch.where(self._own, ranks, self._otherwise.to(ranks.dtype))

    def _shrink(self, x: torch.Tensor, first: torch.Tensor) -> torch.Tensor:
        ranks = x.reshape(-1, x.shape[-1]).to(first.dtype) @ first.flatten(0, 2).T
        return self._masked(ranks.unflatten(1, (len(first), -1)))

    def _expand(self, ranks: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
        return ranks.flatten(1).to(second.dtype) @ second.squeeze(1).mT.flatten(0, 1)

    def add_shrink(
        self,
        y: torch.Tensor,
        x: torch.Tensor,
        lora_a_stacked: Sequence[torch.Tensor],
        scale: float,
        **kwargs: object,
    ) -> None:
        y += torch.stack([self._shrink(x, first).sum(1) for first in lora_a_stacked]) * scale

    def add_expand(
        self,
        y: torch.Tensor,
        x: torch.Tensor,
        lora_b_stacked: Sequence[torch.Tensor],
        output_slices: tuple[int, ...],
        offset_start: int = 0,
        add_inputs: bool = True,
        **kwargs: object,
    ) -> None:
        parts = [
            self._expand(self._masked(ranks.unsqueeze(1)), second)
            for ranks, second in zip(x, lora_b_stacked, strict=True)
        ]
        _add(y, parts, offset_start)

    def add_lora_embedding(
        self,
        y: torch.Tensor,
        x: torch.Tensor,
        lora_b_stacked: torch.Tensor,
        add_inputs: bool = True,
        **kwargs: object,
    ) -> None:
        _add(y, [self._expand(self._masked(x.unsqueeze(1)), lora_b_stacked)])

    def add_lora_linear(
        self,
        y: torch.Tensor,
        x: torch.Tensor,
        lora_a_stacked: Sequence[torch.Tensor],
        lora_b_stacked: Sequence[torch.Tensor],
        scale: float,
        output_slices: tuple[int, ...],
        **kwargs: object,
    ) -> None:
        pairs = zip(lora_a_stacked, lora_b_stacked, strict=True)
        _add(y, [self._expand(self._shrink(x, first) * scale, second) for first, second in pairs])

    def add_lora_logits(
        self,
        y: torch.Tensor,
        x: torch.Tensor,
        lora_a_stacked: torch.Tensor,
        lora_b_stacked: torch.Tensor,
        scale: float,
        **kwargs: object,
    ) -> None:
        _add(y, [self._expand(self._shrink(x, lora_a_stacked) * scale, lora_b_stacked)])

    def apply_lora_full_linear(self, *args: object, **kwargs: object) -> NoReturn:
        raise NotImplementedError("hpu-patches does not support LoRA on a classifier.")


def _add(y: torch.Tensor, parts: list[torch.Tensor], first: int = 0) -> None:
    """Add the `parts`, side by side, to the columns of `y` from `first` on."""
    change = parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)
    if change.shape[1] != y.shape[-1]:
        change = torch.nn.functional.pad(change, (first, y.shape[-1] - first - change.shape[1]))
    y += change.view(y.shape).to(y.dtype)
