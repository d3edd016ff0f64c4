"""Before 0.30, vLLM's YaRN disregards the keys with which transformers sets its scale."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


def with_stated_scale(
    original: Callable[..., T],
    head_size: int,
    max_position: int,
    is_neox_style: bool = True,
    rope_parameters: dict[str, Any] | None = None,
    *args: object,
    **kwargs: object,
) -> T:
    """Wraps `get_rope`."""
    stated = rope_parameters or {}
    if stated.get("rope_type") == "yarn" and "apply_yarn_scaling" not in stated:
        factor, scale = stated["factor"], stated.get("attention_factor")
        if scale is None and stated.get("mscale") and stated.get("mscale_all_dim"):
            scale = _yarn(factor, stated["mscale"]) / _yarn(factor, stated["mscale_all_dim"])
        if scale is not None:  # It multiplies `attn_factor` by YaRN's usual scale.
            rope_parameters = {**stated, "attn_factor": scale / _yarn(factor, 1.0)}
    return original(head_size, max_position, is_neox_style, rope_parameters, *args, **kwargs)


def _yarn(factor: float, weight: float) -> float:
    return 1 + 0.1 * weight * math.log(max(factor, 1))
