"""The real engine against transformers, under each way that the scheduler can cut up the work."""

import pytest
import transformers

from tests.support.engines import engine, generate, metric, tokens_of, worker_of
from tests.support.hub import SMOLLM, folder_of
from tests.support.models import assert_agrees, random_prompts, reference_logits

pytestmark = [pytest.mark.engine, pytest.mark.core]

LENGTHS = [1, 15, 16, 17, 40, 100]


def test_greedy_output_equals_transformers(llama):
    with engine(llama.path) as llm:
        assert_agrees(llama.reference, generate(llm, random_prompts(LENGTHS), max_tokens=20))

        model = worker_of(llm).runner.model
        caches = [cache_of(layer) for layer in model.attention]
        assert {t.device.type for t in [*model.module.parameters(), *caches]} == {"hpu"}


def cache_of(layer):
    from hpu_runtime.compat import cache

    return cache.cache_of(layer)


def test_chunked_prefill(llama):
    with engine(llama.path, max_num_batched_tokens=23) as llm:
        assert_agrees(llama.reference, generate(llm, random_prompts([*LENGTHS, 24, 200])))


def test_preemption(llama):
    with engine(llama.path, num_gpu_blocks_override=10, max_model_len=128) as llm:
        before = metric(llm, "vllm:num_preemptions")
        results = generate(llm, random_prompts([20, 30, 25, 31]), max_tokens=50)
        assert metric(llm, "vllm:num_preemptions") > before
    assert_agrees(llama.reference, results)


@pytest.mark.parametrize("prompts_in_a_pass", ["1", "4"])
def test_prefixes_shared_inside_one_step(llama, prompts_in_a_pass):
    (prefix,) = random_prompts([48])
    prompts = [[*prefix, 7, 8], [*prefix, 9], [*prefix[:32], 1], [*prefix, 3, 4, 5], prefix]
    with engine(llama.path, env={"VLLM_PROMPT_BS_BUCKET_MAX": prompts_in_a_pass}) as llm:
        results = generate(llm, prompts)
    assert [result.num_cached_tokens for result in results] == [0, 48, 32, 48, 32]
    assert_agrees(llama.reference, results)


def test_work_beyond_the_largest_bucket_is_split(llama):
    ranges = {
        "VLLM_BUCKETING_STRATEGY": "lin",
        "VLLM_PROMPT_QUERY_BUCKET_MAX": "24",
        "VLLM_DECODE_BS_BUCKET_MAX": "4",
        "VLLM_DECODE_BLOCK_BUCKET_MAX": "4",
    }
    with engine(llama.path, env=ranges) as llm:
        assert_agrees(llama.reference, generate(llm, random_prompts([*LENGTHS, 200])))


NO_GQA = {"num_key_value_heads": ...}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 4.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
ARCHITECTURES = {
    "attention bias": ("qwen2", {}),
    "normalized heads": ("qwen3", {"head_dim": 32}),
    "scaled rotary": ("llama", {"rope_scaling": LLAMA3_ROPE}),
    "learned positions": ("gpt2", {**NO_GQA, "intermediate_size": ...}),
    "partial rotary": ("gpt_neox", NO_GQA),
    "pairwise rotary": ("gptj", {**NO_GQA, "rotary_dim": 8}),
    "alibi": ("bloom", NO_GQA),
    "sliding window": ("mistral", {"sliding_window": 20}),
    "mixed windows, capped scores": (
        "gemma2",
        {
            "sliding_window": 20,
            "head_dim": 16,
            "attn_logit_softcapping": 2.0,
            "hidden_act": "gelu_pytorch_tanh",  # Published checkpoints have it, for vLLM alone.
        },
    ),
}


@pytest.mark.parametrize("trait", ARCHITECTURES)
def test_other_decoders(checkpoint, trait):
    model_type, config = ARCHITECTURES[trait]
    model = checkpoint(model_type, **config)
    with engine(model.path, max_num_batched_tokens=48) as llm:
        results = generate(llm, random_prompts(LENGTHS), max_tokens=24)
    assert_agrees(model.reference, results)


def test_bfloat16(llama):
    with engine(llama.path, dtype="bfloat16", max_num_batched_tokens=48) as llm:
        results = generate(llm, random_prompts(LENGTHS))
    for result, tokens in zip(results, tokens_of(results), strict=True):
        prompt = list(result.prompt_token_ids)
        expected = reference_logits(llama.reference, prompt + tokens).log_softmax(-1)
        for position, reported in enumerate(result.outputs[0].logprobs, len(prompt) - 1):
            for token, logprob in reported.items():
                assert logprob.logprob == pytest.approx(expected[position, token].item(), abs=0.25)


@pytest.mark.slow
def test_trained_model_in_a_spawned_engine(plugin):
    from vllm import SamplingParams

    prompts = ["The capital of France is", "def fibonacci(n):", "Once upon a time " * 40]
    params = SamplingParams(temperature=0, max_tokens=12, logprobs=5)
    with engine(folder_of(SMOLLM), spawn=True, block_size=None, num_gpu_blocks_override=16) as llm:
        results = llm.generate(prompts, params, use_tqdm=False)
    assert "Paris" in results[0].outputs[0].text
    assert_agrees(
        transformers.AutoModelForCausalLM.from_pretrained(folder_of(SMOLLM), dtype="float32"),
        results,
    )
