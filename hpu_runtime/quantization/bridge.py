"""Finds out whether the installed bridge has the ops for FP8 in blocks, by trying them.

Older bridges lack them, and Intel's own plugin does not use them. Where a trial fails, or gives
another answer than plain arithmetic, the weights are dequantized on each call instead.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import torch
from vllm.config import get_current_vllm_config_or_none
from vllm.logger import init_logger

from hpu_runtime.compiler import Compiler
from hpu_runtime.quantization import fp8
from hpu_runtime.transfer import DEVICE

logger = init_logger("vllm.hpu")

# Far above bfloat16's rounding, and far below what a misplaced scale does.
_TOLERANCE = 0.05


def multiplies_blocks(block: int) -> bool:
    """Whether `fp8_gemm_v2` takes a scale for each block."""
    return _tried(_product_trial, block, _engine_compiles())


def mixes_block_experts(block: int) -> bool:
    """Whether `mixture_of_experts` takes FP8 weights with a scale for each block."""
    return _tried(_experts_trial, block, _engine_compiles())


def _engine_compiles() -> bool:
    """An op is tried as it will be served: uncompiled, the experts' one only dequantizes."""
    config = get_current_vllm_config_or_none()
    return bool(config and config.model_config and not config.model_config.enforce_eager)


class _Trial(NamedTuple):
    what: str
    function: Callable[..., torch.Tensor]
    inputs: tuple[torch.Tensor, ...]
    expected: torch.Tensor


def _product_trial(block: int) -> _Trial:
    weight, scales = _weight(2, 3, block)
    inputs, _ = _weight(1, 3, block)
    run_scales = torch.tensor([1.0, 2.0, 0.5], dtype=torch.float32, device=DEVICE).repeat(block, 1)
    runs = torch.ops.hpu.cast_from_fp8.default(inputs, None, torch.float32).unflatten(1, (3, -1))
    values = (runs * run_scales.unsqueeze(2)).flatten(1)

    def multiply(
        x: torch.Tensor, w: torch.Tensor, x_scales: torch.Tensor, w_scales: torch.Tensor
    ) -> torch.Tensor:
        return torch.ops.hpu.fp8_gemm_v2.default(
            x, False, w, True, None, torch.float32, x_scales, w_scales.t()
        )

    expected = values @ fp8.dequantize_blocks(weight, scales, block).t()
    return _Trial("products", multiply, (inputs, weight, run_scales, scales), expected)


def _experts_trial(block: int) -> _Trial:
    (w12, w12_scales), (w3, w3_scales) = _weight(2, 2, block), _weight(2, 1, block)
    routed = (
        torch.ones(1, 2 * block, dtype=torch.float32, device=DEVICE),
        torch.zeros(1, 1, dtype=torch.int64, device=DEVICE),
        torch.ones(1, 1, dtype=torch.float32, device=DEVICE),
    )
    form = {"permuted_weights": True, "activation": "silu", "experts_min": 0, "experts_max": 0}

    def mix(*given: torch.Tensor) -> torch.Tensor:
        return torch.ops.hpu.mixture_of_experts.fp8_fused_weights_blockwise(
            *given,
            w12=[w12],
            w3=[w3],
            d_scale_w12=[w12_scales],
            d_scale_w3=[w3_scales],
            block_size=block,
            **form,
        )

    expected = torch.ops.hpu.mixture_of_experts.fused_weights(
        *routed,
        w12=[fp8.dequantize_blocks(w12, w12_scales, block)],
        w3=[fp8.dequantize_blocks(w3, w3_scales, block)],
        **form,
    )
    return _Trial("experts", mix, routed, expected)


def _weight(down: int, across: int, block: int) -> tuple[torch.Tensor, torch.Tensor]:
    """That many blocks of ones, each with another scale."""
    ones = torch.ones(down * block, across * block, device="cpu").to(fp8.FP8).to(DEVICE)
    scales = torch.arange(1, 1 + down * across, dtype=torch.float32, device=DEVICE)
    return ones, scales.view(down, across) / block


@cache
def _tried(make: Callable[[int], _Trial], block: int, compiled: bool) -> bool:
    what, function, inputs, expected = make(block)
    try:
        result = Compiler(enabled=compiled)(function)(*inputs)
        if torch.allclose(result.cpu(), expected.cpu(), rtol=_TOLERANCE):
            return True
        cause = "its result is wrong"
    except (AttributeError, RuntimeError) as error:  # The first is for an overload that it lacks.
        cause = str(error).partition("\n")[0]
    logger.warning(
        "This Gaudi software has no FP8 %s with block scales (%s). "
        "Their weights will be dequantized on each call, which is slower.",
        what,
        cause,
    )
    return False
