"""Between the scheduler's lists by request and the sampler's by row."""

from collections.abc import Sequence

import numpy as np
from vllm.v1.outputs import LogprobsLists, ModelRunnerOutput

from hpu_runtime.batch.plan import Draw
from hpu_runtime.heads.sampler import Sampled

# For each request that got tokens in this step, the rows that they came from.
Accepted = dict[str, range]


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
        request.add(tokens[row])
    return accepted


def fill_output(output: ModelRunnerOutput, accepted: Accepted, sampled: Sampled) -> None:
    """Give each of the output's requests what its accepted rows hold."""
    nothing = range(0)
    spans = [accepted.get(id_, nothing) for id_ in output.req_ids]
    output.sampled_token_ids = [sampled.tokens[span.start : span.stop] for span in spans]
    if sampled.logprobs is not None:
        output.logprobs = LogprobsLists(*sampled.logprobs, [span.start for span in spans])
    if sampled.nans.any():
        counts = {id_: int(sampled.nans[span].sum()) for id_, span in accepted.items()}
        output.num_nans_in_logits = {id_: count for id_, count in counts.items() if count}
