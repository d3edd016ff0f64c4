"""Habana's convolution and softmax for FP8 models, and the reordering of a beam search's cache."""

import torch
from torch import Tensor
from torch.nn import functional

from . import fp8
from .op import FP32_OR_BF16, Op, require, require_dtype

_BEAMS = 4


def conv2d_fp8(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: list[int] | int = 1,
    padding: list[int] | int = 0,
    dilation: list[int] | int = 1,
    groups: int = 1,
    out_dtype: torch.dtype | None = None,
    scale_input: fp8.Scale = None,
    scale_weight: fp8.Scale = None,
) -> Tensor:
    out_dtype = out_dtype or torch.bfloat16
    require_dtype("conv2d_fp8's out_dtype", out_dtype, FP32_OR_BF16)
    operands = (fp8.decode(input), fp8.decode(weight), None, stride, padding, dilation, groups)
    output = functional.conv2d(*operands) * fp8.as_tensor(scale_input) * fp8.as_tensor(scale_weight)
    return (output if bias is None else output + bias.view(-1, 1, 1)).to(out_dtype).contiguous()


def _fake_conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: list[int] | int = 1,
    padding: list[int] | int = 0,
    dilation: list[int] | int = 1,
    groups: int = 1,
    out_dtype: torch.dtype | None = None,
    *_: object,
) -> Tensor:
    like = functional.conv2d(input.float(), weight.float(), None, stride, padding, dilation, groups)
    return input.new_empty(like.shape, dtype=out_dtype or torch.bfloat16)


def softmax_fp8(
    input: Tensor,
    dim: int,
    input_scale: fp8.Scale = None,
    output_scale: fp8.Scale = None,
    inv_attn_heads: fp8.Scale = None,
    fused_add: Tensor | None = None,
) -> Tensor:
    """Its result is FP8 if it has scales, and otherwise bf16."""
    require_dtype("softmax_fp8's input", input.dtype, (torch.bfloat16, *fp8.FP8))
    require(
        (input_scale is None) == (output_scale is None),
        "softmax_fp8 takes both input_scale and output_scale, or neither",
    )
    scores = fp8.decode(input) if input.dtype in fp8.FP8 else input.float()
    scores = scores * fp8.as_tensor(inv_attn_heads) * fp8.as_tensor(input_scale)
    shares = (scores if fused_add is None else scores + fused_add).softmax(dim)
    if output_scale is None:
        return shares.bfloat16().contiguous()
    return fp8.encode(shares * fp8.as_tensor(output_scale), torch.float8_e4m3fn)


def _fake_softmax(input: Tensor, dim: int, input_scale: object = None, *_: object) -> Tensor:
    dtype = torch.bfloat16 if input_scale is None else torch.float8_e4m3fn
    return input.new_empty(input.shape, dtype=dtype)


def in_place_interleave_(cache: Tensor) -> Tensor:
    """Gives each of the first quarter's rows to four beams."""
    require(
        cache.dim() == 4 and len(cache) % _BEAMS == 0,
        f"in_place_interleave_ takes rank 4 and a multiple of 4 rows, not {list(cache.shape)}",
    )
    return cache.copy_(cache[torch.arange(len(cache), device="cpu") // _BEAMS])


_CONVOLUTION = (
    "Tensor input, Tensor weight, Tensor? bias=None, SymInt[2] stride=1, SymInt[2] padding=0, "
    "SymInt[2] dilation=1, int groups=1, ScalarType? out_dtype=None"
)
_FLOAT_SCALES = "float input_scale, float output_scale"

OPS = [
    *(
        Op(
            f"hpu::conv2d_fp8{overload}({_CONVOLUTION}, {scales}) -> Tensor",
            conv2d_fp8,
            _fake_conv2d,
        )
        for overload, scales in (
            ("", "Tensor? scale_input=None, Tensor? scale_weight=None"),
            (".scalar", "float scale_input=1.0, float scale_weight=1.0"),
        )
    ),
    *(
        Op(
            f"hpu::softmax_fp8{overload}(Tensor input, int dim, {scales}, Tensor? fused_add=None) "
            "-> Tensor",
            softmax_fp8,
            _fake_softmax,
        )
        for overload, scales in (
            (
                "",
                "Tensor? input_scale=None, Tensor? output_scale=None, Tensor? inv_attn_heads=None",
            ),
            (".Scalar_scales", f"{_FLOAT_SCALES}, Tensor? inv_attn_heads=None"),
            (".Scalar", f"{_FLOAT_SCALES}, float inv_attn_heads"),
        )
    ),
    Op(
        "hpu::in_place_interleave_(Tensor(a!) self) -> Tensor(a!)",
        in_place_interleave_,
        lambda cache: cache,
    ),
]
