"""A quantized linear layer, in any format. vLLM's parameter classes divide it between the ranks."""

from collections.abc import Callable, Sequence

import torch
from torch import nn
from vllm.model_executor import parameter
from vllm.model_executor.layers.linear import (
    LinearBase,
    LinearMethodBase,
    register_weight_loader_v2_supported_method,
)

from hpu_runtime.quantization import loading
from hpu_runtime.quantization.formats.format import Format, Stored


@register_weight_loader_v2_supported_method
class HPULinearMethod(LinearMethodBase):
    def __init__(self, format: Format, name: str) -> None:
        self._format, self._name = format, name

    def create_weights(
        self,
        layer: LinearBase,
        input_size_per_partition: int,
        output_partition_sizes: list[int],
        input_size: int,
        output_size: int,
        params_dtype: torch.dtype,
        **extra_weight_attrs: Callable[..., object],
    ) -> None:
        format, widths, inputs = self._format, output_partition_sizes, input_size_per_partition
        self._widths = widths
        if format.block:
            layer.weight_block_size = [format.block, format.block]
            # A partial block may end the checkpoint's matrix, but not a part or a share of it.
            inner = widths if sum(widths) < output_size else widths[:-1]
            format.require_whole_groups(self._name, inner, inputs * (inputs < input_size))
        else:
            format.require_whole_groups(self._name, widths, inputs)
        loaders = loading.loaders(format, layer, "", extra_weight_attrs["weight_loader"])
        for stored in format.stored:
            size = input_size if stored.whole else inputs
            made = _parameter(stored, widths, size, params_dtype, loaders[stored.name])
            layer.register_parameter(stored.name, made)
        loading.accept_unused(format, layer, "")

    def process_weights_after_loading(self, layer: LinearBase) -> None:
        layer.quantized = loading.take_weight(self._format, layer, "", self._name, self._widths)

    def apply(
        self, layer: LinearBase, x: torch.Tensor, bias: torch.Tensor | None = None
    ) -> torch.Tensor:
        return layer.quantized.multiply(x, bias)


def _parameter(
    stored: Stored,
    widths: Sequence[int],
    inputs: int,
    dtype: torch.dtype,
    loader: Callable[..., object],
) -> nn.Parameter:
    if stored.outputs is None:
        if stored.inputs is None:
            data = stored.empty([len(widths)], dtype)
            return parameter.PerTensorScaleParameter(data=data, weight_loader=loader)
        data = stored.empty([inputs], dtype)
        return parameter.RowvLLMParameter(data=data, weight_loader=loader, input_dim=0)
    output_dim = int(stored.transposed)
    data = stored.empty(stored.shape(sum(widths), inputs), dtype)
    options = {"data": data, "weight_loader": loader, "output_dim": output_dim}
    if stored.outputs > 1 and data.is_floating_point():
        return parameter.BlockQuantScaleParameter(**options, input_dim=1 - output_dim)
    options |= {"packed_dim": output_dim, "packed_factor": stored.outputs}
    if stored.inputs is None or stored.whole:
        return parameter.PackedColumnParameter(**options)
    return parameter.PackedvLLMParameter(**options, input_dim=1 - output_dim)
