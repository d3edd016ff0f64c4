"""Each activation that Habana's op lacks, against its formula worked out token by token."""

import pytest
import torch
from torch.nn import functional

from tests.support.experts import finish_loading, in_a_pass, moe_layer, one_rank

pytestmark = pytest.mark.release(">=0.26")

EXPERTS, TOP_K, LIMIT = 20, 2, 0.7


def gated(combine):
    return lambda projected: combine(*projected.chunk(2))


def limited(gate, up, alpha=1.0, beta=0.0):
    gate = gate.clamp(max=LIMIT)
    return gate * torch.sigmoid(alpha * gate) * (up.clamp(-LIMIT, LIMIT) + beta)


CASES = {
    "a limit": ({"swiglu_limit": LIMIT}, gated(limited)),
    "MiniMax-M3": (
        {
            "activation": "swigluoai_uninterleave",
            "swiglu_limit": LIMIT,
            "swiglu_alpha": 1.5,
            "swiglu_beta": 1.0,
        },
        gated(lambda gate, up: limited(gate, up, alpha=1.5, beta=1.0)),
    ),
    "Step 3.5": (
        {"activation": "swiglustep"},
        gated(lambda gate, up: functional.silu(gate).clamp(max=7) * up.clamp(-7, 7)),
    ),
    "exact GELU": ({"activation": "gelu"}, gated(lambda gate, up: functional.gelu(gate) * up)),
}


@pytest.mark.parametrize("tokens", [3, 24], ids=["the chosen experts", "all experts"])
@pytest.mark.parametrize("case", CASES)
def test_activation(vllm_config, tmp_path, case, tokens):
    options, activation = CASES[case]
    torch.manual_seed(0)
    x, logits = torch.randn(tokens, 32), torch.randn(tokens, EXPERTS)
    with one_rank(tmp_path):
        layer, experts = moe_layer(num_experts=EXPERTS, top_k=TOP_K, **options)
        w13, w2 = torch.randn(experts.w13_weight.shape), torch.randn(experts.w2_weight.shape) / 16
        experts.w13_weight.copy_(w13), experts.w2_weight.copy_(w2)
        finish_loading(layer, vllm_config)
        with in_a_pass(vllm_config):
            result = layer(x.to("hpu"), logits.to("hpu")).cpu()
    best, chosen = logits.topk(TOP_K)
    expected = [
        sum(
            share * w2[n] @ activation(w13[n] @ token) for share, n in zip(shares, ids, strict=True)
        )
        for token, shares, ids in zip(x, best.softmax(1), chosen, strict=True)
    ]
    torch.testing.assert_close(result, torch.stack(expected), atol=1e-4, rtol=1e-4)
