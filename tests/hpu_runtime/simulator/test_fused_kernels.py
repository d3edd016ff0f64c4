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


def test_attention_in_a_window(simulator, hpex, hpu):
    qkv = torch.randn(3, 1, 2, 6, 8)
    result = hpex.kernels.FusedSDPA.apply(
        *qkv.to(hpu), None, 0.0, True, 1.0, "None", True, None, "left", False, False, (2, 0)
    )
    assert_close(result, attention(*qkv, torch.ones(6, 6).tril().triu(-2).bool(), 1.0), qkv.dtype)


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
        (lambda x: (x, x, x, None, 0.1), "no dropout"),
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
    with pytest.raises(NotImplementedError, match="position_ids"):
        hpex.kernels.apply_rotary_pos_emb(x, x, x, x.long())


def test_wrappers_take_no_keywords(hpex, hpu):
    x = torch.ones(1, 1, 4, 4, device=hpu)
    with pytest.raises(TypeError):
        hpex.kernels.FusedSDPA.apply(x, x, x, is_causal=True)
    with pytest.raises(TypeError):
        hpex.kernels.apply_rotary_pos_emb(x, cos=x, sin=x)
