"""Scores each prompt token by the position before it."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from vllm.v1.outputs import LogprobsTensors

from hpu_runtime.batch.plan import PromptRows
from hpu_runtime.heads.logprobs import Ranker, unpack
from hpu_runtime.heads.options import logprob_count
from hpu_runtime.transfer import padded, upload


class PromptLogprobs:
    def __init__(self, ranker: Ranker) -> None:
        self._ranker = ranker
        #: For each request, the columns of each piece of its prompt so far.
        self._pieces: dict[str, list[list[np.ndarray]]] = {}

    def release(self, request_id: str) -> None:
        self._pieces.pop(request_id, None)

    def score(
        self,
        chunks: Sequence[PromptRows],
        logits_of: Callable[[int, int], torch.Tensor],
        most_rows: int,
    ) -> dict[str, LogprobsTensors]:
        """The logprobs of the prompts that `chunks` finish. Those of the others wait here."""
        finished = {}
        for request, start, length, first_row, ends_prompt in chunks:
            pieces = self._pieces.setdefault(request.id, [])
            for done in range(0, length, most_rows):
                rows = min(most_rows, length - done)
                logits = logits_of(first_row + done, rows)
                targets = request.tokens[start + done + 1 : start + done + 1 + rows]
                count = logprob_count(request.params.prompt_logprobs, logits.shape[1]) or 0
                tokens = padded(targets, len(logits), 0).clip(0, logits.shape[1] - 1)
                packed = self._ranker.rank(logits, upload(tokens), count)
                columns = list(unpack(packed.cpu().numpy()[:rows], count))
                _rule_out_placeholders(columns, np.array(targets), logits.shape[1])
                pieces.append(columns)
            if ends_prompt and self._pieces.pop(request.id):
                whole = (np.concatenate(column) for column in zip(*pieces, strict=True))
                finished[request.id] = LogprobsTensors(*map(torch.from_numpy, whole))
        return finished


def _rule_out_placeholders(columns: list[np.ndarray], targets: np.ndarray, vocabulary: int) -> None:
    """An image's placeholder may lie beyond the vocabulary, where the model predicts nothing."""
    tokens, logprobs, ranks = columns
    beyond = targets >= vocabulary
    tokens[beyond, 0], logprobs[beyond, 0], ranks[beyond] = targets[beyond], -np.inf, vocabulary + 1
