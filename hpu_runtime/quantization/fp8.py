"""FP8 numbers on Gaudi. A value is its stored FP8 number times a scale.

Checkpoints use e4m3 up to 448, as Gaudi 3 does. Gaudi 2 has the same encoding but stops at 240,
though torch gives both one dtype, and `torch.finfo` says 448 for either.
"""

import torch
from habana_frameworks.torch.utils import experimental
from torch.nn.functional import pad

from hpu_runtime.ops.gather import rows_of

FP8 = torch.float8_e4m3fn
CHECKPOINT_LIMIT = 448.0
_GAUDI2_LIMIT = 240.0


def card_limit() -> float:
    card, kinds = experimental._get_device_type(), experimental.synDeviceType
    if card == getattr(kinds, "synDeviceGaudi", None):  # Newer bridges may have dropped the name.
        raise ValueError("A first-generation Gaudi has no FP8. Use a Gaudi 2 or 3.")
    return _GAUDI2_LIMIT if card == kinds.synDeviceGaudi2 else CHECKPOINT_LIMIT


def headroom() -> float:
    """What a checkpoint's scales must be multiplied by, for its numbers to fit the card."""
    return 1.0 if card_limit() == CHECKPOINT_LIMIT else 2.0


def fit_to_card(weight: torch.Tensor, *scales: torch.Tensor | None) -> None:
    """On Gaudi 2, halve a checkpoint's `weight` and double its `scales`, in place."""
    if card_limit() == CHECKPOINT_LIMIT:
        return
    # By a table of the codes, since the card cannot read the numbers that need halving.
    values = torch.arange(256, dtype=torch.uint8, device="cpu").view(FP8).float()
    halves = (values / 2).to(FP8).view(torch.uint8).to(weight.device)
    codes = weight.data.view(torch.uint8)
    for matrix in codes if codes.dim() == 3 else [codes]:  # One expert at a time, to save memory.
        matrix.copy_(rows_of(halves, matrix.flatten().int()).view(matrix.shape))
    for scale in scales:
        if scale is not None:
            scale.data.mul_(2)


def pad_to_blocks(weight: torch.Tensor, block: int) -> torch.Tensor:
    rows, columns = (-size % block for size in weight.shape)
    if not rows and not columns:
        return weight
    return pad(weight.view(torch.uint8), (0, columns, 0, rows)).view(FP8)


def dynamic_scale(x: torch.Tensor, limit: float) -> torch.Tensor:
    """The scales with which each row of `x` just fits. A row of zeros must not get a zero."""
    return x.abs().amax(-1, keepdim=True).float().clamp_min(1e-10) / limit


def quantize(x: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
    return torch.ops.hpu.cast_to_fp8_v2.default(x, scale.reciprocal(), False, False, FP8)[0]


def dequantize_blocks(weight: torch.Tensor, scales: torch.Tensor, block: int) -> torch.Tensor:
    """In the scales' dtype. The last block of each of the two last axes may be partial."""
    spread = scales.repeat_interleave(block, -2).repeat_interleave(block, -1)
    values = torch.ops.hpu.cast_from_fp8.default(weight, None, scales.dtype)
    return values * spread[..., : weight.shape[-2], : weight.shape[-1]]


def scales_by_channel(
    weight: torch.Tensor, weight_scale: torch.Tensor, logical_widths: list[int]
) -> tuple[torch.Tensor, torch.Tensor]:
    """Replaces `requantize_with_max_scale`: each part of a fused layer keeps its own scale."""
    scales = weight_scale.flatten().tolist()
    # A checkpoint that is already fused has one scale, and the others keep a negative filler.
    scales = [scale if scale >= 0 else scales[0] for scale in scales]
    parts = zip(logical_widths, scales, strict=True)
    channels = [scale for width, scale in parts for _ in range(width)]
    return torch.tensor(channels, dtype=torch.float32, device=weight.device), weight
