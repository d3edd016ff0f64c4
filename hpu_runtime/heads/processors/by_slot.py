"""Runs processors that know each request by a slot, and read its tokens from the device."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from vllm.config import VllmConfig
from vllm.v1.worker.gpu.sample.logits_processor.interface import (
    LogitsContext,
    LogitsProcessor,
    LogitsProcRequestState,
)

from hpu_runtime.batch.plan import Draw
from hpu_runtime.batch.requests import Request
from hpu_runtime.heads.processors.base import Processors, on_rows
from hpu_runtime.transfer import DEVICE, upload

_TOKENS_AT_ONCE = 1024


class _Buffer:
    """What a processor reads of vLLM's staged buffers, which need Triton to be written."""

    def __init__(self, *shape: int) -> None:
        self.cpu = torch.zeros(shape, dtype=torch.int32)
        self.np = self.cpu.numpy()
        self.gpu = self.cpu.to(DEVICE)

    def write(self, places: list[int], values: list[int]) -> None:
        self.np.ravel()[places] = values
        for first in range(0, len(places), _TOKENS_AT_ONCE):
            # Padding repeats the first writes.
            some = np.resize(places[first : first + _TOKENS_AT_ONCE], _TOKENS_AT_ONCE)
            self.gpu.view(-1).index_copy_(0, upload(some), upload(self.np.ravel()[some]))


class BySlot(Processors):
    def __init__(self, classes: Sequence[type[LogitsProcessor]], config: VllmConfig) -> None:
        count, self._length = (
            config.scheduler_config.max_num_seqs,
            config.model_config.max_model_len,
        )
        self._tokens, self._totals = _Buffer(count, self._length), _Buffer(count)
        self._prompts, self._prefills = _Buffer(count), _Buffer(count)
        state = LogitsProcRequestState(
            device=DEVICE,
            max_num_reqs=count,
            vocab_size=config.model_config.get_vocab_size(),
            all_token_ids=self._tokens,
            prompt_len=self._prompts,
            prefill_len=self._prefills,
            total_len=self._totals,
        )
        self._processors = [each(config, state) for each in classes]
        self._free = list(range(count))
        self._slots: dict[str, int] = {}
        self._needing: set[str] = set()  # The requests that some processor acts on.
        self._context: LogitsContext | None = None

    def release(self, request_id: str) -> None:
        self._needing.discard(request_id)
        if request_id in self._slots:
            self._free.append(self._slots.pop(request_id))

    def update(self, draws: Sequence[Draw]) -> None:
        requests = list(dict.fromkeys(request for request, _ in draws))
        for request in requests:
            if request.id not in self._slots:
                self._add(request)
        self._context = None
        if self._needing.isdisjoint(request.id for request in requests):
            return
        self._write_tokens(requests)
        for processor in self._processors:
            processor.apply_staged_writes()
        slots = np.array([self._slots[request.id] for request in requests], np.int32)
        lengths = {request: len(request.tokens) + len(drafts) for request, drafts in draws}
        self._context = LogitsContext(
            expanded_idx_mapping=_upload([self._slots[request.id] for request, _ in draws]),
            idx_mapping=upload(slots),
            idx_mapping_np=slots,
            expanded_local_pos=_upload([len(drafts) for _, drafts in draws]),
            input_ids=_upload(
                [max((drafts or request.tokens)[-1], 0) for request, drafts in draws]
            ),
            pos=_upload(
                [len(request.tokens) + len(drafts) - 1 for request, drafts in draws]
            ).long(),
            seq_lens_upper_bound_np=np.array(list(lengths.values()), np.int32),
        )

    def _add(self, request: Request) -> None:
        slot = self._slots[request.id] = self._free.pop()
        self._totals.np[slot] = 0
        self._prompts.write([slot], [request.prompt_len])
        self._prefills.write([slot], [len(request.tokens)])
        needed = [processor.add_request(slot, request.params) for processor in self._processors]
        if any(needed):
            self._needing.add(request.id)

    def _write_tokens(self, requests: list[Request]) -> None:
        places: list[int] = []
        tokens: list[int] = []
        slots = [self._slots[request.id] for request in requests]
        for request, slot in zip(requests, slots, strict=True):
            known, row = self._totals.np[slot], slot * self._length
            places += range(row + known, row + len(request.tokens))
            tokens += (max(token, 0) for token in request.tokens[known:])
        self._tokens.write(places, tokens)
        self._totals.write(slots, [len(request.tokens) for request in requests])

    def apply(self, logits: torch.Tensor) -> torch.Tensor:
        if (context := self._context) is None:
            return logits
        steps = [partial(_apply, processor, context) for processor in self._processors]
        return on_rows(logits, len(context.pos), steps)


def _apply(processor: LogitsProcessor, context: LogitsContext, rows: torch.Tensor) -> torch.Tensor:
    return processor.apply(rows, context)


def _upload(values: list[int]) -> torch.Tensor:
    return upload(np.array(values, np.int32))
