"""Puts the encoded images and videos of a prompt in the place of its placeholder tokens."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import torch
from vllm.config import VllmConfig
from vllm.model_executor.models.interfaces import SupportsMultiModal, requires_raw_input_tokens
from vllm.v1.core.sched.output import SchedulerOutput

from hpu_runtime.batch.passes import Chunk, Pass
from hpu_runtime.compiler import Compiler
from hpu_runtime.inputs.media.choice import takes_padding
from hpu_runtime.inputs.media.items import Items
from hpu_runtime.inputs.media.store import Encoded, Store
from hpu_runtime.transfer import upload

_MODALITIES = ("image", "video", "vision_chunk")


class Images(Items):
    def __init__(self, module: SupportsMultiModal, config: VllmConfig, compiler: Compiler) -> None:
        super().__init__(module, config, compiler, _MODALITIES)
        self._store: Store | None = None  # Only an output tells its width.
        self.needs_tokens = requires_raw_input_tokens(module)
        self._takes_padding = takes_padding(module)

    def encode(self, step: SchedulerOutput) -> None:
        self._forget(step.free_encoder_mm_hashes)
        for _, feature in self.scheduled(step):
            if self._store is None or feature.identifier not in self._store.rows:
                self._put(feature.identifier, self.encoder.encode(feature.modality, feature.data))

    def clear(self) -> None:
        """vLLM no longer counts any output as cached."""
        self._forget(list(self._store.rows if self._store else ()))

    def weights_changed(self) -> None:
        self.clear()

    def sleep(self) -> None:
        self.clear()

    def _forget(self, identifiers: Iterable[str]) -> None:
        if self._store is not None:
            for identifier in identifiers:
                self._store.free(identifier)

    def _put(self, identifier: str, outputs: Iterable[Encoded]) -> None:
        parts = list(outputs)
        self._store = self._store or Store(self.capacity, parts[0].rows)
        self._store.put(identifier, parts)

    def rehearse(self, output: Encoded) -> None:
        self._put("", [Encoded(output.rows, 0)])

    def embed(self, batch: Pass, tokens: torch.Tensor) -> torch.Tensor:
        if batch.shape.decode or self._store is None:
            return self.module.embed_input_ids(tokens)
        is_media = np.zeros((batch.shape.batch, batch.shape.query), np.bool_)
        rows = [np.empty(0, np.int64)]
        for flags, chunk in zip(is_media, batch.chunks, strict=False):
            rows += self._rows_in(chunk, flags, self._store)
        taken = np.concatenate(rows)
        size = is_media.size if self._takes_padding else len(taken)
        return self.module.embed_input_ids(
            tokens,
            multimodal_embeddings=[self._store.gather(taken, size)] if size else [],
            is_multimodal=upload(is_media.ravel()),
        )

    def _rows_in(self, chunk: Chunk, flags: np.ndarray, store: Store) -> Iterator[np.ndarray]:
        """The stored rows that the chunk takes, in order. `flags` is set where they go."""
        for feature in chunk.request.media:
            place = feature.mm_position
            first, end = (
                max(chunk.start - place.offset, 0),
                min(chunk.end - place.offset, place.length),
            )
            if first >= end or feature.modality not in _MODALITIES:
                continue
            at = place.offset + first - chunk.start
            flags[at : at + end - first] = (
                True if place.is_embed is None else place.is_embed[first:end].numpy()
            )
            first, end = place.get_embeds_indices_in_range(first, end)
            if first < end:
                yield store.rows[feature.identifier][first:end]


def merge(
    original: Callable[..., torch.Tensor],
    inputs_embeds: torch.Tensor,
    multimodal_embeddings: list[torch.Tensor],
    is_multimodal: torch.Tensor,
) -> torch.Tensor:
    """Wraps `_merge_multimodal_embeddings`, so that it takes embeddings with padding after them."""
    if len(multimodal_embeddings) != 1 or multimodal_embeddings[0].shape != inputs_embeds.shape:
        return original(inputs_embeds, multimodal_embeddings, is_multimodal)
    rows = (is_multimodal.cumsum(0, dtype=torch.int32) - 1).clamp_min(0)
    spread = multimodal_embeddings[0].index_select(0, rows).to(inputs_embeds.dtype)
    return inputs_embeds.copy_(torch.where(is_multimodal.unsqueeze(1), spread, inputs_embeds))
