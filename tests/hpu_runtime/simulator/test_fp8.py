import pytest
import torch

FP8, FP32 = torch.float8_e4m3fn, torch.float32
ops = torch.ops.hpu


@pytest.fixture(params=[("gaudi2", 240), ("gaudi3", 448)], ids=["gaudi2", "gaudi3"])
def largest(request, simulator):
    generation, limit = request.param
    with simulator.simulate(generation):
        yield limit


def stored(*shape):
    return (torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))) * 20).to(FP8)


def value_of(code):
    """An e4m3 bit pattern by definition: a sign, four bits of exponent and three of fraction."""
    exponent, fraction = code >> 3 & 15, code & 7
    size = (8 + fraction) * 2.0 ** (exponent - 10) if exponent else fraction * 2.0**-9
    return -size if code & 128 else size


def test_reading_every_bit_pattern(largest, hpu):
    expected = torch.tensor([value_of(code) for code in range(256)])
    expected[expected.abs() > largest] = torch.nan
    codes = torch.arange(256, dtype=torch.uint8).view(FP8).to(hpu)
    for result in (ops.cast_from_fp8(codes, 2.0, FP32) / 2, codes.float()):
        torch.testing.assert_close(result.cpu(), expected, atol=0, rtol=0, equal_nan=True)
    assert codes.clone().cpu().view(torch.uint8).tolist() == list(range(256))


def test_casts_round_half_to_even_and_saturate(largest, hpu):
    x = torch.tensor([8.5, 9.5, 0.26, 5000, -5000], device=hpu)
    expected = [16, 20, 0.5, largest, -largest]
    for scale in (2.0, [2.0], torch.tensor(2.0, device=hpu)):
        result, amax = ops.cast_to_fp8_v2(x, scale, False, True, FP8)
        assert (result.cpu().float().tolist(), amax.item()) == (expected, 5000)
    assert (x * 2).to(FP8).cpu().float().tolist() == expected


def test_gemm_reads_large_weights_as_this_card_does(largest, hpu):
    a, b = torch.ones(1, 1).to(FP8), torch.tensor([[240.0, 448.0]]).to(FP8)
    result = ops.fp8_gemm_v2(a.to(hpu), False, b.to(hpu), False, None, FP32)
    assert result.isnan().tolist() == [[False, largest < 448]]


@pytest.mark.parametrize(
    ("a_shape", "a_block", "b_shape", "b_block"),
    [
        ((), (8, 16), (), (16, 12)),
        ((8, 1), (1, 16), (12,), (16, 1)),
        ((8, 4), (1, 4), (4, 3), (4, 4)),
        ((2, 4), (4, 4), (4, 12), (4, 1)),
        ((2, 4), (4, 4), (4, 3), (4, 4)),
    ],
    ids=["tensor", "channel", "1xn-nxn", "nxn-nx1", "nxn-nxn"],
)
def test_gemm_scales(hpu, a_shape, a_block, b_shape, b_block):
    a, b, bias = stored(8, 16), stored(12, 16), torch.randn(12)
    a_scale, b_scale = torch.rand(a_shape), torch.rand(b_shape)
    left = a.double() * torch.kron(torch.atleast_2d(a_scale), torch.ones(a_block))
    right = b.double().t() * torch.kron(torch.atleast_2d(b_scale), torch.ones(b_block))
    a, b, *rest = (x.to(hpu) for x in (a, b, a_scale, b_scale, bias))
    result = ops.fp8_gemm_v2(a, False, b, True, None, FP32, *rest)
    torch.testing.assert_close(result.cpu().double(), left @ right + bias, atol=2e-3, rtol=1e-5)


def to_bf16(x):
    """Rounds float32 to eight significant bits, half to even, by its bits alone."""
    bits = x.float().view(torch.int32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) & -0x10000).view(FP32)


def test_a_bf16_cast_rounds_its_scale_and_its_product(largest, hpu):
    x = torch.randn(4096, generator=torch.Generator().manual_seed(0)).bfloat16()
    scale = torch.tensor(37.37)
    expected = to_bf16(x.float() * to_bf16(scale)).to(FP8).float()
    assert not torch.equal(expected, (x.float() * scale).to(FP8).float())
    for given in (scale.to(hpu), scale.item()):
        result, _ = ops.cast_to_fp8_v2(x.to(hpu), given, False, False, FP8)
        assert torch.equal(result.cpu().float(), expected)


@pytest.mark.parametrize(("a_shape", "b_shape"), [((), ()), ((32, 1), (24,))])
def test_a_bf16_product_rounds_its_sums_and_its_scales_before_they_meet(hpu, a_shape, b_shape):
    torch.manual_seed(0)
    # Small integers, so that the sums are exact in any order.
    a, b = torch.randint(-16, 17, (32, 64)).float(), torch.randint(-16, 17, (24, 64)).float()
    a_scale, b_scale = torch.rand(a_shape), torch.rand(b_shape)
    expected = to_bf16(to_bf16(a @ b.t()) * to_bf16(a_scale * b_scale))
    assert not torch.equal(expected, to_bf16(a @ b.t() * a_scale * b_scale))
    a, b, *scales = (x.to(hpu) for x in (a.to(FP8), b.to(FP8), a_scale, b_scale))
    result = ops.fp8_gemm_v2(a, False, b, True, None, torch.bfloat16, *scales)
    assert torch.equal(result.cpu().float(), expected)


def test_an_fp8_cache_is_written_and_read_by_index(hpu):
    new, slots = stored(2, 4).to(hpu), torch.tensor([2, 0], device=hpu)
    cache = torch.zeros(3, 4, dtype=FP8, device=hpu)
    copy = cache.index_copy(0, slots, new)
    assert not cache.float().any()
    assert cache.index_copy_(0, slots, new) is cache
    for written in (cache, copy):
        assert torch.equal(written.index_select(0, slots).float(), new.float())


def test_gemm_transposes_and_accumulates(hpu):
    a, b, d = stored(2, 16, 8), stored(2, 16, 4), torch.randn(2, 8, 4)
    result = ops.fp8_gemm_v2(
        a.to(hpu), True, b.to(hpu), False, d.to(hpu), FP32, 0.5, 0.25, None, True
    )
    torch.testing.assert_close(result.cpu(), a.float().mT @ b.float() / 8 + d)


@pytest.mark.parametrize("block", [(1, 4), (4, 4), (4, 1)])
def test_just_in_time_cast_fills_each_blocks_range(largest, hpu, block):
    x = torch.randn(8, 12, generator=torch.Generator().manual_seed(0))
    x[:4, :4] = 0
    result, scale = (part.cpu() for part in ops.cast_to_fp8_just_in_time(x.to(hpu), block))
    amax = torch.nn.functional.max_pool2d(x.abs()[None], block)[0]
    torch.testing.assert_close(scale, amax / largest, atol=1e-12, rtol=1e-6)
    restored = result.float() * torch.kron(scale, torch.ones(block))
    torch.testing.assert_close(restored, x, atol=1e-4, rtol=2**-4)


def gemm(x, *rest):
    return ops.fp8_gemm_v2(x.to(FP8), False, x.to(FP8), True, None, FP32, *rest)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ops.cast_to_fp8_v2(x.half(), None, False, False, FP8), "input must be"),
        (lambda x: ops.cast_to_fp8_v2(x), "dtype must be"),
        (lambda x: ops.cast_to_fp8_v2(x[0], x, False, False, FP8), "does not broadcast"),
        (lambda x: ops.cast_from_fp8(x.to(FP8), None, torch.float16), "out_dtype must be"),
        (lambda x: ops.cast_from_fp8(x, None, FP32), "FP8 operand"),
        (lambda x: ops.cast_to_fp8_just_in_time(x[0], [1, 4]), "rank 2"),
        (lambda x: ops.cast_to_fp8_just_in_time(x, [2, 4]), "square"),
        (lambda x: ops.cast_to_fp8_just_in_time(x, [1, 3]), "exactly"),
        (lambda x: gemm(x, None, None, None, True), "needs D"),
        (lambda x: gemm(x, x[:, :3], x[:3, :3]), "exactly"),
        (lambda x: gemm(x, x[:, :2], x[:2, :]), "takes blocks of"),
        (lambda x: gemm(x, None, None, x[0].bfloat16()), "bias must be"),
    ],
)
def test_refusals(simulator, hpu, call, message):
    with pytest.raises(RuntimeError, match=message):
        call(torch.ones(8, 8, device=hpu))


def test_stochastic_rounding_keeps_the_mean(simulator, hpu):
    torch.manual_seed(0)
    x = torch.tensor([[17.0], [-0.3]], device=hpu).expand(2, 20_000)
    e5m2, e4m3, _ = (each.cpu().float() for each in ops.cast_to_fp8_hybrid(x, None, None, True))
    assert e5m2.unique().tolist() == [-0.3125, -0.25, 16, 20]
    assert e5m2.mean(1).tolist() == pytest.approx([17, -0.3], rel=0.005)
    assert e4m3.unique().tolist() == [-0.3125, 16]


def test_vectors_multiply_as_in_matmul(simulator, hpu):
    vector, matrix = torch.tensor([1.0, 2]), torch.tensor([[1.0, 2], [3, 4]])
    for a, b in ((vector, vector), (vector, matrix), (matrix, vector)):
        left, right = (x.to(FP8).to(hpu) for x in (a, b))
        result = ops.fp8_gemm_v2(left, False, right, False, None, torch.float32)
        assert torch.equal(result.cpu(), a @ b)


def test_convolution_and_softmax(simulator, hpu):
    x, weight, bias = (
        torch.randn(1, 2, 5, 5).to(FP8),
        torch.randn(3, 2, 2, 2).to(FP8),
        torch.rand(3),
    )
    operands = (x.to(hpu), weight.to(hpu), bias.to(hpu), [2, 1], [1, 1], [1, 1], 1, torch.float32)
    expected = torch.conv2d(0.5 * x.float(), 3 * weight.float(), bias, [2, 1], 1)
    torch.testing.assert_close(ops.conv2d_fp8(*operands, 0.5, 3.0).cpu(), expected)
    shares = ops.softmax_fp8(x.to(hpu), -1, 0.5, 8.0, 3.0).cpu().float()
    torch.testing.assert_close(shares, 8 * (1.5 * x.float()).softmax(-1), atol=0.01, rtol=0.07)


def test_arithmetic_on_fp8_numbers(simulator, hpu):
    x = torch.tensor([1.0, 200]).to(FP8).to(hpu)
    assert (x * 4.0).cpu().float().tolist() == [4, 448]
