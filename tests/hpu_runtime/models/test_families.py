"""Families with layers of their own, against transformers. `make sweep` has all the others."""

import pytest

from tests.support.engines import configure, engine, generate
from tests.support.experts import assert_stays_warm
from tests.support.families import random_family
from tests.support.models import assert_agrees, random_prompts, save_model

pytestmark = [pytest.mark.engine, pytest.mark.release(">=0.26")]

LENGTHS = [1, 15, 17, 33, 100]
QUICK = ("gemma4_text", "gpt_oss", "llama4_text")


@pytest.mark.parametrize("model_type", QUICK)
def test_agrees_with_transformers(plugin, tmp_path, model_type):
    """Short prompts are whole. The longest comes in chunks, and then again from the cache."""
    model, prompts = random_family(model_type), random_prompts(LENGTHS)
    path = save_model(model, tmp_path)
    with engine(path, max_num_batched_tokens=70, enable_prefix_caching=True) as llm:
        results = generate(llm, prompts, max_tokens=8)
        results += generate(llm, [[*prompts[-1], 3, 4]], max_tokens=8)
    assert_agrees(model, results)


@pytest.mark.parametrize("cards", [1, pytest.param(2, marks=pytest.mark.sweep)])
def test_mimo(plugin, tmp_path, cards):
    """Its values are narrower than its keys, and its sliding layers have more heads, and sinks."""
    model, prompts = (
        random_family("mimo_v2_flash", num_key_value_heads=cards),
        random_prompts(LENGTHS),
    )
    options = {"max_num_batched_tokens": 70, "tensor_parallel_size": cards}
    with engine(save_model(model, tmp_path), **options) as llm:
        results = generate(llm, prompts, max_tokens=8)
        results += generate(llm, [[*prompts[-1], 3, 4]], max_tokens=8)
    assert results[-1].num_cached_tokens > 0
    assert_agrees(model, results)


def test_gemma4_needs_no_backend_flag(plugin, tmp_path):
    config = configure(save_model(random_family("gemma4_text"), tmp_path))
    assert config.attention_config.backend is None


@pytest.mark.slow
def test_gemma4_with_experts_and_keys_as_values(plugin, tmp_path):
    """The form of its larger models."""
    model = random_family(
        "gemma4_text",
        num_kv_shared_layers=0,
        hidden_size_per_layer_input=0,
        attention_k_eq_v=True,
        num_global_key_value_heads=1,
        enable_moe_block=True,
        num_experts=4,
        top_k_experts=2,
        moe_intermediate_size=32,
    )
    with engine(save_model(model, tmp_path), max_num_batched_tokens=70) as llm:
        assert_agrees(model, generate(llm, random_prompts(LENGTHS), max_tokens=8))


@pytest.mark.slow
@pytest.mark.parametrize(
    "model_type",
    [
        *QUICK,
        "deepseek_v32",
        "granitemoehybrid",
        "qwen3_next",
        "mamba2",
        "lfm2",
        "nemotron_h",
        "mimo_v2_flash",
        "minimax_m3_vl_text",
    ],
)
def test_nothing_is_compiled_after_warm_up(plugin, simulator, tmp_path, model_type):
    model = random_family(model_type)
    results = assert_stays_warm(save_model(model, tmp_path), simulator, kinds=None)
    assert_agrees(model, results)
