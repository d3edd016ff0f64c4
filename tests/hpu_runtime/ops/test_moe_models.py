"""Whole models with experts and latent attention, in the real engine, against transformers."""

import pytest

from tests.support.engines import engine, generate, worker_of
from tests.support.experts import MARKS, assert_stays_warm, random_deepseek, random_mixtral
from tests.support.families import random_family
from tests.support.models import assert_agrees, random_prompts, save_model

pytestmark = MARKS

LENGTHS = [1, 15, 16, 17, 40, 100]
MODELS = {"deepseek_v3": random_deepseek, "mixtral": random_mixtral}


@pytest.fixture(scope="module", params=MODELS)
def model(request, plugin, tmp_path_factory):
    reference = MODELS[request.param]()
    return reference, save_model(reference, tmp_path_factory.mktemp(request.param))


def test_whole_and_cached_prompts(model):
    reference, path = model
    prompts = random_prompts(LENGTHS)
    with engine(path) as llm:
        assert_agrees(reference, generate(llm, prompts))
        longest = prompts[-1]
        results = generate(llm, [[*longest, 1, 2], [*longest[:32], 3], longest[:50]])
    assert [result.num_cached_tokens for result in results] == [96, 32, 48]
    assert_agrees(reference, results)


def test_chunked_prompts_several_to_a_pass(model):
    reference, path = model
    with engine(path, max_num_batched_tokens=23, env={"VLLM_PROMPT_BS_BUCKET_MAX": "4"}) as llm:
        assert_agrees(reference, generate(llm, random_prompts([*LENGTHS, 24, 200])))


@pytest.mark.slow
def test_nothing_is_compiled_after_warm_up(model, simulator):
    reference, path = model
    assert_agrees(reference, assert_stays_warm(path, simulator))


def test_the_cache_is_latent(plugin, tmp_path):
    """Also the form of DeepSeek-V2-Lite: full-rank queries, and no scaling of positions."""
    from hpu_runtime.compat.cache import cache_of

    reference = random_deepseek(q_lora_rank=None, rope_scaling=None)
    with engine(save_model(reference, tmp_path)) as llm:
        assert_agrees(reference, generate(llm, random_prompts(LENGTHS)))
        shapes = {cache_of(layer).shape for layer in worker_of(llm).runner.model.attention}
    assert shapes == {(128 * 16, 32 + 8)}


OTHERS = {
    "qwen3_moe": {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32},
    "qwen2_moe": {
        "num_experts": 4,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 32,
        "shared_expert_intermediate_size": 48,
    },
    "olmoe": {"num_experts": 4, "num_experts_per_tok": 2, "num_key_value_heads": 4},
}


@pytest.mark.slow
@pytest.mark.parametrize("model_type", OTHERS)
def test_other_mixtures(checkpoint, model_type):
    other = checkpoint(model_type, **OTHERS[model_type])
    with engine(other.path, max_num_batched_tokens=48) as llm:
        assert_agrees(other.reference, generate(llm, random_prompts(LENGTHS)))


@pytest.mark.slow
@pytest.mark.parametrize("whole_experts", [False, True])
def test_two_cards(plugin, tmp_path, whole_experts):
    reference = random_deepseek()
    options = {"tensor_parallel_size": 2, "enable_expert_parallel": whole_experts}
    with engine(save_model(reference, tmp_path), max_num_batched_tokens=48, **options) as llm:
        assert_agrees(reference, generate(llm, random_prompts(LENGTHS)))


@pytest.mark.release(">=0.26")
@pytest.mark.parametrize("config", [{}, {"moe_latent_size": 48}], ids=str)
def test_experts_without_a_gate(plugin, tmp_path, config):
    """Nemotron 3. Its larger models run the experts in a narrower space."""
    reference = random_family("nemotron_h", **config)
    with engine(save_model(reference, tmp_path), max_num_batched_tokens=80) as llm:
        assert_agrees(reference, generate(llm, random_prompts(LENGTHS), max_tokens=4))
