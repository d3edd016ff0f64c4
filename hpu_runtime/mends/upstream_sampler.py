"""For code that uses vLLM's own sampler, which releases before 0.34 have. Our worker does not."""

from collections.abc import Callable

import torch
from vllm.v1.outputs import LogprobsTensors

from hpu_runtime.heads.kernels import rank


def gather_logprobs(
    original: Callable[..., LogprobsTensors],
    logprobs: torch.Tensor,
    num_logprobs: int,
    token_ids: torch.Tensor,
) -> LogprobsTensors:
    """Inside a compiled graph, rank with our kernel, which marks no size as unbacked."""
    if not torch.compiler.is_compiling():
        return original(logprobs, num_logprobs, token_ids)
    named = token_ids.new_full((len(token_ids), num_logprobs), -1)
    ranks, ids, values = rank(logprobs, token_ids, named, normalize=False).split(
        (1, 1 + num_logprobs, 1 + num_logprobs), dim=1
    )
    return LogprobsTensors(ids.int(), values.to(logprobs.dtype), ranks.flatten().long())
