"""Reports the scores and ranks of chosen tokens."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from hpu_runtime.compiler import Compiler
from hpu_runtime.runner.buckets import Axis
from hpu_runtime.sampling import kernels
from hpu_runtime.transfer import upload

_MOST_NAMED = 128  # vLLM's limit on `logprob_token_ids`.


class Logprobs(NamedTuple):
    """A row for each position. Column 0 is the chosen token."""

    tokens: np.ndarray
    values: np.ndarray
    ranks: np.ndarray


class Ranker:
    def __init__(self, most: int, normalize: bool, compiler: Compiler) -> None:
        self.widths = Axis({max(min(most, 20), 1), _MOST_NAMED, max(most, 1)})
        self._normalize = normalize
        self._rank = compiler(kernels.rank)

    def rank(
        self,
        scores: torch.Tensor,
        tokens: torch.Tensor,
        count: int,
        named: Sequence[list[int] | None] = (),
    ) -> Logprobs:
        """`tokens`, and each row's `count` best tokens or those that are `named` for it."""
        width = self.widths.fit(count)
        columns = np.full((len(scores), width), -1, dtype=np.int64)
        for row, ids in enumerate(named):
            if ids:
                columns[row, : len(ids)] = ids
        packed = self._rank(scores, tokens, upload(columns), self._normalize).cpu().numpy()
        ranks, ids_, values = packed[:, 0], packed[:, 1 : 2 + width], packed[:, 2 + width :]
        return Logprobs(
            ids_[:, : 1 + count].astype(np.int32),
            np.ascontiguousarray(values[:, : 1 + count]),
            ranks.astype(np.int32),
        )
