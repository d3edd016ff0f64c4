"""Reports the scores and ranks of chosen tokens."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from hpu_runtime.batch.buckets import Axis
from hpu_runtime.compiler import Compiler
from hpu_runtime.heads import kernels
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
    ) -> torch.Tensor:
        """`tokens`, and each row's `count` best or those `named` for it, packed for `unpack`."""
        width = self.widths.fit(count)
        columns = np.full((len(scores), width), -1, dtype=np.int64)
        for row, ids in enumerate(named):
            if ids:
                columns[row, : len(ids)] = ids
        return self._rank(scores, tokens, upload(columns), self._normalize)


def unpack(packed: np.ndarray, count: int) -> Logprobs:
    tokens, values = np.split(packed[:, 1:], 2, axis=1)
    tokens = tokens.astype(np.int32)
    # vLLM ranks the best by their order. Among equal scores, the chosen token comes first.
    ties = values[:, 1:] == values[:, :1]
    rows, columns = np.nonzero(ties & (tokens[:, 1:] == tokens[:, :1]))
    firsts = ties[rows].argmax(1)
    tokens[rows, 1 + columns], tokens[rows, 1 + firsts] = tokens[rows, 1 + firsts], tokens[rows, 0]
    return Logprobs(
        tokens[:, : 1 + count].copy(),
        np.ascontiguousarray(values[:, : 1 + count]),
        packed[:, 0].astype(np.int32),
    )
