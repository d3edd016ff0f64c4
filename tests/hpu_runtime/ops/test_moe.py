"""vLLM's MoE layer on the device, against routing and experts worked out token by token."""

from functools import partial

import pytest
import torch
from torch.nn import functional

from tests.support.experts import (
    MARKS,
    finish_loading,
    graphs_of,
    in_a_pass,
    mix,
    moe_layer,
    one_rank,
)

pytestmark = MARKS

TOKENS, EXPERTS, TOP_K = 24, 8, 3


@pytest.fixture(autouse=True)
def config(vllm_config, tmp_path):
    torch.manual_seed(0)
    with one_rank(tmp_path):
        yield vllm_config


def loaded(config, *args, **options):
    layer, experts = moe_layer(*args, **options)
    weights = [torch.randn(w.shape) / 4 for w in (experts.w13_weight, experts.w2_weight)]
    experts.w13_weight.copy_(weights[0])
    experts.w2_weight.copy_(weights[1])
    finish_loading(layer, config)
    return layer, weights


def check(config, choose, reference_activation=functional.silu, **options):
    layer, weights = loaded(config, **options)
    x, logits = torch.randn(TOKENS, 32), torch.randn(TOKENS, EXPERTS)
    with in_a_pass(config):
        result = layer(x.to("hpu"), logits.to("hpu"))
    expected = mix(x, *weights, [choose(row) for row in logits], reference_activation)
    torch.testing.assert_close(result.cpu(), expected, atol=1e-4, rtol=1e-4)


def best(scores, merit, candidates=range(EXPERTS), renormalize=True, factor=1.0):
    chosen = sorted(candidates, key=lambda expert: -merit[expert])[:TOP_K]
    total = sum(scores[expert] for expert in chosen) if renormalize else 1.0
    return {expert: factor * scores[expert] / total for expert in chosen}


@pytest.mark.parametrize("renormalize", [True, False])
def test_top_k(config, renormalize):
    def choose(logits):
        return best(logits.softmax(0), logits, renormalize=renormalize)

    check(config, choose, renormalize=renormalize)


def test_biased_top_k(config):
    bias = torch.rand(EXPERTS)

    def choose(logits):
        return best(logits.sigmoid(), logits.sigmoid() + bias, factor=1.5)

    options = {"scoring_func": "sigmoid", "routed_scaling_factor": 1.5}
    check(config, choose, e_score_correction_bias=bias.to("hpu"), **options)


@pytest.mark.parametrize(("groups", "kept"), [(2, 1), (4, 2), (8, 4)])
@pytest.mark.parametrize("scoring", ["sigmoid", "softmax"])
def test_grouped_top_k(config, scoring, groups, kept):
    """DeepSeek-V3 scores by sigmoid and has a bias. V2 scores by softmax and has none."""
    bias = torch.rand(EXPERTS) - 0.7 if scoring == "sigmoid" else None

    def choose(logits):
        scores = logits.sigmoid() if scoring == "sigmoid" else logits.softmax(0)
        merit, leaders = (scores, 1) if bias is None else (scores + bias, 2)
        members = torch.arange(EXPERTS).view(groups, -1).tolist()
        members.sort(key=lambda group: -sum(sorted(merit[group], reverse=True)[:leaders]))
        candidates = [expert for group in members[:kept] for expert in group]
        return best(scores, merit, candidates, factor=2.5)

    check(
        config,
        choose,
        use_grouped_topk=True,
        num_expert_group=groups,
        topk_group=kept,
        scoring_func=scoring,
        routed_scaling_factor=2.5,
        e_score_correction_bias=None if bias is None else bias.to("hpu"),
    )


def test_routing_by_the_model(config):
    def route(hidden_states, gating_output, topk, renormalize):
        return gating_output.topk(topk, largest=False)

    check(config, lambda row: best(row, -row, renormalize=False), custom_routing_function=route)


def test_gelu(config):
    from vllm.model_executor.layers.fused_moe.activation import MoEActivation

    if not hasattr(MoEActivation, "GELU_TANH"):
        pytest.skip("this release has no tanh form of gelu for experts")
    gelu = partial(functional.gelu, approximate="tanh")
    check(config, lambda row: best(row.softmax(0), row), gelu, activation="gelu_tanh")


@pytest.fixture
def guards_of_a_cards_torch(monkeypatch):
    """Its Dynamo guards on a constant that is only passed on. A newer one waits for a use."""
    from torch._dynamo.variables.lazy import LazyConstantVariable

    create = LazyConstantVariable.create
    monkeypatch.setattr(LazyConstantVariable, "create", lambda *a, **k: create(*a, **k).realize())


@pytest.mark.usefixtures("guards_of_a_cards_torch")
def test_layers_share_one_graph(config):
    shared = [torch.nn.Linear(32, 32, device="hpu") for _ in range(2)]
    layers = [loaded(config, f"layers.{i}.experts", shared_experts=shared[i]) for i in range(2)]
    x, logits = torch.randn(TOKENS, 32), torch.randn(TOKENS, EXPERTS)
    with in_a_pass(config):
        graphs, results = graphs_of([(layer, x.to("hpu"), logits.to("hpu")) for layer, _ in layers])

    assert len(graphs) == 1
    assert "mixture_of_experts" in graphs[0].code
    choices = [best(row.softmax(0), row) for row in logits]
    for result, (_, weights), expert in zip(results, layers, shared, strict=True):
        expected = mix(x, *weights, choices) + expert(x.to("hpu")).cpu()
        torch.testing.assert_close(result.cpu(), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"activation": "gelu", "swiglu_limit": 7.0}, "the activation gelu with"),
        ({"has_bias": True}, "biases"),
        ({"params_dtype": torch.float16}, "float16 .use --dtype bfloat16"),
        ({"apply_router_weight_on_input": True}, "router weights on the input"),
        ({"scoring_func": "sqrtsoftplus"}, "scoring by sqrtsoftplus"),
        ({"hash_indices_table": torch.zeros(4, TOP_K)}, "a table of experts by token"),
        ({"use_grouped_topk": True, "num_expert_group": 3, "topk_group": 2}, "unequal size"),
        (
            {"zero_expert_type": "identity", "e_score_correction_bias": torch.zeros(EXPERTS)},
            "ZeroExpertRouter",
        ),
    ],
)
def test_refused_while_the_model_is_built(options, message):
    with pytest.raises(ValueError, match=f"on HPU do.* not support: .*{message}"):
        moe_layer(**options)


@pytest.mark.release(">=0.35")
def test_a_bias_for_image_tokens_is_refused():
    with pytest.raises(ValueError, match="a bias for image tokens"):
        moe_layer(e_score_correction_bias=torch.zeros(EXPERTS), bias_vl=torch.zeros(EXPERTS))


@pytest.mark.release(">=0.35")
def test_substituted_experts_are_refused(config, monkeypatch):
    stated = config.model_config.hf_config
    monkeypatch.setattr(stated, "approximate_experts", {"0": [1, 5]}, raising=False)
    # From 0.36, a checkpoint says so in this way.
    pruned = {"moe_sparsity_config": {"method": "novice", "num_experts": [6]}}
    monkeypatch.setattr(stated, "quantization_config", pruned, raising=False)
    with pytest.raises(ValueError, match="experts that constants stand in for"):
        moe_layer()


@pytest.mark.parametrize("shards", [[[0, 1, 2, 3], [4, 5, 6, 7]], [[6, 0], [1, 3, 5, 7, 2], [4]]])
def test_ranks_add_up_to_all_experts(hpu, shards):
    """Each rank's op sees only its own ids, and none twice, since uncompiled it knows no range."""
    from hpu_runtime.ops.moe import _on_this_rank

    weights, experts = torch.randn(TOKENS, EXPERTS).topk(TOP_K, largest=False)
    total = torch.zeros(TOKENS, EXPERTS)
    for shard in map(torch.tensor, shards):
        on_rank = _on_this_rank(experts.to(hpu), weights.to(hpu), shard.to(hpu), EXPERTS)
        places, local_weights = (x.cpu() for x in on_rank)
        assert all(len(set(row)) == len(row) for row in places.tolist())
        total.scatter_add_(1, shard[places], local_weights)
    torch.testing.assert_close(total, torch.zeros_like(total).scatter(1, experts, weights))


def test_a_token_of_nans_harms_no_other(config):
    layer, weights = loaded(config)
    x, logits = torch.randn(TOKENS, 32), torch.randn(TOKENS, EXPERTS)
    expected = mix(x, *weights, [best(row.softmax(0), row) for row in logits])
    x[3] = logits[3] = expected[3] = torch.nan
    with in_a_pass(config):
        result = layer(x.to("hpu"), logits.to("hpu"))
    torch.testing.assert_close(result.cpu(), expected, atol=1e-4, rtol=1e-4, equal_nan=True)
