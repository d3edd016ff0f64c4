"""Models that vLLM's own code gets wrong, against transformers."""

import pytest

from tests.support.engines import engine, generate
from tests.support.families import random_family
from tests.support.models import assert_agrees, random_prompts, save_model
from tests.sweep.registry import Architecture
from tests.sweep.text import random_instance

pytestmark = [pytest.mark.engine, pytest.mark.release(">=0.26"), pytest.mark.usefixtures("plugin")]


def tiny(name, **changes):
    return random_instance(Architecture(name, "text", name), **changes)


def assert_served(model, folder, **options):
    with engine(save_model(model, folder), max_num_batched_tokens=48, **options) as llm:
        assert_agrees(model, generate(llm, random_prompts([5, 70]), max_tokens=3))


def test_ministral_3(tmp_path):
    """Its queries grow past the original length, which is 32 here."""
    assert_served(tiny("Ministral3ForCausalLM"), tmp_path)


@pytest.mark.parametrize("cards", [1, pytest.param(2, marks=pytest.mark.sweep)])
def test_phimoe(tmp_path, cards):
    assert_served(tiny("PhimoeForCausalLM"), tmp_path, tensor_parallel_size=cards)


def test_phimoe_without_biases(tmp_path):
    model = tiny("PhimoeForCausalLM", attention_bias=False, lm_head_bias=False, sliding_window=20)
    assert_served(model, tmp_path)


@pytest.mark.parametrize("longest", [32, 256])
def test_phimoe_with_its_published_rotation(tmp_path, longest):
    """LongRoPE, with scales of its own. transformers takes the short factors at any length."""
    factors = [1.0 + n for n in range(8)]
    rope = {"rope_type": "longrope", "rope_theta": 1e4, "original_max_position_embeddings": 32}
    rope |= {"short_factor": factors, "long_factor": factors}
    model = tiny(
        "PhimoeForCausalLM", rope_parameters=rope | {"short_mscale": 1.2, "long_mscale": 1.2}
    )
    with engine(save_model(model, tmp_path), max_model_len=longest) as llm:
        assert_agrees(model, generate(llm, random_prompts([longest // 2]), max_tokens=3))


def test_apertus(tmp_path):
    assert_served(tiny("ApertusForCausalLM"), tmp_path)


def test_gemma_3n(tmp_path):
    assert_served(tiny("Gemma3nForCausalLM"), tmp_path)


def test_laguna(tmp_path):
    assert_served(tiny("LagunaForCausalLM"), tmp_path)


def test_deepseek_without_the_makers_keys(tmp_path):
    """vLLM would route it by a softmax."""
    assert_served(random_family("deepseek_v3", topk_method=..., scoring_func=...), tmp_path)


def test_bloom(tmp_path):
    """The two forms of GELU differ by less than the usual limit."""
    model = random_family("bloom")
    with engine(save_model(model, tmp_path)) as llm:
        assert_agrees(model, generate(llm, random_prompts([40])), tolerance=5e-5)


def test_a_window_that_no_layer_has(tmp_path):
    assert_served(tiny("Dots1ForCausalLM", sliding_window=20), tmp_path)


@pytest.mark.parametrize("name", ["Lfm2ForCausalLM", "Lfm2MoeForCausalLM"])
def test_lfm2_with_a_head_of_its_own(tmp_path, name):
    assert_served(tiny(name, tie_word_embeddings=False), tmp_path)
