"""Hybrid models under each way that the scheduler can cut up, share and drop their states."""

import pytest

from tests.support.engines import configure, engine, generate, metric
from tests.support.families import random_family
from tests.support.models import assert_agrees, random_prompts, save_model

pytestmark = [pytest.mark.engine, pytest.mark.release(">=0.26")]


def assert_serves(model, path, **options):
    # A step of 100 tokens takes several passes, and two prompts share one.
    passes = {"VLLM_PROMPT_QUERY_BUCKET_MAX": "72", "VLLM_PROMPT_BS_BUCKET_MAX": "2"}
    limits = {"max_num_batched_tokens": 100, "max_model_len": 192, "num_gpu_blocks_override": 22}
    with engine(path, enable_prefix_caching=True, env=passes, **limits, **options) as llm:
        (long,) = random_prompts([150], seed=1)
        results = generate(llm, [long], max_tokens=3)
        results += generate(llm, [[*long, 1, 2], [*long[:100], 3], long[:97]], max_tokens=3)
        assert results[1].num_cached_tokens > 0
        results += generate(llm, random_prompts([1, 2, 3, 20, 30, 25, 31, 40]), max_tokens=45)
        assert metric(llm, "vllm:num_preemptions") > 0
    assert_agrees(model, results)


def test_mamba(plugin, tmp_path):
    model = random_family("granitemoehybrid")
    assert_serves(model, save_model(model, tmp_path))


def test_delta_rule(plugin, tmp_path):
    model = random_family("qwen3_next", head_dim=16)
    assert_serves(model, save_model(model, tmp_path))


@pytest.mark.parametrize("config", [{}, {"conv_bias": True, "conv_L_cache": 5}], ids=str)
def test_convolution(plugin, tmp_path, config):
    model = random_family("lfm2", **config)
    assert_serves(model, save_model(model, tmp_path))


@pytest.mark.slow
def test_a_prefix_that_ends_inside_a_page(plugin, tmp_path):
    """The request gets a copy of that page, so that the cached one stays as it is."""
    model, (prompt,) = random_family("granitemoehybrid"), random_prompts([44])
    with engine(
        save_model(model, tmp_path), enable_prefix_caching=True, prefix_match_unit=8
    ) as llm:
        results = [generate(llm, [[*prompt, *[end] * end]])[0] for end in (0, 1, 2)]
    assert [result.num_cached_tokens for result in results] == [0, 40, 40]
    assert_agrees(model, results)


@pytest.mark.slow
def test_a_float32_state_beside_a_bfloat16_cache(plugin, tmp_path):
    """Its bits are in the pages that attention gets next, and would read as NaN there."""
    model, prompts = random_family("qwen3_next"), random_prompts([5, 40, 33, 9])
    options = {"dtype": "bfloat16", "mamba_ssm_cache_dtype": "float32", "max_model_len": 64}
    with engine(save_model(model, tmp_path), num_gpu_blocks_override=8, **options) as llm:
        first, *later = (generate(llm, [prompt], max_tokens=4)[0] for prompt in prompts * 3)
    assert {result.outputs[0].finish_reason for result in later} == {"length"}
    assert first.outputs[0].logprobs == later[3].outputs[0].logprobs == later[7].outputs[0].logprobs


@pytest.mark.slow
@pytest.mark.parametrize("model_type", ["granitemoehybrid", "qwen3_next", "lfm2", "nemotron_h"])
def test_two_cards(plugin, tmp_path, model_type):
    model = random_family(model_type)
    options = {"tensor_parallel_size": 2, "max_num_batched_tokens": 48}
    with engine(save_model(model, tmp_path), **options) as llm:
        assert_agrees(model, generate(llm, random_prompts([1, 17, 100])))


@pytest.mark.slow
def test_two_stages(plugin, tmp_path):
    """The second has no layer of attention."""
    model = random_family("granitemoehybrid")
    assert_serves(model, save_model(model, tmp_path), pipeline_parallel_size=2)


def test_what_would_lose_a_state_is_refused(plugin, tmp_path):
    path = save_model(random_family("granitemoehybrid"), tmp_path)
    with pytest.raises(ValueError, match=r"moving the cache .* hybrid model"):
        configure(path, kv_offloading_size=1)
    drafter = {"method": "draft_model", "model": path, "num_speculative_tokens": 2}
    with pytest.raises(ValueError, match=r"draft_model with .* hybrid model .use ngram or mtp"):
        configure(path, speculative_config=drafter)


@pytest.mark.parametrize("family", ["mamba2", "qwen3_next"])
def test_another_activation_is_refused(plugin, tmp_path, family):
    path = save_model(random_family(family, hidden_act="gelu"), tmp_path)
    with pytest.raises(ValueError, match="do not support the activation gelu"), engine(path):
        pass


@pytest.mark.release(">=0.36")
def test_a_projection_in_several_formats_is_refused(plugin, tmp_path):
    path = save_model(random_family("granitemoehybrid"), tmp_path)
    stored = {"quant_method": "modelopt", "quant_algo": "FP8", "ignore": ["*.z_proj"]}
    refused = pytest.raises(ValueError, match="parts are quantized in different formats")
    with refused, engine(path, hf_overrides={"quantization_config": stored}):
        pass
