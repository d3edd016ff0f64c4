"""Whatever else the engine is doing, a healthy request gets what it gets alone.

Each seed mixes requests with random options, shared prefixes, cancellations and neighbours that
overflow, in a cache so small that requests are preempted.
"""

import math
import random
from typing import NamedTuple

import pytest

from tests.support import quantized
from tests.support.engines import engine, generate, metric, tokens_of
from tests.support.families import random_family
from tests.support.models import (
    OVERFLOWING,
    byte_tokenizer,
    healthy_prompts,
    overflowing,
    random_model,
    random_prompts,
    save_model,
)

pytestmark = [pytest.mark.engine, pytest.mark.core, pytest.mark.release(">=0.26")]

SEEDS, REQUESTS = range(3), 24
LIMITS = {"max_model_len": 128, "max_num_batched_tokens": 48, "num_gpu_blocks_override": 14}
NGRAM = {"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_min": 1}
MODES = {
    "plain": {"env": {"VLLM_PROMPT_BS_BUCKET_MAX": "2"}},
    "synchronous": {"async_scheduling": False},
    "speculation": {"speculative_config": NGRAM},
    "offloading": {"kv_offloading_size": 0.001},
}


class Job(NamedTuple):
    prompt: list[int]
    options: dict
    arrives: int  # A step.
    cancelled: int | None


def random_job(choose, prefixes):
    from vllm.sampling_params import StructuredOutputsParams

    (tail,) = healthy_prompts([choose.randint(1, 30)], seed=choose.random())
    if choose.random() < 0.25:
        tail.insert(choose.randrange(len(tail)), 7)
    menu = [
        {"temperature": 0},
        {"top_k": 4},
        {"top_p": 0.7},
        {"min_p": 0.02},
        {"repetition_penalty": choose.choice([1e-9, 0.7, 1.4])},
        {"frequency_penalty": 0.6, "presence_penalty": -0.4},
        {"logit_bias": {choose.randrange(8, 256): 4.0}},
        {"allowed_token_ids": choose.sample(range(8, 256), 3)},
        {"stop_token_ids": choose.sample(range(256), 30), "min_tokens": 3},
        {"bad_words": ["a", "bc"]},
        {"prompt_logprobs": 1},
    ]
    options = {key: value for each in choose.sample(menu, 3) for key, value in each.items()}
    if choose.random() < 0.15:
        options = {"structured_outputs": StructuredOutputsParams(regex="[0-9]{4}-[a-f]{6}")}
    options |= {"seed": choose.getrandbits(32), "max_tokens": choose.randint(3, 40), "logprobs": 2}
    arrives = choose.randrange(40)
    cancelled = arrives + choose.randrange(12) if choose.random() < 0.25 else None
    return Job([*choose.choice(prefixes), *tail], options, arrives, cancelled)


def params_of(job):
    from vllm import SamplingParams

    return SamplingParams(**job.options).clone()


@pytest.fixture(scope="module")
def model(plugin, tmp_path_factory):
    return save_model(overflowing(random_model("llama")), tmp_path_factory.mktemp("isolation"))


def workloads_of(model, seeds, **options):
    """For each seed, the jobs with what each gets on an engine that has no other work."""
    workloads = {}
    with engine(
        model, **{**options, "enable_prefix_caching": False, "async_scheduling": False}
    ) as llm:
        for seed in seeds:
            choose = random.Random(seed)
            prefixes = [[], *healthy_prompts([16, 35, 50], seed)]
            jobs = [random_job(choose, prefixes) for _ in range(REQUESTS)]
            workloads[seed] = [(job, *generate(llm, [job.prompt], params_of(job))) for job in jobs]
    return workloads


@pytest.fixture(scope="module")
def workloads(model):
    return workloads_of(model, SEEDS)


def run_together(front, jobs, seed, preempted):
    results, step = {}, 0
    while front.has_unfinished_requests() or step <= max(job.arrives for job in jobs):
        for number, job in enumerate(jobs):
            if job.arrives == step:
                prompt = {"prompt_token_ids": job.prompt}
                front.add_request(f"{seed}-{number}", prompt, params_of(job))
            if job.cancelled == step:
                front.abort_request([f"{seed}-{number}"])
        if step in preempted:
            front.reset_prefix_cache(reset_running_requests=True)
        if front.has_unfinished_requests():
            results |= {result.request_id: result for result in front.step() if result.finished}
        step += 1
    return [results.get(f"{seed}-{number}") for number in range(len(jobs))]


def logprobs(positions):
    return [{token: each.logprob for token, each in row.items()} for row in positions if row]


def assert_same(result, alone):
    (output,), (expected,) = result.outputs, alone.outputs
    assert output.finish_reason == expected.finish_reason
    if expected.finish_reason == "error":
        assert output.token_ids == expected.token_ids[: len(output.token_ids)]
        return
    assert output.token_ids == expected.token_ids
    actual = logprobs([*(result.prompt_logprobs or ()), *output.logprobs])
    wanted = logprobs([*(alone.prompt_logprobs or ()), *expected.logprobs])
    assert actual == [pytest.approx(row, abs=1e-3) for row in wanted]


def assert_isolated(model, workloads, preempted=(), **options):
    """At the `preempted` steps, every running request is."""
    reasons = []
    with engine(model, **{**LIMITS, **options}) as llm:
        for seed, workload in workloads.items():
            if "speculative_config" in options:  # vLLM 0.26.0 refuses these two options there.
                workload = [
                    w for w in workload if not w[0].options.keys() & {"min_p", "logit_bias"}
                ]
            results = run_together(llm.llm_engine, [job for job, _ in workload], seed, preempted)
            for result, (job, alone) in zip(results, workload, strict=True):
                assert result is not None or job.cancelled is not None
                reasons.append(result and result.outputs[0].finish_reason)
                if result is not None:
                    assert_same(result, alone)
        assert metric(llm, "vllm:num_preemptions") > 0
    endings = (None, "error", "stop", "length")
    assert min(reasons.count(reason) for reason in endings) >= len(workloads)


@pytest.mark.parametrize("mode", MODES)
def test_healthy_requests_get_what_they_get_alone(model, workloads, mode):
    assert_isolated(model, workloads, **MODES[mode])


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["pipeline", "draft model", "forced preemption"])
def test_other_asynchronous_steps(model, workloads, mode):
    drafts = {"method": "draft_model", "model": model, "num_speculative_tokens": 2}
    options = {
        "pipeline": {"pipeline_parallel_size": 2},
        "draft model": {"speculative_config": drafts},
        "forced preemption": {"preempted": (20, 21, 45)},
    }
    assert_isolated(model, workloads, async_scheduling=True, **options[mode])


# Each has a family, a maker of its checkpoint, and engine options.
FEATURES = {
    "AWQ": ("qwen3_moe", quantized.awq, {}),
    "GPTQ": ("qwen3", quantized.gptq, {}),
    "INT8": ("qwen3", lambda: quantized.compressed("W8A8"), {}),
    "FP8": ("qwen3_moe", lambda: quantized.compressed("FP8_DYNAMIC"), {}),
    "FP8 cache": ("qwen3", None, {"kv_cache_dtype": "fp8"}),
    "gpt-oss": ("gpt_oss", quantized.gpt_oss, {"num_gpu_blocks_override": 20}),
    "Llama 4": ("llama4_text", None, {"num_gpu_blocks_override": 36}),
    "Gemma 4": ("gemma4_text", None, {"num_gpu_blocks_override": 36}),
    "Mamba 2": ("granitemoehybrid", None, {"num_gpu_blocks_override": 14}),
    "delta rule": ("qwen3_next", None, {"num_gpu_blocks_override": 16}),
    "sparse MLA": ("deepseek_v32", None, {}),
}


@pytest.mark.slow
@pytest.mark.sweep
@pytest.mark.parametrize("feature", FEATURES)
def test_with_each_kind_of_layer(plugin, tmp_path, feature):
    family, maker, options = FEATURES[feature]
    model = random_family(family, tie_word_embeddings=False)
    model.get_input_embeddings().weight.data[OVERFLOWING, 0] = math.inf
    path = quantized.Checkpoint(model, tmp_path, *maker()).path if maker else None
    path = path or save_model(model, tmp_path)
    byte_tokenizer("<|end|>").save_pretrained(path)  # gpt-oss's reasoning parser looks for it.
    workloads = workloads_of(path, SEEDS[:1], **{**options, "num_gpu_blocks_override": 128})
    assert_isolated(path, workloads, (25, 50), enable_prefix_caching=True, **options)


def test_every_rank_would_draw_the_same_tokens(llama):
    """Ranks sample without communicating, so no draw may depend on the order of a set of ids.

    Two engines stand in for two ranks. Their requests' ids differ by a random suffix.
    """

    def sampled():
        with engine(llama.path, seed=0, num_gpu_blocks_override=10, max_model_len=128) as llm:
            results = generate(llm, random_prompts([2] * 24), temperature=1, max_tokens=40)
            assert metric(llm, "vllm:num_preemptions") > 8
        return tokens_of(results)

    assert sampled() == sampled()
