"""Differences of the releases before 0.34, which had vLLM's first model runner and its sampler."""

from collections.abc import Callable
from typing import Any

import torch
from vllm.v1.outputs import LogprobsTensors, ModelRunnerOutput

from hpu_runtime.attention.mla_prefill import NoPrefillBackend
from hpu_runtime.sampling.kernels import rank


def update_requests(self: Any, step: Any) -> set[str]:
    """A preempted request comes back among the running ones, with all of its blocks anew."""
    for finished in step.finished_req_ids:
        self.live.pop(finished, None)
    for new in step.scheduled_new_reqs:
        self.admit(new, new.prompt_token_ids)
    cached = step.scheduled_cached_reqs
    for id_ in cached.resumed_req_ids:
        request = self.live[id_]
        request.tokens = list(cached.all_token_ids.get(id_, request.tokens))
        request.blocks = []
        request.prompt_logprobs = []
    self.advance(cached)
    return {new.req_id for new in step.scheduled_new_reqs} | cached.resumed_req_ids


def new_output(**fields: Any) -> ModelRunnerOutput:
    index = {id_: number for number, id_ in enumerate(fields["req_ids"])}
    return ModelRunnerOutput(req_id_to_index=index, **fields)


def use_v2_model_runner(self: Any) -> bool:
    return False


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


def get_mla_prefill_backend(vllm_config: Any) -> type:
    return NoPrefillBackend


def allowed_share(config: Any) -> float:
    return config.cache_config.gpu_memory_utilization


def host_chunks(spec: Any) -> int:
    return spec.num_blocks
