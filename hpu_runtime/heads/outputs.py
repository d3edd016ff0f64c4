"""Between the scheduler's lists by request and the sampler's by row."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from vllm.v1.outputs import LogprobsLists, ModelRunnerOutput

from hpu_runtime.batch.plan import Draw
from hpu_runtime.heads.sampler import Sampled


class Accepted(NamedTuple):
    """For each request that drew, the tokens that stand, and the row of the first."""

    tokens: list[list[int]]
    firsts: list[int]

    def rows(self) -> list[range]:
        return [range(first, first + len(tokens)) for tokens, first in zip(*self, strict=True)]


def grammar_rows(grammars: dict[str, np.ndarray], draws: Sequence[Draw]) -> dict[int, np.ndarray]:
    """The bitmask of each constrained row."""
    if not grammars:
        return {}
    return {
        row: grammars[request.id][len(drafts)]
        for row, (request, drafts) in enumerate(draws)
        if request.id in grammars
    }


def accept(draws: Sequence[Draw], tokens: list[int]) -> Accepted:
    """Append to each request the tokens that stand.

    A draw after a draft stands if the draw before it sampled that very draft. This is rejection
    sampling for drafts that are chosen greedily: a draft is accepted with the target's probability
    of it, and otherwise the token comes from the target's distribution without it.
    """
    standing: list[list[int]] = []
    firsts: list[int] = []
    for row, (request, drafts) in enumerate(draws):
        token = tokens[row]
        if not drafts:
            standing.append([token])
            firsts.append(row)
        elif len(standing[-1]) == len(drafts) and tokens[row - 1] == drafts[-1]:
            standing[-1].append(token)
        else:
            continue
        request.add(token)
    return Accepted(standing, firsts)


def fill_output(output: ModelRunnerOutput, accepted: Accepted, sampled: Sampled) -> None:
    """The output lists the requests that drew first, and in their order."""
    silent = len(output.req_ids) - len(accepted.tokens)
    output.sampled_token_ids = accepted.tokens + [[] for _ in range(silent)]
    if sampled.logprobs is not None:
        output.logprobs = LogprobsLists(*sampled.logprobs, accepted.firsts + [0] * silent)
    if sampled.nans.any():
        counts = (int(sampled.nans[rows].sum()) for rows in accepted.rows())
        output.num_nans_in_logits = {
            id_: count for id_, count in zip(output.req_ids, counts, strict=False) if count
        }
