"""Scores each prompt token by the position before it."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from vllm.v1.outputs import LogprobsTensors

from hpu_runtime.runner.plan import PromptRows
from hpu_runtime.sampling.logprobs import Ranker
from hpu_runtime.sampling.options import logprob_count
from hpu_runtime.transfer import padded, upload


def prompt_logprobs(
    chunks: Sequence[PromptRows],
    logits_of: Callable[[int, int], torch.Tensor],
    most_rows: int,
    ranker: Ranker,
) -> dict[str, LogprobsTensors]:
    """The logprobs of the prompts that `chunks` finish. Those of the others wait in the request."""
    finished = {}
    for request, start, length, first_row, ends_prompt in chunks:
        for done in range(0, length, most_rows):
            rows = min(most_rows, length - done)
            logits = logits_of(first_row + done, rows)
            targets = request.tokens[start + done + 1 : start + done + 1 + rows]
            count = logprob_count(request.params.prompt_logprobs, logits.shape[1]) or 0
            ranked = ranker.rank(logits, upload(padded(targets, len(logits), 0)), count)
            request.prompt_logprobs.append([column[:rows] for column in ranked])
        if ends_prompt and request.prompt_logprobs:
            finished[request.id] = _take(request.prompt_logprobs)
    return finished


def _take(pieces: list[list[np.ndarray]]) -> LogprobsTensors:
    columns = [torch.from_numpy(np.concatenate(column)) for column in zip(*pieces, strict=True)]
    pieces.clear()
    return LogprobsTensors(*columns)
