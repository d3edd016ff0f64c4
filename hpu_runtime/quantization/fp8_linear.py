"""The linear kernels that vLLM's `fp8` method asks the platform for."""

from typing import NoReturn

import torch
from vllm.model_executor.kernels.linear.fp8.base import Fp8LinearKernel, Fp8LinearLayerConfig
from vllm.model_executor.kernels.linear.fp8.block_base import Fp8BlockLinearKernel
from vllm.model_executor.layers.linear import LinearBase
from vllm.model_executor.utils import replace_parameter

from hpu_runtime.quantization import fp8
from hpu_runtime.quantization.fp8_weight import BlockWeight, ChannelWeight

Verdict = tuple[bool, str | None]


def _no_separate_product(self: object, *args: object, **kwargs: object) -> NoReturn:
    raise NotImplementedError("On HPU the weight scales its own activations: call apply_weights.")


class HPUFp8BlockLinearKernel(Fp8BlockLinearKernel):
    """A scale for each square block of the weight, and for each such run of a token's inputs."""

    @classmethod
    def is_supported(cls, compute_capability: int | None = None) -> Verdict:
        return True, None

    @classmethod
    def can_implement(cls, config: Fp8LinearLayerConfig) -> Verdict:
        rows, columns = config.weight_quant_key.scale.group_shape
        if rows != columns:
            return False, f"needs square blocks, not {rows}x{columns}"
        return super().can_implement(config)

    def process_weights_after_loading(self, layer: LinearBase) -> None:
        codes, scales = layer.weight.data, layer.weight_scale_inv.data
        fp8.fit_to_card(codes, scales)
        layer.quantized = BlockWeight(codes, scales, self.weight_group_shape.row, rounds=True)
        replace_parameter(layer, "weight", layer.quantized.codes)  # It may have been padded.

    def apply_weights(
        self, layer: LinearBase, x: torch.Tensor, bias: torch.Tensor | None = None, **kwargs: object
    ) -> torch.Tensor:
        return layer.quantized.multiply(x, bias)

    apply_block_scaled_mm = _no_separate_product


class HPUFp8LinearKernel(Fp8LinearKernel):
    """A scale for the weight or for each output channel. vLLM stores the weight transposed."""

    @classmethod
    def is_supported(cls, compute_capability: int | None = None) -> Verdict:
        return True, None

    @classmethod
    def can_implement(cls, c: Fp8LinearLayerConfig) -> Verdict:
        return True, None

    def process_weights_after_loading(self, layer: LinearBase) -> None:
        weight, weight_scale, input_scale, _ = self._get_layer_params(layer)
        codes, scales = weight.data.t(), weight_scale.data.reshape(-1, 1)
        # A stored input scale was calibrated to the checkpoint's range as well.
        fp8.fit_to_card(codes, scales, input_scale)
        input_scale = None if input_scale is None else input_scale.data
        layer.quantized = ChannelWeight(codes, scales, input_scale, rounds=True)

    def apply_weights(
        self, layer: LinearBase, x: torch.Tensor, bias: torch.Tensor | None = None
    ) -> torch.Tensor:
        return layer.quantized.multiply(x, bias)

    apply_scaled_mm = _no_separate_product
