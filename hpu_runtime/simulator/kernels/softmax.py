"""The kernels of a softmax that is taken in parts: by cache block, or by run of keys."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from .. import card
from . import fp8
from .op import FP32_OR_BF16, Op, require, require_dtype

# On Gaudi 3, softmax_fa2 keeps this many rows' statistics at the start of each vector.
_ROWS_IN_A_VECTOR = 8


def _vector_width(dtype: torch.dtype) -> int:
    """Gaudi 3 aligns statistics to its vectors, of 256 bytes. Gaudi 2 packs them."""
    return 256 // dtype.itemsize if card.current().generation == "gaudi3" else 1


def _aligned_heads(attn: Tensor) -> int:
    width = _vector_width(attn.dtype)
    return (math.prod(attn.shape[1:-1]) + width - 1) // width * width


def _convert(values: Tensor, dtype: torch.dtype) -> Tensor:
    return fp8.encode(values, dtype) if dtype in fp8.FP8 else values.to(dtype).contiguous()


def block_softmax(
    attn: Tensor,
    block_bias: Tensor,
    block_groups: Tensor,
    *,
    output_scale: float = 1.0,
    output_dtype: torch.dtype | None = None,
    fp8_exp: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """Each block's exponentials, and for each block and head their maximum score and their sum."""
    require_dtype("block_softmax's attn", attn.dtype, FP32_OR_BF16)
    require(not fp8_exp, "The simulated block_softmax has no fp8_exp")
    require(
        attn.dim() == block_bias.dim() == 5 and block_groups.shape == attn.shape[:1],
        "block_softmax takes scores of [blocks, kv_heads, group, 1, block_size], a bias of rank 5, "
        "and groups of [blocks]",
    )
    scores = attn.float() + block_bias
    maxes = scores.amax(-1, keepdim=True).to(attn.dtype)
    weights = (scores - maxes).exp()
    padding = (0, _aligned_heads(attn) - math.prod(attn.shape[1:-1]))
    return (
        _convert(weights * output_scale, output_dtype or attn.dtype),
        pad(maxes.flatten(1), padding).contiguous(),
        pad(weights.sum(-1).flatten(1), padding).to(attn.dtype).contiguous(),
    )


def _fake_block_softmax(
    attn: Tensor, *_: object, output_dtype: torch.dtype | None = None, **__: object
) -> tuple[Tensor, Tensor, Tensor]:
    shape = (attn.shape[0], _aligned_heads(attn))
    weights = attn.new_empty(attn.shape, dtype=output_dtype)
    return weights, attn.new_empty(shape), attn.new_empty(shape)


def block_softmax_adjustment(
    block_maxes: Tensor,
    block_sums: Tensor,
    block_groups: Tensor,
    batch_size: int,
    out_shape: list[int] | None = None,
    *,
    attn_fused_mult: Tensor | None = None,
    output_scale: float = 1.0,
    output_dtype: torch.dtype | None = None,
    is_staged: bool = False,
) -> Tensor:
    """The factor that makes each block's exponentials a share of its sequence's softmax.

    A block whose group is no row of the batch is padding, and gets 0.
    """
    require_dtype("block_softmax_adjustment's block_maxes", block_maxes.dtype, FP32_OR_BF16)
    require_dtype("block_softmax_adjustment's block_sums", block_sums.dtype, (block_maxes.dtype,))
    require_dtype("block_groups", block_groups.dtype, (torch.int32, torch.int64))
    require(
        out_shape is not None or block_maxes.dim() == 5,
        "block_softmax_adjustment needs inputs of rank 5, or an out_shape",
    )
    shape = list(out_shape or block_maxes.shape)
    heads = math.prod(shape[1:])
    require(
        block_maxes.shape == block_sums.shape
        and list(block_groups.shape) == list(block_maxes.shape[:1]) == shape[:1]
        and heads <= math.prod(block_maxes.shape[1:]),
        f"block_softmax_adjustment cannot make {shape} from maxes of {list(block_maxes.shape)}, "
        f"sums of {list(block_sums.shape)} and groups of {list(block_groups.shape)}",
    )
    maxes, sums = (x.flatten(1)[:, :heads].float() for x in (block_maxes, block_sums))
    is_padding = (block_groups < 0) | (block_groups >= batch_size)
    groups = block_groups.long().masked_fill(is_padding, batch_size)
    group_maxes = maxes.new_full((batch_size + 1, heads), -torch.inf)
    group_maxes.scatter_reduce_(0, groups[:, None].expand_as(maxes), maxes, "amax")
    shifts = (maxes - group_maxes[groups]).exp()
    totals = torch.zeros_like(group_maxes).index_add_(0, groups, sums * shifts)
    factor = (shifts / totals[groups]).masked_fill(is_padding[:, None], 0).reshape(shape)
    if attn_fused_mult is not None:
        factor = factor * attn_fused_mult.float()
    return _convert(factor * output_scale, output_dtype or block_maxes.dtype)


def _fake_adjustment(
    block_maxes: Tensor,
    block_sums: Tensor,
    block_groups: Tensor,
    batch_size: int,
    out_shape: list[int] | None = None,
    *,
    attn_fused_mult: Tensor | None = None,
    output_dtype: torch.dtype | None = None,
    **_: object,
) -> Tensor:
    shape = (out_shape or block_maxes.shape) if attn_fused_mult is None else attn_fused_mult.shape
    return block_maxes.new_empty(shape, dtype=output_dtype)


def softmax_fa2(
    input: Tensor,
    *,
    descale: Tensor | None = None,
    inputM: Tensor,
    inputL: Tensor,
    dim: int = -1,
    experimental_mode: bool = False,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """One step of flash attention's running softmax, given the maximum and the sum so far.

    It gives the exponentials, the new maximum and sum, and the factor for the earlier output.
    """
    require(descale is None and not experimental_mode, "The simulated softmax_fa2 has no FP8 form")
    require_dtype("softmax_fa2's input", input.dtype, FP32_OR_BF16)
    require(input.dim() > 1 and dim in (-1, input.dim() - 1), "softmax_fa2 takes the last axis")
    rows, width = input.shape[-2], _vector_width(input.dtype)
    in_a_vector = min(width, _ROWS_IN_A_VECTOR)
    numbers = torch.arange(rows, device="cpu")
    places = numbers // in_a_vector * width + numbers % in_a_vector
    shape = [*input.shape[:-2], math.ceil(rows / in_a_vector) * width]
    require(
        list(inputM.shape) == list(inputL.shape) == shape,
        f"On this card, softmax_fa2's inputM and inputL must be {shape}",
    )
    previous = inputM[..., places].float()
    maximum = torch.maximum(previous, input.float().amax(-1))
    weights, fixup = (input - maximum[..., None]).exp(), (previous - maximum).exp()
    total = fixup * inputL[..., places] + weights.sum(-1)

    def stored(values: Tensor, like: Tensor) -> Tensor:
        return like.new_zeros(shape).index_copy_(-1, places, values.to(like.dtype))

    statistics = stored(maximum, inputM), stored(total, inputL), stored(fixup, inputL)
    return _convert(weights, input.dtype), *statistics


def _fake_fa2(input: Tensor, *, inputM: Tensor, inputL: Tensor, **_: object) -> tuple[Tensor, ...]:
    return tuple(x.new_empty(x.shape) for x in (input, inputM, inputL, inputL))


OPS = [
    Op(
        "hpu::block_softmax(Tensor attn, Tensor block_bias, Tensor block_groups, *, "
        "float output_scale=1.0, ScalarType? output_dtype=None, bool fp8_exp=False) "
        "-> (Tensor, Tensor, Tensor)",
        block_softmax,
        _fake_block_softmax,
        confirmed=False,
    ),
    Op(
        "hpu::block_softmax_adjustment(Tensor block_maxes, Tensor block_sums, Tensor block_groups, "
        "SymInt batch_size, SymInt[]? out_shape=None, *, Tensor? attn_fused_mult=None, "
        "float output_scale=1.0, ScalarType? output_dtype=None, bool is_staged=False) -> Tensor",
        block_softmax_adjustment,
        _fake_adjustment,
        confirmed=False,
    ),
    Op(
        "hpu::softmax_fa2(Tensor input, *, Tensor? descale=None, Tensor inputM, Tensor inputL, "
        "int dim=-1, bool experimental_mode=False) -> (Tensor, Tensor, Tensor, Tensor)",
        softmax_fa2,
        _fake_fa2,
        confirmed=False,
    ),
]
