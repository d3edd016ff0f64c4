"""Linear kernels that multiply FP8 activations with FP8 weights, on fp8_gemm_v2."""

import torch
from torch.nn.functional import pad
from vllm.model_executor.kernels.linear.scaled_mm.BlockScaledMMLinearKernel import (
    Fp8BlockScaledMMLinearKernel,
)
from vllm.model_executor.kernels.linear.scaled_mm.ScaledMMLinearKernel import (
    FP8ScaledMMLinearKernel,
    FP8ScaledMMLinearLayerConfig,
)
from vllm.model_executor.layers.linear import LinearBase
from vllm.model_executor.utils import replace_parameter

from hpu_runtime.quantization import bridge, fp8

Verdict = tuple[bool, str | None]


class HPUFp8BlockLinearKernel(Fp8BlockScaledMMLinearKernel):
    """A scale for each square block of the weight, and for each such run of a token's inputs."""

    @classmethod
    def is_supported(cls, compute_capability: int | None = None) -> Verdict:
        return True, None

    @classmethod
    def can_implement(cls, config: FP8ScaledMMLinearLayerConfig) -> Verdict:
        rows, columns = config.weight_quant_key.scale.group_shape
        if rows != columns:
            return False, f"needs square blocks, not {rows}x{columns}"
        return super().can_implement(config)

    def process_weights_after_loading(self, layer: LinearBase) -> None:
        self._block = self.weight_group_shape.row
        self._outputs, self._inputs = layer.weight.shape
        self._limit = fp8.card_limit()
        self._multiplies_blocks = bridge.multiplies_blocks(self._block)
        fp8.fit_to_card(layer.weight, layer.weight_scale_inv)
        # The op takes whole blocks only.
        replace_parameter(layer, "weight", fp8.pad_to_blocks(layer.weight.data, self._block))
        replace_parameter(layer, "weight_scale_inv", layer.weight_scale_inv.data)

    def apply_weights(
        self, layer: LinearBase, x: torch.Tensor, bias: torch.Tensor | None = None, **kwargs: object
    ) -> torch.Tensor:
        tokens = x.reshape(-1, self._inputs)
        if missing := layer.weight.shape[1] - self._inputs:
            tokens = pad(tokens, (0, missing))
        runs = tokens.unflatten(1, (-1, self._block))
        scale = fp8.dynamic_scale(runs, self._limit)
        quantized = fp8.quantize(runs, scale).flatten(1)
        result = self.apply_block_scaled_mm(
            quantized, layer.weight, scale.squeeze(2), layer.weight_scale_inv
        )[:, : self._outputs]
        result = result.contiguous() if bias is None else result + bias
        return result.view(*x.shape[:-1], self._outputs)

    def apply_block_scaled_mm(
        self, A: torch.Tensor, B: torch.Tensor, As: torch.Tensor, Bs: torch.Tensor
    ) -> torch.Tensor:
        if not self._multiplies_blocks:
            runs = torch.ops.hpu.cast_from_fp8(A, None, torch.float32).unflatten(
                1, (As.shape[1], -1)
            )
            dtype = self.config.out_dtype
            weight = fp8.dequantize_blocks(B, Bs, self._block).to(dtype)
            return (runs * As.unsqueeze(2)).flatten(1).to(dtype) @ weight.t()
        # The scales lie as their operand does after its transposition.
        return torch.ops.hpu.fp8_gemm_v2(A, False, B, True, None, self.config.out_dtype, As, Bs.t())

    def dequantize(self, layer: LinearBase) -> torch.Tensor:
        weight = fp8.dequantize_blocks(layer.weight, layer.weight_scale_inv, self._block)
        return weight[: self._outputs, : self._inputs]


class HPUFp8LinearKernel(FP8ScaledMMLinearKernel):
    """A scale for the weight or for each output channel. vLLM stores the weight transposed.

    Activations without a stored scale get one for each token, even where vLLM asks for one for the
    batch: a token's result must not depend on padding, or on other requests.
    """

    @classmethod
    def is_supported(cls, compute_capability: int | None = None) -> Verdict:
        return True, None

    @classmethod
    def can_implement(cls, c: FP8ScaledMMLinearLayerConfig) -> Verdict:
        return True, None

    def process_weights_after_loading(self, layer: LinearBase) -> None:
        weight, weight_scale, input_scale, _ = self._get_layer_params(layer)
        self._limit = fp8.card_limit()
        # A stored input scale was calibrated to the checkpoint's range as well.
        fp8.fit_to_card(weight.t(), weight_scale, input_scale)

    def apply_weights(
        self, layer: LinearBase, x: torch.Tensor, bias: torch.Tensor | None = None
    ) -> torch.Tensor:
        weight, weight_scale, scale, _ = self._get_layer_params(layer)
        tokens = x.reshape(-1, x.shape[-1])
        if scale is None:
            scale = fp8.dynamic_scale(tokens, self._limit)
        return self.apply_scaled_mm(
            A=fp8.quantize(tokens, scale),
            B=weight,
            out_dtype=self.config.out_dtype,
            As=scale,
            Bs=weight_scale,
            bias=bias,
            output_shape=[*x.shape[:-1], weight.shape[1]],
        )

    def apply_scaled_mm(
        self,
        *,
        A: torch.Tensor,
        B: torch.Tensor,
        out_dtype: torch.dtype,
        As: torch.Tensor,
        Bs: torch.Tensor,
        bias: torch.Tensor | None,
        output_shape: list[int],
    ) -> torch.Tensor:
        return torch.ops.hpu.fp8_gemm_v2(
            A, False, B.t(), True, None, out_dtype, As, Bs.flatten(), bias
        ).view(output_shape)

    def dequantize(self, layer: LinearBase) -> torch.Tensor:
        weight, scale, _, _ = self._get_layer_params(layer)
        return torch.ops.hpu.cast_from_fp8(weight.t(), scale.reshape(-1, 1), torch.float32)
