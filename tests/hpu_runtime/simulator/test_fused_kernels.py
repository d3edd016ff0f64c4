"""FusedSDPA, FusedRMSNorm and the rotary op, against their formulas in float64 on the host."""

import pytest
import torch

DTYPES = [torch.float32, torch.bfloat16, torch.float16]


@pytest.fixture
def hpex(hpu):
    import habana_frameworks.torch.hpex.kernels
    import habana_frameworks.torch.hpex.normalization

    torch.manual_seed(0)
    return habana_frameworks.torch.hpex


def assert_close(result, expected, dtype):
    assert (result.dtype, result.device.type) == (dtype, "hpu")
    tolerance = max(2 * torch.finfo(dtype).eps, 1e-5)
    torch.testing.assert_close(result.cpu().double(), expected, atol=tolerance, rtol=tolerance)


def attention(q, k, v, visible, scale):
    group = q.shape[1] // k.shape[1]
    k, v = (x.double().repeat_interleave(group, 1) for x in (k, v))
    scores = torch.einsum("bhqd,bhkd->bhqk", q.double(), k) * scale
    return scores.masked_fill(~visible, -torch.inf).softmax(-1) @ v


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("kv_heads", "v_width"), [(4, 8), (2, 8), (1, 4), (4, 12)])
def test_causal_attention(hpex, hpu, dtype, kv_heads, v_width):
    q = torch.randn(2, 5, 4, 8).to(dtype).transpose(1, 2)
    k, v = torch.randn(2, kv_heads, 5, 8).to(dtype), torch.randn(2, kv_heads, 5, v_width).to(dtype)
    result = hpex.kernels.FusedSDPA.apply(q.to(hpu), k.to(hpu), v.to(hpu), None, 0.0, True)
    assert_close(result, attention(q, k, v, torch.ones(5, 5).tril().bool(), 8**-0.5), dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("mask_heads", [1, 4])
def test_masked_attention(hpex, hpu, dtype, mask_heads):
    q, (k, v) = torch.randn(2, 4, 3, 8).to(dtype), torch.randn(2, 2, 2, 7, 8).to(dtype)
    visible = torch.rand(2, mask_heads, 3, 7) < 0.5
    visible[..., 2] = True
    for mask in (visible, torch.where(visible, 0, -torch.inf).to(dtype)):
        inputs = (x.to(hpu) for x in (q, k, v, mask))
        result = hpex.kernels.FusedSDPA.apply(*inputs, 0.0, False, 0.2)
        assert_close(result, attention(q, k, v, visible, 0.2), dtype)


@pytest.mark.parametrize(("side", "real"), [("right", slice(0, 4)), ("left", slice(2, 6))])
def test_attention_skips_padding(hpex, hpu, side, real):
    qkv = torch.randn(3, 1, 2, 6, 8)
    lengths = torch.tensor([4], dtype=torch.int32, device=hpu)
    result = hpex.kernels.FusedSDPA.apply(
        *qkv.to(hpu), None, 0.0, True, 1.0, "None", True, lengths, side
    )
    expected = attention(*qkv[..., real, :], torch.ones(4, 4).tril().bool(), 1.0)
    assert_close(result[:, :, real], expected, torch.float32)


def test_attention_in_a_window(lenient, hpex, hpu):
    qkv = torch.randn(3, 1, 2, 6, 8)
    result = hpex.kernels.FusedSDPA.apply(
        *qkv.to(hpu), None, 0.0, True, 1.0, "None", True, None, "left", False, False, (2, 0)
    )
    assert_close(result, attention(*qkv, torch.ones(6, 6).tril().triu(-2).bool(), 1.0), qkv.dtype)


def test_a_sink_joins_only_the_denominator(lenient, hpex, hpu):
    q, (k, v), sink = torch.randn(2, 4, 300, 8), torch.randn(2, 2, 2, 300, 8), torch.randn(4)
    scores = (q @ k.repeat_interleave(2, 1).mT).double().exp().tril()
    weights = scores / (scores.sum(-1, keepdim=True) + sink.exp().view(4, 1, 1))
    inputs = [x.to(hpu) for x in (q, k, v)]
    rest = [None, 0.0, True, 1.0, "None", True, None, "left", False, False, (-1, -1), sink.to(hpu)]
    result = hpex.kernels.FusedSDPA.apply(*inputs, *rest)
    assert_close(result, weights @ v.double().repeat_interleave(2, 1), torch.float32)


def test_a_window_that_a_card_would_drop_is_refused(simulator, hpex, hpu):
    x = torch.ones(1, 1, 4, 4, device=hpu)
    with pytest.raises(RuntimeError, match="silently drops"):
        hpex.kernels.FusedSDPA.apply(
            x, x, x, None, 0.0, True, 1.0, "None", False, None, "left", False, False, (2, 0)
        )


def test_attention_without_a_head_axis(hpex, hpu):
    qkv, visible = torch.randn(3, 2, 5, 8), torch.ones(2, 5, 5).tril().bool()
    result = hpex.kernels.FusedSDPA.apply(*qkv.to(hpu), visible.to(hpu))
    expected = attention(*qkv[:, :, None], visible[:, None], 8**-0.5)[:, 0]
    assert_close(result, expected, torch.float32)


def test_statistics_let_attention_be_taken_in_parts(hpex, hpu):
    from habana_frameworks.torch.hpex.kernels.FusedSDPA import (
        gqa_input_reshape_fwd,
        gqa_output_reshape,
        is_gqa,
    )

    q, (k, v) = torch.randn(2, 4, 3, 8), torch.randn(2, 2, 2, 10, 8)
    visible = torch.rand(2, 1, 3, 10) < 0.5
    visible[..., [0, 5]] = True
    assert is_gqa(q, k)
    assert not is_gqa(q, k[:, :1])
    outputs, sums = [], []
    for keys in (slice(0, 5), slice(5, 10)):
        part = (x.to(hpu) for x in (q, k[:, :, keys], v[:, :, keys], visible[..., keys]))
        results = torch.ops.hpu.sdpa_recomp_fwd(
            *gqa_input_reshape_fwd(*part), 0.0, 0.3, False, True, "fast", None, "right"
        )
        output, maximum, inverse_sum = map(gqa_output_reshape, results[:3])
        sums.append(maximum.exp() / inverse_sum)
        outputs.append(output * sums[-1])
    assert_close(sum(outputs) / sum(sums), attention(q, k, v, visible, 0.3), torch.float32)


@pytest.mark.parametrize("as_scale", [float, lambda value: torch.tensor(value, device="hpu")])
def test_fp8_attention(hpex, hpu, as_scale):
    stored = [(torch.randn(1, heads, 6, 8) * 8).to(torch.float8_e4m3fn) for heads in (4, 2, 2)]
    scales = {"d_scale_q": 0.125, "d_scale_k": 0.25, "d_scale_v": 0.5}
    values = (x.float() * scale for x, scale in zip(stored, scales.values(), strict=True))
    expected = attention(*values, torch.ones(6, 6).tril().bool(), 8**-0.5)

    def attend(**more):
        given = {**scales, "q_scale_s": 128.0, "d_scale_s": 1 / 128, **more}
        return hpex.kernels.fp8_fused_sdpa(
            *(x.to(hpu) for x in stored),
            is_causal=True,
            is_amax_o=True,
            **{name: as_scale(value) for name, value in given.items()},
        )

    output, _, amax = attend(**({"q_scale_o": 0.0} if as_scale is float else {}))
    assert_close(output, expected, torch.bfloat16)
    assert amax.item() == pytest.approx(expected.abs().max().item())
    output = attend(q_scale_o=4.0)[0]
    assert output.dtype == torch.float8_e4m3fn
    torch.testing.assert_close(output.cpu().double() / 4, expected, atol=1e-3, rtol=2**-4)


def test_fast_fp8_attention_scales_its_sums(simulator, hpex, hpu):
    x, one = torch.zeros(1, 1, 4, 8, device=hpu).to(torch.float8_e4m3fn), torch.tensor(1.0)
    for mode, expected in (("fp32", 1 / 4), ("fast", 1 / 4 / 128)):
        results = torch.ops.hpu.fp8_sdpa_recomp_fwd(
            x, x, x, None, 0.0, 1.0, False, True, mode, *[one] * 6, False, False, None, "right"
        )
        assert results[2].flatten().tolist() == [expected] * 4


def test_a_backward_pass_through_a_bare_op_is_refused(simulator, hpu):
    x = torch.ones(1, 2, 4, device=hpu, requires_grad=True)
    result, _ = torch.ops.hpu.rms_norm(x, torch.ones(4, device=hpu), 0.1)
    with pytest.raises(RuntimeError, match="derivative for hpu::rms_norm is not implemented"):
        result.sum().backward()


def test_a_query_that_sees_no_key_gets_nan(strict, hpex, hpu):
    x = torch.ones(1, 1, 2, 4, device=hpu)
    mask = torch.tensor([[0, 0], [-torch.inf, -torch.inf]], device=hpu)
    assert hpex.kernels.FusedSDPA.apply(x, x, x, mask).isnan().all(-1).tolist() == [[[False, True]]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda x: (x, x, x, x, 0.0, True), "is_causal or a mask"),
        (lambda x: (x[0, 0], x[0, 0], x[0, 0]), r"\[batch, heads"),
        (lambda x: (x, x[:, :3], x[:, :3]), "heads dividing"),
        (lambda x: (x, x.bfloat16(), x), "one dtype"),
        (lambda x: (x, x, x, x.bfloat16()), "mask must be"),
        (lambda x: (x, x[:, :2], x[:, :2], x[0, 0]), "1 or q_heads"),
        (lambda x: (x[:, :, :1], x, x, None, 0.0, True), "as many queries"),
        (lambda x: (x, x, x, None, 0.0, False, None, "fp32"), "bfloat16"),
        (lambda x: (x, x, x, None, 0.0, False, None, "slow"), "no softmax_mode"),
        (lambda x: (x, x, x, None, 0.0, False, None, "None", True, x.int()), "needs is_causal"),
        (lambda x: (x, x, x, None, 0.1, False, None, "None", True, None, "", True), "mask only"),
        (lambda x: (x, x, x, x.cpu()), "same device"),
        (lambda x: (x.cpu(),) * 3, "'CPU' backend"),
    ],
)
def test_attention_refusals(strict, hpex, hpu, arguments, message):
    with pytest.raises(RuntimeError, match=message):
        hpex.kernels.FusedSDPA.apply(*arguments(torch.ones(1, 4, 4, 4, device=hpu)))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(1, 3, 24), (2, 3, 2, 7), (2, 1, 3, 2, 64)])
def test_rms_norm(hpex, hpu, dtype, shape):
    x, gamma = torch.randn(shape).to(dtype).transpose(0, 1), torch.randn(shape[-1]).to(dtype)
    result = hpex.normalization.FusedRMSNorm.apply(x.to(hpu), gamma.to(hpu), 0.1)
    x = x.double()
    assert_close(result, x / (x.square().mean(-1, keepdim=True) + 0.1).sqrt() * gamma, dtype)


@pytest.mark.parametrize(
    ("shape", "width", "message"),
    [((2, 4), 4, "ranks 3 to 5"), ((1,) * 6, 1, "ranks 2 to 5"), ((1, 2, 4), 3, "gamma")],
)
def test_rms_norm_refusals(strict, hpex, hpu, shape, width, message):
    x, gamma = torch.ones(shape, device=hpu), torch.ones(width, device=hpu)
    with pytest.raises(RuntimeError, match=message):
        hpex.normalization.FusedRMSNorm.apply(x, gamma, 1e-6)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("mode", ["BLOCKWISE", "PAIRWISE"])
@pytest.mark.parametrize(("shape", "positions"), [((5, 3), (5, 1)), ((2, 3, 5), (5,))])
def test_rotary_is_a_complex_rotation(hpex, hpu, dtype, mode, shape, positions):
    x = torch.randn(*shape, 12).to(dtype)
    angle = torch.rand(*positions, 4) * 6
    cos, sin = angle.cos().to(dtype), angle.sin().to(dtype)
    real, imaginary = ([0, 1, 2, 3], [4, 5, 6, 7])
    if mode == "PAIRWISE":
        real, imaginary = ([0, 2, 4, 6], [1, 3, 5, 7])

    def spread(at_real, at_imaginary):
        return torch.cat((at_real, at_imaginary), -1)[..., torch.tensor(real + imaginary).argsort()]

    turned = torch.complex(x[..., real].double(), x[..., imaginary].double())
    turned *= torch.complex(cos.double(), sin.double())
    tables = spread(cos, cos).to(hpu), spread(sin, sin).to(hpu)
    mode = hpex.kernels.RotaryPosEmbeddingMode[mode]
    result = hpex.kernels.apply_rotary_pos_emb(x.to(hpu)[..., :8], *tables, None, 0, mode)
    assert_close(result, spread(turned.real, turned.imag), dtype)


def test_rotary_in_bf16_rounds_as_the_plain_formula_does(simulator, hpex, hpu):
    x, cos, sin = torch.randn(3, 64, 1, 16).bfloat16()
    expected = x * cos + torch.cat((-x[..., 8:], x[..., :8]), -1) * sin
    result = hpex.kernels.apply_rotary_pos_emb(x.to(hpu), cos.to(hpu), sin.to(hpu))
    assert torch.equal(result.cpu(), expected)


def test_rotary_promotes_to_float32(hpex, hpu):
    x = torch.ones(2, 1, 4, device=hpu)
    assert hpex.kernels.apply_rotary_pos_emb(x.bfloat16(), x, x).dtype == torch.float32
    assert (
        hpex.kernels.apply_rotary_pos_emb(x.bfloat16(), x.half(), x.half()).dtype == torch.bfloat16
    )


def test_rotary_refusals(simulator, hpex, hpu):
    x = torch.ones(2, 1, 4, device=hpu)
    with pytest.raises(RuntimeError, match="input's width"):
        hpex.kernels.apply_rotary_pos_emb(x, x[..., :2], x[..., :2])
    with pytest.raises(RuntimeError, match="position_ids"):
        hpex.kernels.apply_rotary_pos_emb(x, x, x, x.long())


def test_wrappers_take_no_keywords(hpex, hpu):
    x = torch.ones(1, 1, 4, 4, device=hpu)
    with pytest.raises(TypeError):
        hpex.kernels.FusedSDPA.apply(x, x, x, is_causal=True)
    with pytest.raises(TypeError):
        hpex.kernels.apply_rotary_pos_emb(x, cos=x, sin=x)
