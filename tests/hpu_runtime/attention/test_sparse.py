"""Sparse MLA, on sequences many times as long as the number of keys that it picks."""

import pytest

from tests.support.engines import engine, generate
from tests.support.families import random_family
from tests.support.models import assert_agrees, random_prompts, save_model

pytestmark = [pytest.mark.engine, pytest.mark.release(">=0.26")]


def test_selection_is_exact(plugin, tmp_path, monkeypatch):
    from hpu_runtime.attention import sparse

    monkeypatch.setattr(sparse, "_SCORES_AT_ONCE", 20_000)
    model = random_family("deepseek_v32")
    with engine(save_model(model, tmp_path), max_num_batched_tokens=64) as llm:
        results = generate(llm, random_prompts([1, 7, 9, 40, 150]), max_tokens=10)
    assert_agrees(model, results)
    with pytest.raises(AssertionError):
        assert_agrees(random_family("deepseek_v32", index_topk=512), results)


@pytest.mark.slow
def test_layers_that_reuse_an_earlier_choice(plugin, tmp_path):
    model = random_family("glm_moe_dsa", index_topk_pattern="FSF")
    with engine(save_model(model, tmp_path), max_num_batched_tokens=64) as llm:
        assert_agrees(model, generate(llm, random_prompts([5, 40, 100]), max_tokens=6))


def test_the_earlier_of_a_tie_wins(plugin, hpu):
    import torch

    from hpu_runtime.attention.choosing import best

    scores = torch.tensor([[0.0, 2, 0, -1, 0, 3]], device=hpu)
    assert best(scores, 4).tolist() == [[True, True, True, False, False, True]]
