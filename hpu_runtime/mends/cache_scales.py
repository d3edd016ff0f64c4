"""Finds the scales of an MLA layer's FP8 cache in a checkpoint."""

import re
from collections.abc import Callable, Mapping

_SCALE = re.compile(r"(?<=\.self_attn\.)(?:attn\.|[kv]_proj\.)?(?=[qkv]_(?:scale|zero_point)$)")


def find_in_mla_too(
    original: Callable[..., str | None], name: str, params_dict: Mapping[str, object]
) -> str | None:
    """Wraps `maybe_remap_kv_scale_name`, which looks for most names in dense attention alone."""
    in_mla = _SCALE.sub("mla_attn.mla_attn.", name)
    return in_mla if in_mla in params_dict else original(name, params_dict)
