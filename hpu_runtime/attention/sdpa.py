"""FusedSDPA, called only in the ways that are known to be right on a card.

Operands are `[batch, heads, tokens, width]`.
"""

from functools import cache

import torch
from habana_frameworks.torch.hpex.kernels import FusedSDPA
from torch.nn.functional import pad, scaled_dot_product_attention
from vllm.config import get_current_vllm_config
from vllm.logger import init_logger

from hpu_runtime import settings
from hpu_runtime.compiler import always_compiled
from hpu_runtime.transfer import DEVICE

logger = init_logger("vllm.hpu")

#: Of a query and a key, in one call. With twice as many, a card has given garbage.
MOST_PAIRS = 2**28
# What a sink adds to a head's width. It uses two channels, and heads come in multiples of 8.
_SINK_CHANNELS = 8
# Far above bfloat16's rounding, and far below what a confused shape does.
_TOLERANCE = 0.05


def needs_fp32_softmax() -> bool:
    """For the model that is being built. That mode takes nearly four times as long.

    Qwen2's keys have biases that bring scores near 100, where bfloat16 is off by a quarter.
    """
    if (chosen := settings.fp32_softmax()) is not None:
        return chosen
    model = get_current_vllm_config().model_config
    return model is not None and model.hf_text_config.model_type.startswith("qwen2")


def fused(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    bias: torch.Tensor | None,
    scale: float,
    sinks: torch.Tensor | None = None,
    causal: bool = True,
    fp32_softmax: bool = False,
) -> torch.Tensor:
    """`causal` counts only without a `bias`, and is then for at most `MOST_PAIRS`.

    A sink is one more score for each head, which takes its share of the softmax and has no value.
    """
    causal = causal and bias is None
    if (width := value.shape[-1]) != key.shape[-1]:  # It is known to work only if they are equal.
        widest = max(width, key.shape[-1])
        query, key, value = (pad(x, (0, widest - x.shape[-1])) for x in (query, key, value))
        return fused(query, key, value, bias, scale, sinks, causal, fp32_softmax)[..., :width]
    if bias is not None and 1 < bias.shape[1] < query.shape[1]:  # A mask for each key head.
        groups = bias.shape[1]
        query, key, value, bias = (
            x.unflatten(1, (groups, -1)).flatten(0, 1) for x in (query, key, value, bias)
        )
        result = fused(query, key, value, bias, scale, None, causal, fp32_softmax)
        return result.unflatten(0, (-1, groups)).flatten(1, 2)
    if sinks is not None:
        operands = _with_sink_key(query, key, value, bias, sinks.float() / scale, causal)
        result = fused(*operands, scale, None, causal, fp32_softmax)
        return result[:, :, int(causal) :, : value.shape[-1]]
    # The kernel takes the mode fp32 for bfloat16 alone. Its mode "fast" fails on long contexts.
    mode = "fp32" if fp32_softmax and query.dtype == torch.bfloat16 else "None"
    attend = _attend if torch.compiler.is_compiling() or _tells_shapes_apart() else _attend_compiled
    pairs_per_query = key.shape[2] if bias is None else bias.numel() // bias.shape[2]
    if causal or query.shape[2] * pairs_per_query <= MOST_PAIRS:
        return attend(query, key, value, bias, causal, scale, mode)
    most = max(MOST_PAIRS // pairs_per_query, 1)
    queries = query.split(most, 2)
    biases = [None] * len(queries) if bias is None else bias.split(most, 2)
    parts = [
        attend(some, key, value, mask, False, scale, mode)
        for some, mask in zip(queries, biases, strict=True)
    ]
    return torch.cat(parts, dim=2)


def _with_sink_key(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    bias: torch.Tensor | None,
    products: torch.Tensor,
    causal: bool,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor | None]:
    """A card disregards the kernel's own argument for sinks. So they become a first key.

    Its value is zero. It has ones in new channels, where the other keys have zeros and each query
    has its head's entry of `products`. That entry is in two parts, which lose nothing to rounding.
    """
    largest = torch.finfo(torch.float16).max  # An infinity would make NaN of the other keys' zeros.
    products = products.clamp(-largest, largest)
    rounded = products.to(query.dtype)
    parts = torch.stack((rounded, (products - rounded).to(query.dtype)), dim=1)
    channels = pad(parts, (0, _SINK_CHANNELS - 2)).unsqueeze(1).expand(*query.shape[:3], -1)
    query = torch.cat((query, channels), dim=3)
    sink_key = pad(key.new_ones(*key.shape[:2], 1, _SINK_CHANNELS), (key.shape[3], 0))
    key = torch.cat((sink_key, pad(key, (0, _SINK_CHANNELS))), dim=2)
    value = pad(value, (0, _SINK_CHANNELS, 1, 0))
    if causal:  # The kernel's own triangle needs as many queries as keys.
        query = pad(query, (0, 0, 1, 0))
    return query, key, value, None if bias is None else pad(bias, (1, 0))


def _attend(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    bias: torch.Tensor | None,
    causal: bool,
    scale: float,
    mode: str,
) -> torch.Tensor:
    return FusedSDPA.apply(query, key, value, bias, 0.0, causal, scale, mode, True)


_attend_compiled = always_compiled(_attend)


@cache
def _tells_shapes_apart() -> bool:
    """Uncompiled, a bridge has taken a call for an earlier one of equal size and another shape."""
    generator = torch.Generator("cpu").manual_seed(0)
    noise = torch.randn(3, 64 * 64, generator=generator, dtype=torch.float32, device="cpu")
    for shape in ((1, 2, 32, 64), (1, 4, 16, 64), (2, 2, 16, 64)):
        query, key, value = (x.view(shape).bfloat16() for x in noise)
        result = _attend(
            query.to(DEVICE), key.to(DEVICE), value.to(DEVICE), None, False, 64**-0.5, "None"
        )
        expected = scaled_dot_product_attention(query.float(), key.float(), value.float())
        if not torch.allclose(result.cpu().float(), expected, atol=_TOLERANCE):
            logger.warning(
                "This Gaudi software's uncompiled attention confuses calls of equal size, so "
                "attention is compiled by itself wherever its layer is not."
            )
            return False
    return True
