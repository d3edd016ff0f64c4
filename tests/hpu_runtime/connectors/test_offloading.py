from unittest import mock

import pytest

from tests.support.engines import engine, generate, metric, tokens_of
from tests.support.models import assert_agrees, random_prompts

pytestmark = [pytest.mark.engine, pytest.mark.core, pytest.mark.release(">=0.26")]


def hits_during(llm, job):
    """The connector's hit count. An offline engine's metrics leave out steps without output."""
    scheduler, counted = llm.llm_engine.engine_core.engine_core.scheduler, []
    make_stats = scheduler.make_stats

    def counting(*args, **kwargs):
        stats = make_stats(*args, **kwargs)
        counted.append(stats.connector_prefix_cache_stats.hits)
        return stats

    with mock.patch.object(scheduler, "make_stats", counting):
        return job(), sum(counted)


def evict_and_repeat(llm, reference, length, hit):
    prompt, *others = random_prompts([length] * 3)
    first = generate(llm, [prompt], max_tokens=4)
    assert_agrees(reference, generate(llm, others, max_tokens=4))
    second, hits = hits_during(llm, lambda: generate(llm, [prompt], max_tokens=4))
    assert hits >= hit
    assert tokens_of(second) == tokens_of(first)
    assert_agrees(reference, second)


def test_evicted_prefix_comes_back(llama):
    with engine(llama.path, kv_offloading_size=0.01, num_gpu_blocks_override=18) as llm:
        evict_and_repeat(llm, llama.reference, length=200, hit=192)


@pytest.mark.slow
def test_fp8_blocks_come_back(llama):
    options = {"kv_cache_dtype": "fp8", "num_gpu_blocks_override": 18}
    with engine(llama.path, kv_offloading_size=0.01, **options) as llm:
        prompt, *others = random_prompts([200] * 3)
        first = generate(llm, [prompt], max_tokens=4)
        generate(llm, others, max_tokens=1)
        second, hits = hits_during(llm, lambda: generate(llm, [prompt], max_tokens=4))
    assert hits >= 192
    assert tokens_of(second) == tokens_of(first)


def test_chunks_of_several_blocks_under_preemption(llama):
    from vllm.config import KVTransferConfig

    transfer = KVTransferConfig(
        kv_connector="OffloadingConnector",
        kv_role="kv_both",
        kv_connector_extra_config={"cpu_bytes_to_use": 10**7, "block_size": 48},
    )
    with engine(llama.path, kv_transfer_config=transfer, num_gpu_blocks_override=18) as llm:
        evict_and_repeat(llm, llama.reference, length=170, hit=96)
        results = generate(llm, random_prompts([60, 61, 62, 63], seed=1), max_tokens=60)
        assert metric(llm, "vllm:num_preemptions") > 0
    assert_agrees(llama.reference, results)


def test_transfers_compile_nothing(llama, simulator):
    limits = {"max_model_len": 64, "block_size": 32, "max_num_seqs": 1}
    options = {"kv_offloading_size": 0.01, "num_gpu_blocks_override": 3, "enforce_eager": False}
    with engine(llama.path, **limits, **options) as llm:
        before = simulator.counters()
        evict_and_repeat(llm, llama.reference, length=50, hit=32)
        after = simulator.counters()
    assert (after.compilations, after.eager_shapes) == (before.compilations, before.eager_shapes)


def test_only_computed_tokens_are_stored(llama):
    """A request is cancelled in its prefill, one while it waits, and one ends on a full block."""
    from vllm import SamplingParams
    from vllm.config import KVTransferConfig

    transfer = KVTransferConfig(
        kv_connector="OffloadingConnector",
        kv_role="kv_both",
        kv_connector_extra_config={"cpu_bytes_to_use": 10**7, "offload_prompt_only": False},
    )
    limits = {"max_num_seqs": 1, "max_num_batched_tokens": 40, "num_gpu_blocks_override": 18}
    running, waiting, short, *others = random_prompts([200, 200, 28, 230, 230])
    with engine(llama.path, kv_transfer_config=transfer, **limits) as llm:
        (output,) = tokens_of(generate(llm, [short], max_tokens=4))
        for name, prompt in (("running", running), ("waiting", waiting)):
            llm.llm_engine.add_request(name, {"prompt_token_ids": prompt}, SamplingParams())
        llm.llm_engine.step()
        llm.llm_engine.abort_request(["running", "waiting"])
        generate(llm, others, max_tokens=1)
        results = generate(llm, [running, waiting, [*short, *output, 5]], max_tokens=4)
    assert_agrees(llama.reference, results)
