"""Engines that hand prompts to each other through the real NIXL, on the loopback device."""

import copy

from hpu_selftest.checks import transfer
from tests.support.engines import greedy


def options(role):
    """For `engine`."""
    return {**transfer.options(role), "env": transfer.variables()}


def prefill(llm, prompt, max_tokens=1, **options):
    """The ticket for a prompt, or None if the prefiller failed on it."""
    extra = {"kv_transfer_params": {"do_remote_decode": True}}
    params = greedy(max_tokens=max_tokens, extra_args=extra)
    (result,) = llm.generate(copy.deepcopy(prompt), params, use_tqdm=False, **options)
    return None if result.outputs[0].finish_reason == "error" else result.kv_transfer_params
