"""Models that vLLM runs through transformers' own code.

Older releases change transformers' classes for good when they build such a model. So each test
has a model type of its own, and works out its reference before it starts an engine.
"""

import pytest
import torch

from tests.support.engines import FEW_BUCKETS, engine, generate, tokens_of, worker_of
from tests.support.models import random_prompts, reference_logits

pytestmark = [pytest.mark.engine, pytest.mark.core]
newer = pytest.mark.release(">=0.26")

PROMPTS = random_prompts([1, 17, 40])
STEPS = 4


def greedy(model, prompt):
    tokens, logprobs = list(prompt), []
    for _ in range(STEPS):
        best = reference_logits(model, tokens)[-1].log_softmax(-1).max(-1)
        tokens.append(best.indices.item())
        logprobs.append(best.values.item())
    return tokens[len(prompt) :], pytest.approx(logprobs, abs=1e-3)


def answers(llm, prompts=PROMPTS):
    results = generate(llm, prompts, max_tokens=STEPS, logprobs=0)
    return [
        (tokens, [each.logprob for row in result.outputs[0].logprobs for each in row.values()])
        for tokens, result in zip(tokens_of(results), results, strict=True)
    ]


def ops_of_a_correct_run(model):
    expected = [greedy(model.reference, prompt) for prompt in PROMPTS]
    with engine(model.path, model_impl="transformers", max_num_batched_tokens=24) as llm:
        assert "Transformers" in type(worker_of(llm).get_model()).__name__
        assert answers(llm) == expected
        with torch.profiler.profile() as profile:
            generate(llm, [[1]], max_tokens=1)
    return [event.name for event in profile.events()]


def test_compiled_layers_share_their_graphs(checkpoint):
    from torch._dynamo.utils import counters

    model = checkpoint("starcoder2", num_hidden_layers=3, sliding_window=None)
    expected = [greedy(model.reference, prompt) for prompt in PROMPTS]
    limits = {"max_model_len": 64, "block_size": 64, "max_num_seqs": 2, "enforce_eager": False}
    env = {**FEW_BUCKETS, "VLLM_SKIP_WARMUP": "1"}
    counters.clear()
    with engine(model.path, model_impl="transformers", env=env, **limits) as llm:
        assert answers(llm) == expected
        assert len(worker_of(llm).runner.model.layers._distinct) == 1
    assert not counters["graph_break"]


@newer
@pytest.mark.parametrize(
    ("model_type", "config"),
    [
        ("smollm3", {"no_rope_layers": [1, 1]}),
        ("nemotron", {"partial_rotary_factor": 0.5}),
        ("cohere2", {"logit_scale": 1.0, "layer_types": ["sliding_attention"] * 2}),
    ],
    ids=["halves", "partial", "pairs"],
)
def test_fused_rotary(checkpoint, model_type, config):
    ops = ops_of_a_correct_run(checkpoint(model_type, **config))
    assert "hpu::rotary_pos_embedding" in ops


@newer
def test_rotary_that_the_kernel_does_not_compute_is_left_alone(checkpoint):
    ops = ops_of_a_correct_run(checkpoint("helium", head_dim=16))
    assert "hpu::rotary_pos_embedding" not in ops


@newer
def test_fused_norm(checkpoint):
    """Its attention also has a scale of its own."""
    assert "hpu::rms_norm" in ops_of_a_correct_run(checkpoint("granite", attention_multiplier=0.1))


@newer
def test_fused_gemma_norm(checkpoint):
    assert "hpu::rms_norm" in ops_of_a_correct_run(checkpoint("gemma", head_dim=16))


@pytest.mark.release("==0.35.0")
def test_llama_gets_both_kernels(llama):
    assert {"hpu::rms_norm", "hpu::rotary_pos_embedding"} <= set(ops_of_a_correct_run(llama))


def test_scaling_ignores_the_batch(checkpoint):
    """Within the trained length, dynamic scaling changes nothing."""
    dynamic = {"type": "dynamic", "factor": 4.0}
    model = checkpoint("olmo", max_position_embeddings=32, rope_theta=100.0, rope_scaling=dynamic)
    short, long = random_prompts([20, 100])
    expected = greedy(model.reference, short)
    with engine(model.path, model_impl="transformers", max_model_len=128) as llm:
        together = answers(llm, [short, long])
        llm.reset_prefix_cache()
        (alone,) = answers(llm, [long])
    assert together[0] == expected
    assert together[1] == (alone[0], pytest.approx(alone[1], abs=1e-3))
