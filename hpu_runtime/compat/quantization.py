"""What vLLM's options for quantizing while loading ask of a layer."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from torch import nn

if TYPE_CHECKING:
    from vllm.model_executor.layers.quantization.fp8 import Fp8MoEMethod
    from vllm.model_executor.layers.quantization.online.base import OnlineQuantizationConfig
    from vllm.model_executor.layers.quantization.utils.quant_utils import QuantKey


def load_time_scheme(
    config: OnlineQuantizationConfig, layer: nn.Module, prefix: str
) -> tuple[QuantKey, bool] | None:
    """What its weights become, and whether its activations are quantized. None leaves it alone."""
    found = config.resolve_quant_method_cls(type(layer), prefix)
    return None if found is None else (found[3].weight, found[3].activation is not None)


def load_time_scheme_always_rounding(
    config: OnlineQuantizationConfig, layer: nn.Module, prefix: str
) -> tuple[QuantKey, bool] | None:
    found = config.resolve_quant_method_cls(type(layer), prefix)
    return None if found is None else (found[3].weight, True)


def load_time_scheme_of_instance(
    config: OnlineQuantizationConfig, layer: nn.Module, prefix: str
) -> tuple[QuantKey, bool] | None:
    found = config.resolve_quant_method_cls(layer, prefix)
    return None if found is None else (found[3].weight, True)


def load_time_scheme_by_kind(
    config: OnlineQuantizationConfig, layer: nn.Module, prefix: str
) -> tuple[QuantKey, bool] | None:
    """There is one scheme for linear layers, and one for experts."""
    from vllm.model_executor.layers.fused_moe.routed_experts import RoutedExperts
    from vllm.model_executor.layers.linear import LinearBase
    from vllm.model_executor.layers.quantization.compressed_tensors.utils import should_ignore_layer

    if not isinstance(layer, LinearBase | RoutedExperts):
        return None
    spec = config.args.linear if isinstance(layer, LinearBase) else config.args.moe
    ignored = should_ignore_layer(prefix, config.ignored_layers, config.packed_modules_mapping)
    return None if ignored or spec is None or spec.weight is None else (spec.weight, True)


def without_room_for_a_gate(
    original: Callable[..., None],
    self: Fp8MoEMethod,
    layer: nn.Module,
    *args: object,
    **kwargs: object,
) -> None:
    """Wraps `Fp8MoEMethod.create_weights`."""
    original(self, layer, *args, **kwargs)
    if not self.moe.is_act_and_mul:
        for name in ("w13_weight", f"w13_{self.weight_scale_name}"):
            parameter = layer.get_parameter(name)
            parameter.data = parameter.data.chunk(2, dim=1)[0].clone()
