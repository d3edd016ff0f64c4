"""Compiled mode: after warm-up, nothing runs on a new shape."""

import random

import pytest

from tests.support.engines import engine, generate, metric, worker_of
from tests.support.models import assert_agrees, random_prompts

pytestmark = [pytest.mark.engine, pytest.mark.release(">=0.26")]

SMALL = {"max_model_len": 128, "max_num_batched_tokens": 64, "max_num_seqs": 4, "block_size": 32}


@pytest.fixture(scope="module")
def llm(llama):
    with engine(llama.path, enforce_eager=False, num_gpu_blocks_override=9, **SMALL) as llm:
        yield llm


def random_params(choose):
    from vllm import SamplingParams

    options = [
        {"temperature": 0},
        {"top_k": 5, "seed": 1},
        {"top_p": 0.8, "min_p": 0.01},
        {"repetition_penalty": 1.2, "frequency_penalty": 0.5},
        {"allowed_token_ids": [1, 2, 3]},
        {"logit_bias": {5: 2.0}},
        {"logprobs": choose.randrange(21)},
        {"prompt_logprobs": 2},
    ]
    chosen = {k: v for option in choose.sample(options, 2) for k, v in option.items()}
    return SamplingParams(max_tokens=choose.randint(1, 12), **chosen)


def test_random_requests_compile_nothing(llm, simulator):
    choose = random.Random(0)
    prompts = random_prompts([choose.randint(1, 110) for _ in range(200)])
    before = simulator.counters()
    assert before.compilations > len(worker_of(llm).runner.buckets.shapes())
    for first, last in ((0, 1), (1, 3), (3, 6), (6, 200)):
        generate(llm, prompts[first:last], [random_params(choose) for _ in range(first, last)])
    after = simulator.counters()
    assert after.compilations == before.compilations
    assert after.eager_shapes == before.eager_shapes
    assert metric(llm, "vllm:hpu_recipes_compiled") == 0


def test_graphs_are_few(llm):
    """Their number does not follow that of the buckets."""
    assert worker_of(llm).runner.compiler.graphs <= 40


def test_compiled_output_equals_transformers(llm, llama):
    assert_agrees(llama.reference, generate(llm, random_prompts([1, 31, 32, 33, 100], seed=1)))


@pytest.mark.parametrize(
    "options",
    [{"temperature": 0}, {"top_p": 0.9, "logprobs": 3, "presence_penalty": 1, "seed": 0}],
)
def test_a_decode_step_reads_the_device_once(llm, simulator, options):
    from vllm import SamplingParams

    for index, prompt in enumerate(random_prompts([5, 9, 20])):
        params = SamplingParams(max_tokens=10, ignore_eos=True, **options)
        llm.llm_engine.add_request(f"reads-{index}", {"prompt_token_ids": prompt}, params)
    llm.llm_engine.step()
    reads = []
    while llm.llm_engine.has_unfinished_requests():
        before = simulator.counters().device_reads
        llm.llm_engine.step()
        reads.append(simulator.counters().device_reads - before)
    assert len(reads) >= 9
    assert max(reads) == 1
