"""Each of Habana's ops that the runtime uses, called as the runtime calls it, against the host."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn.functional import rms_norm, silu

from hpu_runtime.selftest.trial import (
    Sizes,
    Trial,
    attended,
    causal_bias,
    fallbacks,
    noise,
    said_of,
)
from hpu_selftest.results import Verdict

#: Those of an 8B model with experts, and the longest context that is known to go wrong.
REAL = Sizes(2048, 4096, 1536, heads=32, kv_heads=8, head=128, experts=8, context=(8192, 69760))
SMALL = Sizes(24, 256, 128, heads=4, kv_heads=2, head=32, experts=4, context=(16, 512))

FP8, BF16 = torch.float8_e4m3fn, torch.bfloat16
# bfloat16 has 8 bits, so one rounding is off by 0.4%, and FP8's by 6%. A misplaced operand is off
# by about 100%.
_IN_BF16, _IN_FP8 = 0.03, 0.12
_BLOCK = 128
_IN_MXFP4: dict[str, Any] = {"block_size": 32, "is_fp4": True}
_MXFP4 = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)


def _rms_norm(sizes: Sizes) -> Trial:
    from habana_frameworks.torch.hpex.normalization import FusedRMSNorm

    x, weight = noise(1, sizes.tokens, sizes.hidden), 1 + noise(sizes.hidden, scale=0.3)
    expected = rms_norm(x.float(), weight.shape, weight.float(), 1e-6)
    return Trial(lambda x, w: FusedRMSNorm.apply(x, w, 1e-6), (x, weight), expected, _IN_BF16)


def _rotary(pairwise: bool, sizes: Sizes) -> Trial:
    from habana_frameworks.torch.hpex.kernels import RotaryPosEmbeddingMode, apply_rotary_pos_emb

    x, angles = (
        noise(sizes.tokens, sizes.heads, sizes.head),
        6 * torch.rand(sizes.tokens, 1, sizes.head // 2),
    )
    if pairwise:
        angles, mode = angles.repeat_interleave(2, -1), RotaryPosEmbeddingMode.PAIRWISE
        turned = torch.stack((-x[..., 1::2], x[..., ::2]), -1).flatten(-2)
    else:
        angles, mode = angles.repeat(1, 1, 2), RotaryPosEmbeddingMode.BLOCKWISE
        turned = torch.cat((-x[..., sizes.head // 2 :], x[..., : sizes.head // 2]), -1)
    inputs = (x, angles.cos().to(BF16), angles.sin().to(BF16))
    expected = x * angles.cos() + turned * angles.sin()
    return Trial(
        lambda *given: apply_rotary_pos_emb(*given, None, 0, mode), inputs, expected, _IN_BF16
    )


def _attention(masked: bool, sizes: Sizes) -> Trial:
    from hpu_runtime.attention.sdpa import fused

    keys = sizes.tokens * (2 if masked else 1)
    query = noise(1, sizes.heads, sizes.tokens, sizes.head, scale=2)
    key, value = (noise(1, sizes.kv_heads, keys, sizes.head) for _ in range(2))
    bias = causal_bias(sizes.tokens, keys, window=sizes.tokens // 2 if masked else None)

    def attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return fused(q, k, v, b if masked else None, sizes.head**-0.5)

    inputs = (query, key, value, bias.to(BF16))
    return Trial(attend, inputs, attended(query, key, value, bias), _IN_BF16)


def _attention_with_sinks(sizes: Sizes) -> Trial:
    from hpu_runtime.attention.sdpa import fused

    query, key, value = (noise(1, 2, 64, sizes.head, scale=1.5) for _ in range(3))
    sinks = torch.tensor([4.0, 6.0], dtype=BF16)

    def attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, s: torch.Tensor) -> torch.Tensor:
        return fused(q, k, v, None, sizes.head**-0.5, s)

    expected = attended(query, key, value, causal_bias(64, 64), sinks)
    return Trial(attend, (query, key, value, sinks), expected, _IN_BF16)


def _long_attention(sizes: Sizes) -> Trial:
    """The host computes only the last queries, which are compared."""
    from hpu_runtime.attention.sdpa import fused

    queries, keys = sizes.context
    query, key, value = (noise(1, 1, n, sizes.head, scale=1.5) for n in (queries, keys, keys))
    bias = causal_bias(queries, keys).to(BF16)

    def attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return fused(q, k, v, b, sizes.head**-0.5)[:, :, -8:]

    expected = attended(query[:, :, -8:], key, value, bias[:, :, -8:].float())
    return Trial(attend, (query, key, value, bias), expected, _IN_BF16)


def _sampler_noise(sizes: Sizes) -> Trial:
    """Its hash needs int32 products that wrap around."""
    from hpu_runtime.heads.kernels import perturb

    keys = torch.randint(-(2**31), 2**31, (4, 2)).int()
    inputs = (torch.zeros(4, 16 * sizes.hidden), keys, torch.ones(4, 1))
    return Trial(perturb, inputs, perturb(*inputs), _IN_BF16)


def _fp8_round_trip(sizes: Sizes) -> Trial:
    x = noise(sizes.tokens, sizes.hidden)
    scale = x.abs().amax(1, keepdim=True).float() / 240

    def there_and_back(x: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
        codes = torch.ops.hpu.cast_to_fp8_v2.default(x, scale.reciprocal(), False, False, FP8)[0]
        return torch.ops.hpu.cast_from_fp8.default(codes, scale, BF16)

    return Trial(there_and_back, (x, scale), x, _IN_FP8)


def _codes(*shape: int) -> torch.Tensor:
    """FP8 numbers within the range of every card."""
    return (40 * torch.randn(shape)).clamp(-240, 240).to(FP8)


def _scales(*shape: int, inputs: int = 1) -> torch.Tensor:
    """They differ enough that a misplaced one shows, and bring a weight's products to about 1."""
    return (0.5 + 1.5 * torch.rand(shape)).to(BF16).float() / (40 * inputs**0.5)


def _fp8_product(sizes: Sizes) -> Trial:
    x, weight = _codes(sizes.tokens, sizes.hidden), _codes(sizes.intermediate, sizes.hidden)
    by_token, by_channel = _scales(sizes.tokens, 1), _scales(len(weight), inputs=sizes.hidden)
    bias = noise(len(weight))

    def multiply(x: torch.Tensor, weight: torch.Tensor, *rest: torch.Tensor) -> torch.Tensor:
        return torch.ops.hpu.fp8_gemm_v2.default(x, False, weight, True, None, BF16, *rest)

    expected = (x.float() * by_token) @ weight.float().T * by_channel + bias
    return Trial(multiply, (x, weight, by_token, by_channel, bias), expected, _IN_BF16)


def _spread(scales: torch.Tensor) -> torch.Tensor:
    return scales.repeat_interleave(_BLOCK, -2).repeat_interleave(_BLOCK, -1)


def _fp8_block_product(sizes: Sizes) -> Trial:
    x, weight = _codes(sizes.tokens, sizes.hidden), _codes(2 * sizes.intermediate, sizes.hidden)
    runs = _scales(sizes.tokens, sizes.hidden // _BLOCK)
    blocks = _scales(len(weight) // _BLOCK, sizes.hidden // _BLOCK, inputs=sizes.hidden)

    def multiply(
        x: torch.Tensor, w: torch.Tensor, a: torch.Tensor, b: torch.Tensor
    ) -> torch.Tensor:
        return torch.ops.hpu.fp8_gemm_v2.default(x, False, w, True, None, BF16, a, b.t())

    expected = (x.float() * runs.repeat_interleave(_BLOCK, 1)) @ (
        weight.float() * _spread(blocks)
    ).T
    return Trial(multiply, (x, weight, runs, blocks), expected, _IN_BF16)


def _four_bits(sizes: Sizes) -> Trial:
    codes = torch.randint(16, (sizes.hidden, sizes.intermediate))
    groups = (sizes.hidden // _BLOCK, sizes.intermediate)
    scales, zeros = _scales(*groups).to(BF16), torch.randint(16, groups).to(BF16)
    words = (codes.unflatten(1, (-1, 8)) << 4 * torch.arange(8)).sum(-1).int()
    expected = (codes.unflatten(0, (-1, _BLOCK)) - zeros[:, None].float()) * scales[:, None]

    def expand(*given: torch.Tensor) -> torch.Tensor:
        return torch.ops.hpu.convert_from_uint4.default(*given, BF16)

    return Trial(expand, (words, scales, zeros), expected.flatten(0, 1), _IN_BF16)


#: A stack of experts' weights as the op takes them, their scales, and the values that they mean.
_Stack = tuple[torch.Tensor, torch.Tensor | None, torch.Tensor]


def _plain_weights(*shape: int) -> _Stack:
    weights = noise(*shape, scale=shape[-1] ** -0.5)
    return weights, None, weights.float()


def _channel_weights(*shape: int) -> _Stack:
    codes, scales = _codes(*shape), _scales(*shape[:2], inputs=shape[-1])
    return codes, scales, codes.float() * scales.unsqueeze(2)


def _block_weights(*shape: int) -> _Stack:
    blocks = (shape[0], shape[1] // _BLOCK, shape[2] // _BLOCK)
    codes, scales = _codes(*shape), _scales(*blocks, inputs=shape[-1]).to(BF16)
    return codes, scales, codes.float() * _spread(scales)


def _mxfp4_weights(*shape: int) -> _Stack:
    codes = torch.randint(16, shape, dtype=torch.uint8)
    powers = torch.randint(-1, 1, (*shape[:2], shape[2] // 32)) - shape[-1].bit_length() // 2 - 1
    table = torch.tensor([*_MXFP4, *(-each for each in _MXFP4)])
    values = table[codes.int()] * powers.float().exp2().repeat_interleave(32, 2)
    return codes[..., ::2] | codes[..., 1::2] << 4, (powers + 127).to(torch.uint8), values


def _gate(projected: torch.Tensor, biased: bool) -> torch.Tensor:
    """With biases, the op has gpt-oss's activation, whose gate and up values alternate."""
    if not biased:
        gate, up = projected.chunk(2, -1)
        return silu(gate) * up
    gate, up = projected[:, ::2].clamp(max=7), projected[:, 1::2].clamp(-7, 7)
    return gate * (1.702 * gate).sigmoid() * (up + 1)


def _experts(overload: str, weights: Callable[..., _Stack], sizes: Sizes, **form: object) -> Trial:
    biased = overload.startswith("bias")
    x = noise(sizes.tokens, sizes.hidden)
    shares, chosen = torch.rand(sizes.tokens, sizes.experts).to(BF16).topk(2)
    w12, w12_scales, first = weights(sizes.experts, 2 * sizes.intermediate, sizes.hidden)
    w3, w3_scales, second = weights(sizes.experts, sizes.hidden, sizes.intermediate)
    biases = [noise(*stack.shape[:2], scale=0.3 * biased) for stack in (first, second)]
    stacks = {"w12": w12, "w3": w3}
    if w12_scales is not None and w3_scales is not None:
        stacks |= {"d_scale_w12": w12_scales, "d_scale_w3": w3_scales}
    if biased:
        stacks |= {"w12_bias": biases[0], "w3_bias": biases[1]}
    else:
        form["activation"] = "silu"
    rounds = weights is _channel_weights

    def mix(
        x: torch.Tensor, ids: torch.Tensor, shares: torch.Tensor, *given: torch.Tensor
    ) -> torch.Tensor:
        lists: dict[str, object] = {
            name: list(each) for name, each in zip(stacks, given, strict=True)
        }
        if rounds:
            scale = lists["d_scale_hidden_states"] = x.abs().amax(1, keepdim=True).float() / 240
            x = torch.ops.hpu.cast_to_fp8_v2.default(x, scale.reciprocal(), False, False, FP8)[0]
        span = {"experts_min": 0, "experts_max": sizes.experts - 1}
        return getattr(torch.ops.hpu.mixture_of_experts, overload)(
            x, ids, shares, **lists, **form, **span, permuted_weights=True
        )

    expected = torch.zeros(x.shape)
    for expert in range(sizes.experts):
        tokens, places = (chosen == expert).nonzero(as_tuple=True)
        inner = _gate(x[tokens].float() @ first[expert].T + biases[0][expert], biased)
        result = inner @ second[expert].T + biases[1][expert]
        expected.index_add_(0, tokens, result * shares[tokens, places, None])
    return Trial(
        mix, (x, chosen, shares, *stacks.values()), expected, _IN_FP8 if rounds else _IN_BF16
    )


TRIALS: dict[str, Callable[[Sizes], Trial]] = {
    "rms-norm": _rms_norm,
    "rotary-halves": partial(_rotary, False),
    "rotary-pairs": partial(_rotary, True),
    "attention-causal": partial(_attention, False),
    "attention-masked": partial(_attention, True),
    "attention-sinks": _attention_with_sinks,
    "attention-long": _long_attention,
    "sampler-noise": _sampler_noise,
    "fp8-casts": _fp8_round_trip,
    "fp8-product": _fp8_product,
    "fp8-block-product": _fp8_block_product,
    "four-bits": _four_bits,
    "experts": partial(_experts, "fused_weights", _plain_weights),
    "experts-fp8": partial(_experts, "fp8_fused_weights_dynamic", _channel_weights),
    "experts-fp8-blocks": partial(
        _experts, "fp8_fused_weights_blockwise", _block_weights, block_size=_BLOCK
    ),
    "experts-mxfp4": partial(_experts, "mxfp4_fused_weights", _mxfp4_weights, **_IN_MXFP4),
    "experts-mxfp4-biased": partial(
        _experts, "bias_mxfp4_fused_weights", _mxfp4_weights, **_IN_MXFP4
    ),
}
#: The MXFP4 overloads exist only in compiled graphs.
EAGER = [name for name in TRIALS if "mxfp4" not in name]
# The runtime tries these at start-up, and does without them if they fail there.
_OPTIONAL = ("fp8-block-product", "experts-fp8-blocks")


def check(name: str, sizes: Sizes, compiled: bool) -> Verdict:
    if name in _OPTIONAL and not _runtime_uses(name):
        return Verdict("refused", "This Gaudi software lacks the op, so the runtime does without.")
    torch.manual_seed(0)
    trial = TRIALS[name](sizes)._replace(compiled=compiled)
    error = trial.error()
    return Verdict(
        "passed" if error <= trial.limit else "wrong",
        f"The largest gap from the host is {error:.2%} of the largest value, "
        f"and the limit is {trial.limit:.0%}.",
    )


def _runtime_uses(name: str) -> bool:
    from hpu_runtime.quantization import bridge

    works = bridge.multiplies_blocks if name == "fp8-block-product" else bridge.mixes_block_experts
    return works(_BLOCK)


def check_all(sizes: Sizes) -> Verdict:
    """Every op in one check, which also lists those that ran on the host."""
    with fallbacks() as names:
        verdicts = {name: check(name, sizes, compiled=False) for name in EAGER}
    wrong = [f"{name}: {each.detail}" for name, each in verdicts.items() if each.status == "wrong"]
    if wrong:
        return Verdict("wrong", " ".join(wrong))
    count = sum(each.status == "passed" for each in verdicts.values())
    detail = f"{count} ops agree with the host. {said_of(names)}"
    return Verdict("passed", detail, {"ops_on_the_cpu": [*names]})
