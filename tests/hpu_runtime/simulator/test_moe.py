import math

import pytest
import torch

ACTIVATIONS = {
    "silu": lambda x: x / (1 + (-x).exp()),
    "relu": lambda x: x.clamp(min=0),
    "gelu": lambda x: x / 2 * (1 + (math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)).tanh()),
}


@pytest.fixture
def layer():
    torch.manual_seed(0)
    weights, table = torch.rand(5, 4).topk(2)
    return torch.randn(5, 10), table, weights, torch.randn(4, 12, 10), torch.randn(4, 10, 6)


def token_by_token(x, table, weights, w12, w3, activation="silu"):
    output = torch.zeros_like(x)
    for token, experts in enumerate(table.tolist()):
        for expert, weight in zip(experts, weights[token], strict=True):
            gate, up = w12[expert, :6] @ x[token], w12[expert, 6:] @ x[token]
            output[token] += weight * (w3[expert] @ (ACTIVATIONS[activation](gate) * up))
    return output


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("permuted", [True, False])
def test_shards_of_experts_add_up(lenient, hpu, layer, activation, permuted):
    *routed, w12, w3 = (x.to(hpu) for x in layer)
    if not permuted:
        w12, w3 = w12.mT.contiguous(), w3.mT.contiguous()
    result = sum(
        torch.ops.hpu.mixture_of_experts.fused_weights(
            *routed, list(w12[low : high + 1]), list(w3[low : high + 1]),
            permuted, activation, low, high,
        )
        for low, high in [(0, 0), (1, 3)]
    )  # fmt: skip
    expected = token_by_token(*layer, activation)
    torch.testing.assert_close(result.cpu(), expected, atol=1e-4, rtol=1e-4)


def test_block_fp8_experts_by_keyword(hpu, layer):
    x, table, weights, *experts = layer
    w12, w3 = (w.to(torch.float8_e4m3fn) for w in experts)
    s12, s3 = torch.rand(4, 3, 3), torch.rand(4, 3, 2)
    result = torch.ops.hpu.mixture_of_experts(
        hidden_states=x.to(hpu),
        expert_routing_table=table.to(hpu),
        router_weights=weights.to(hpu),
        w12=list(w12.to(hpu)),
        w3=list(w3.to(hpu)),
        d_scale_w12=list(s12.to(hpu)),
        d_scale_w3=list(s3.to(hpu)),
        block_size=4,
        permuted_weights=True,
        activation="silu",
        experts_min=0,
        experts_max=3,
    )
    block = torch.ones(1, 4, 4)
    w12 = w12.float() * torch.kron(s12, block)[:, :12, :10]
    w3 = w3.float() * torch.kron(s3, block)[:, :10, :6]
    expected = token_by_token(x, table, weights, w12, w3)
    torch.testing.assert_close(result.cpu(), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("position", "change", "message"),
    [
        (0, lambda x: x.half(), "hidden_states must be"),
        (0, lambda x: x[None], r"\[tokens, hidden\]"),
        (1, lambda table: table.int(), "int64"),
        (2, lambda weights: weights.bfloat16(), "router_weights must be"),
        (3, lambda w12: [w.bfloat16() for w in w12], "w12 must be"),
        (6, lambda _: "tanh", "no activation"),
        (8, lambda _: 4, "inclusive"),
    ],
)
def test_refusals(simulator, hpu, layer, position, change, message):
    *routed, w12, w3 = (x.to(hpu) for x in layer)
    arguments = [*routed, list(w12), list(w3), True, "silu", 0, 3]
    arguments[position] = change(arguments[position])
    with pytest.raises(RuntimeError, match=message):
        torch.ops.hpu.mixture_of_experts.fused_weights(*arguments)
