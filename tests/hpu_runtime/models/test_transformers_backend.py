"""Models that vLLM runs through transformers' own code.

Older releases change transformers' classes for good when they build such a model. So each test
has a model type of its own, and works out its reference before it starts an engine.
"""

import pytest
import torch

from tests.support.engines import FEW_BUCKETS, engine, generate, tokens_of, worker_of
from tests.support.families import random_family
from tests.support.models import random_prompts, reference_logits, save_model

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


@pytest.mark.release(">=0.35")
def test_llama_gets_both_kernels(llama):
    assert {"hpu::rms_norm", "hpu::rotary_pos_embedding"} <= set(ops_of_a_correct_run(llama))


def assert_correct(model):
    expected = [greedy(model.reference, prompt) for prompt in PROMPTS]
    with engine(model.path, model_impl="transformers") as llm:
        assert answers(llm) == expected


def test_scaled_logits(checkpoint):
    assert_correct(checkpoint("granite", logits_scaling=4.0))


@pytest.mark.release("!=0.19.1")
def test_capped_logits(checkpoint):
    """vLLM 0.19.1 fails on the buffer in which transformers keeps Gemma's embedding scale."""
    assert_correct(checkpoint("gemma2", head_dim=16, final_logit_softcapping=3.0))


@pytest.mark.release("<0.35")
def test_logits_of_another_form_are_refused(plugin):
    from hpu_runtime.models.transformers_backend.head import scale_and_cap

    products = torch.tensor([1e-9, -4, 3, 1e9], dtype=torch.float64)
    assert scale_and_cap(products, 2 * (products / 8).tanh()) == pytest.approx((0.25, 8))
    with pytest.raises(ValueError, match="more to its logits than scale and cap"):
        scale_and_cap(products, products.relu())


@pytest.mark.release("<0.35")
def test_a_model_whose_logits_cannot_be_tried_is_refused(checkpoint, monkeypatch):
    from hpu_runtime.models.transformers_backend import head

    def fail(*_):
        raise KeyError("its forward needs an image")

    monkeypatch.setattr(head, "_logits_for", fail)
    path, refused = checkpoint("olmo").path, pytest.raises(ValueError, match="needs an image")
    with refused, engine(path, model_impl="transformers"):
        pass


@newer
def test_norms_without_weights(checkpoint):
    assert_correct(checkpoint("nanochat"))


@pytest.mark.release(">=0.26,<0.30")
def test_sinks_are_refused(plugin, tmp_path):
    path = save_model(random_family("gpt_oss"), tmp_path)
    with pytest.raises(ValueError, match="sinks"), engine(path, model_impl="transformers"):
        pass


@newer
def test_scaling_in_only_some_layers_is_refused(plugin, tmp_path):
    rotary = {
        "full_attention": {"rope_type": "dynamic", "factor": 4.0, "rope_theta": 100.0},
        "sliding_attention": {"rope_type": "default", "rope_theta": 100.0},
    }
    model = random_family("gemma3_text", max_position_embeddings=32, rope_parameters=rotary)
    path, longer = save_model(model, tmp_path), {"VLLM_ALLOW_LONG_MAX_MODEL_LEN": "1"}
    refused = pytest.raises(ValueError, match="in only some kinds of layer")
    with refused, engine(path, model_impl="transformers", max_model_len=128, env=longer):
        pass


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
