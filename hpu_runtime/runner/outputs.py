"""Turns sampled tokens into what the scheduler expects back."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from vllm.v1.core.sched.output import GrammarOutput
from vllm.v1.outputs import LogprobsLists, ModelRunnerOutput

from hpu_runtime.sampling.logprobs import Logprobs
from hpu_runtime.sampling.options import Draw

# For each request that got tokens in this step, the rows that they came from.
Accepted = dict[str, range]


def grammar_rows(grammar: GrammarOutput | None, draws: Sequence[Draw]) -> dict[int, np.ndarray]:
    """The bitmask of each constrained row. vLLM sends one for each of a request's draws."""
    if grammar is None:
        return {}
    rows: dict[str, list[int | None]] = {id_: [] for id_ in grammar.structured_output_request_ids}
    for row, draw in enumerate(draws):
        if draw.request.id in rows:
            rows[draw.request.id].append(row)
    # Older schedulers also send one for a request that is still in the middle of its prompt.
    ordered = [row for each in rows.values() for row in each or [None]]
    masks = zip(ordered, grammar.grammar_bitmask, strict=False)
    return {row: mask for row, mask in masks if row is not None}


def accept(draws: Sequence[Draw], tokens: list[int]) -> Accepted:
    """Append to each request the tokens that stand, and return their rows.

    A draw after a draft stands if the draw before it sampled that very draft. This is rejection
    sampling for drafts that are chosen greedily: a draft is accepted with the target's probability
    of it, and otherwise the token comes from the target's distribution without it.
    """
    accepted: Accepted = {}
    for row, (request, drafts) in enumerate(draws):
        if not drafts:
            accepted[request.id] = range(row, row + 1)
        elif accepted[request.id].stop == row and tokens[row - 1] == drafts[-1]:
            accepted[request.id] = range(accepted[request.id].start, row + 1)
        else:
            continue
        request.tokens.append(tokens[row])
    return accepted


def step_output(
    scheduled: Iterable[str],
    accepted: Accepted,
    tokens: list[int],
    logprobs: Logprobs | None,
    prompt_logprobs: dict[str, Any],
) -> ModelRunnerOutput:
    ids = list(scheduled)
    nothing = range(0)
    spans = [accepted.get(id_, nothing) for id_ in ids]
    return new_output(
        req_ids=ids,
        sampled_token_ids=[tokens[span.start : span.stop] for span in spans],
        logprobs=logprobs and LogprobsLists(*logprobs, [span.start for span in spans]),
        prompt_logprobs_dict=prompt_logprobs,
    )


def new_output(**fields: Any) -> ModelRunnerOutput:
    return ModelRunnerOutput(**fields)
