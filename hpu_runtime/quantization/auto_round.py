"""AutoRound packs integers much as GPTQ or AWQ does, and may give each layer its own bits."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from torch import nn
from vllm.model_executor.layers.fused_moe.routed_experts import RoutedExperts
from vllm.model_executor.layers.linear import LinearBase
from vllm.model_executor.layers.vocab_parallel_embedding import ParallelLMHead

from hpu_runtime.quantization.formats import integers
from hpu_runtime.quantization.formats.format import Format, unsupported
from hpu_runtime.quantization.makers import Method, Original, method_for

if TYPE_CHECKING:
    from vllm.model_executor.layers.quantization.inc.inc import INCConfig

_PART_OF_NAMES = re.compile(r"[a-z_.]+")


def from_config(original: Callable[..., INCConfig], cls: type, config: dict[str, Any]) -> INCConfig:
    """Wraps the method of that name, for two things that AutoRound writes and vLLM cannot read.

    Its own packing, which asymmetric weights get, is GPTQ's with the zero points as they are. And a
    key of `extra_config` such as `self_attn` stands for every layer that has it in its name.
    """
    is_own = config.get("packing_format") == "auto_round"
    listed = config.get("extra_config") or {}
    patterns = {
        f"({re.escape(key)})": x for key, x in listed.items() if _PART_OF_NAMES.fullmatch(key)
    }
    readable = {**config, "extra_config": listed | patterns}
    if is_own:
        readable["packing_format"] = "auto_round:auto_gptq"
    result = original(cls, readable)
    result.zeros_lack = 0 if is_own else 1
    return result


def get_quant_method(original: Original, self: INCConfig, layer: nn.Module, prefix: str) -> Method:
    """Wraps the method of that name."""
    if not isinstance(layer, LinearBase | ParallelLMHead | RoutedExperts):
        return None
    names = _names_of_experts(self, layer, prefix) if isinstance(layer, RoutedExperts) else [prefix]
    scheme, *others = {self.config_parser.resolve(layer, name) for name in names}
    if others:
        raise unsupported(f"AutoRound with several schemes among the experts of {prefix}")
    if not scheme.quantized:
        return method_for(None, layer, prefix)
    if scheme.data_type != "int":
        raise unsupported(f"AutoRound's data type {scheme.data_type}")
    format: Format
    if scheme.packing_format == "auto_round:auto_awq":
        format = integers.Awq(scheme.bits, scheme.group_size)
    elif scheme.sym:
        format = integers.Gptq(scheme.bits, scheme.group_size, reordered=False)
    else:
        format = integers.GptqWithZeros(scheme.bits, scheme.group_size, self.zeros_lack)
    return method_for(format, layer, prefix)


def _names_of_experts(config: INCConfig, layer: RoutedExperts, prefix: str) -> list[str]:
    """AutoRound lists each expert's layers, and vLLM looks only for the name of them all."""
    listed = config.extra_config or {}
    if prefix in listed:
        return [prefix]
    parts = (layer.ckpt_gate_proj_name, layer.ckpt_up_proj_name, layer.ckpt_down_proj_name)
    first_expert = [f"{prefix}.0.{part}" for part in parts if part]
    return first_expert + [name for name in listed if name.startswith(f"{prefix}.")]
