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
            gate, up = (w12[expert] @ x[token]).chunk(2)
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


def test_separate_gate_and_up_weights(hpu, layer):
    *routed, w12, w3 = (x.to(hpu) for x in layer)
    lists = list(w12[:, :6]), list(w12[:, 6:]), list(w3)
    result = torch.ops.hpu.mixture_of_experts(*routed, *lists, True, "silu", 0, 3, chunk_size=64)
    torch.testing.assert_close(result.cpu(), token_by_token(*layer), atol=1e-4, rtol=1e-4)


def assert_near(result, expected, share):
    assert result.dtype == torch.bfloat16
    assert (result.cpu().float() - expected).norm() < share * expected.norm()


@pytest.mark.parametrize("static", [False, True])
def test_fp8_experts_with_fp8_tokens(hpu, layer, static):
    x, table, weights, w12, w3 = (each.to(hpu) for each in layer)
    x, w12, w3 = (each.to(torch.float8_e4m3fn) for each in (x, w12, w3))
    x_scale = torch.tensor(0.7, device=hpu) if static else torch.rand(5, 1, device=hpu) + 0.5
    s12, s3 = torch.rand(4, 12, device=hpu) + 0.5, torch.rand(4, 10, device=hpu) + 0.5
    between = list(torch.tensor([0.5, 1, 2, 4], device=hpu))
    result = torch.ops.hpu.mixture_of_experts(
        hidden_states=x,
        expert_routing_table=table,
        router_weights=weights.bfloat16(),
        w12=list(w12),
        w3=list(w3),
        d_scale_hidden_states=x_scale,
        d_scale_w12=list(s12),
        d_scale_w3=list(s3),
        permuted_weights=True,
        activation="silu",
        experts_min=0,
        experts_max=3,
        **({"d_scale_intermediate_hidden_states": between} if static else {}),
    )
    x, w12, w3 = x.float() * x_scale, w12.float() * s12[..., None], w3.float() * s3[..., None]
    # The intermediate values make a trip through FP8, which keeps four bits.
    assert_near(result, token_by_token(x, table, weights, w12, w3).cpu(), 2**-4)


def gpt_oss(x, table, weights, w12, w3, b12, b3):
    from transformers.models.gpt_oss import modeling_gpt_oss as source

    config = source.GptOssConfig(
        num_local_experts=len(w12), hidden_size=x.shape[1], intermediate_size=w3.shape[2]
    )
    experts = source.GptOssExperts(config)
    values = {"gate_up_proj": w12.mT, "gate_up_proj_bias": b12, "down_proj": w3.mT}
    experts.load_state_dict({**values, "down_proj_bias": b3})
    return experts(x, table, weights).detach()


def test_experts_with_biases_are_gpt_osss(hpu, layer):
    operands = (*layer, torch.randn(4, 12), torch.randn(4, 10))
    x, table, weights, *lists = (each.to(hpu) for each in operands)
    result = torch.ops.hpu.mixture_of_experts.bias_fused_weights(
        x, table, weights, *map(list, lists), permuted_weights=True, experts_min=0, experts_max=3
    )
    torch.testing.assert_close(result.cpu(), gpt_oss(*operands), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("biased", [False, True])
def test_mxfp4_experts_run_only_compiled(hpu, layer, biased):
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    x, table, weights = torch.randn(5, 64).bfloat16(), layer[1], layer[2].bfloat16()
    packed = [torch.randint(256, shape, dtype=torch.uint8) for shape in ((4, 64, 32), (4, 64, 16))]
    scales = [torch.randint(122, 126, (4, 64, n), dtype=torch.uint8) for n in (2, 1)]
    biases = list(torch.randn(2, 4, 64).bfloat16()) if biased else []
    w12, w3 = (
        convert_moe_packed_tensors(codes.unflatten(-1, (-1, 16)), scale).mT.float()
        for codes, scale in zip(packed, scales, strict=True)
    )
    op = torch.ops.hpu.mixture_of_experts
    if biased:
        op, options = op.bias_mxfp4_fused_weights, {}
        expected = gpt_oss(x.float(), table, weights.float(), w12, w3, *biases)
    else:
        op, options = op.mxfp4_fused_weights, {"activation": "silu"}
        expected = token_by_token(x.float(), table, weights.float(), w12, w3)

    def experts(*operands):
        return op(*operands, permuted_weights=True, experts_min=0, experts_max=3, **options)

    lists = [list(each.to(hpu)) for each in (*packed, *biases, *scales)]
    operands = x.to(hpu), table.int().to(hpu), weights.to(hpu), *lists
    compiled = torch.compile(experts, backend="hpu_backend", fullgraph=True)
    assert_near(compiled(*operands), expected, 2**-7)
    with pytest.raises(RuntimeError, match="only in a compiled graph"):
        experts(*operands)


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
