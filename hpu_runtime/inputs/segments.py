"""The token types by which a cross-encoder tells a query from a document."""

import numpy as np
import torch
from vllm.v1.core.sched.output import NewRequestData

from hpu_runtime.batch.keepers import RequestKeeper
from hpu_runtime.batch.passes import Pass
from hpu_runtime.batch.requests import Request
from hpu_runtime.compat import multimodal
from hpu_runtime.transfer import upload


class TokenTypes(RequestKeeper):
    def __init__(self) -> None:
        self._types: dict[str, np.ndarray] = {}

    def admit(self, request: Request, data: NewRequestData) -> None:
        types = self._types[request.id] = np.zeros(request.prompt_len, np.int64)
        compressed = (data.pooling_params.extra_kwargs or {}).get("compressed_token_type_ids")
        if compressed is not None:
            types[multimodal.second_segment(compressed)] = 1

    def release(self, request_id: str) -> None:
        del self._types[request_id]

    def of(self, batch: Pass) -> torch.Tensor:
        types = [self._types[chunk.request.id][chunk.start : chunk.end] for chunk in batch.chunks]
        return upload(batch.spread(types, 0))
