"""FP8 weights, with a scale for each output channel or for each square block."""

import torch
from torch.nn.functional import pad

from hpu_runtime.quantization import bridge, fp8
from hpu_runtime.quantization.weight import Packed, Weight, without_float16


class ChannelWeight(Weight):
    """`codes` is `[..., outputs, inputs]`, and `scales` is `[..., outputs, 1]`.

    If it `rounds` activations and has no `input_scale`, each token gets a scale of its own, even
    where vLLM asks for one for the batch: its result must not depend on other requests.
    """

    def __init__(
        self,
        codes: torch.Tensor,
        scales: torch.Tensor,
        input_scale: torch.Tensor | None,
        rounds: bool,
    ) -> None:
        super().__init__()
        self.codes, self.scales = torch.nn.Buffer(codes), torch.nn.Buffer(scales)
        self.input_scale = None if input_scale is None else torch.nn.Buffer(input_scale)
        self._rounds, self._limit = rounds, fp8.card_limit()

    def expand(self, dtype: torch.dtype) -> torch.Tensor:
        values = torch.ops.hpu.cast_from_fp8.default(
            self.codes, self.scales, without_float16(dtype)
        )
        return values.to(dtype)

    def multiply(self, x: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        if not self._rounds:
            return super().multiply(x, bias)
        dtype = without_float16(x.dtype)
        tokens = x.reshape(-1, x.shape[-1]).to(dtype)
        scale: torch.Tensor | None = self.input_scale
        if scale is None:
            scale = fp8.dynamic_scale(tokens, self._limit)
        operands = (fp8.quantize(tokens, scale), False, self.codes, True, None, dtype)
        bias = None if bias is None else bias.to(dtype)
        result = torch.ops.hpu.fp8_gemm_v2.default(*operands, scale, self.scales.flatten(), bias)
        return result.view(*x.shape[:-1], -1).to(x.dtype)

    def packed_experts(self, down: Weight, x: torch.Tensor, biased: bool) -> Packed | None:
        if biased or not self._rounds or x.dtype != torch.bfloat16:
            return None
        assert isinstance(down, ChannelWeight)
        scale = fp8.dynamic_scale(x, self._limit)
        weights: dict[str, object] = {
            "w12": self.codes,
            "w3": down.codes,
            "d_scale_hidden_states": scale,
            "d_scale_w12": list(self.scales.squeeze(2)),
            "d_scale_w3": list(down.scales.squeeze(2)),
        }
        return Packed("fp8_fused_weights_dynamic", fp8.quantize(x, scale), weights)


class BlockWeight(Weight):
    """If it `rounds` activations, each run of `block` inputs of a token gets a scale.

    Experts never round them.
    """

    def __init__(self, codes: torch.Tensor, scales: torch.Tensor, block: int, rounds: bool) -> None:
        super().__init__()
        self._outputs, self._inputs = codes.shape[-2:]
        self._block, self._rounds, self._limit = block, rounds, fp8.card_limit()
        if codes.dim() == 2:
            self._on_card = bridge.multiplies_blocks(block)
            codes = fp8.pad_to_blocks(codes, block)  # The product takes whole blocks only.
        else:
            self._on_card = bridge.mixes_block_experts(block)
        self.codes, self.scales = torch.nn.Buffer(codes), torch.nn.Buffer(scales)

    def expand(self, dtype: torch.dtype) -> torch.Tensor:
        values = fp8.dequantize_blocks(self.codes, self.scales, self._block)
        return values[..., : self._outputs, : self._inputs].to(dtype)

    def multiply(self, x: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        if not self._rounds:
            return super().multiply(x, bias)
        tokens = x.reshape(-1, self._inputs).to(without_float16(x.dtype))
        if missing := self.codes.shape[1] - self._inputs:
            tokens = pad(tokens, (0, missing))
        runs = tokens.unflatten(1, (-1, self._block))
        scale = fp8.dynamic_scale(runs, self._limit)
        result = self._product(fp8.quantize(runs, scale), scale, tokens.dtype)
        result = result[:, : self._outputs].to(x.dtype)
        result = result.contiguous() if bias is None else result + bias
        return result.view(*x.shape[:-1], self._outputs)

    def _product(self, runs: torch.Tensor, scale: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        if not self._on_card:
            tokens = torch.ops.hpu.cast_from_fp8.default(runs, scale, torch.float32).flatten(1)
            weight = fp8.dequantize_blocks(self.codes, self.scales, self._block)
            return tokens.to(dtype) @ weight.to(dtype).t()
        # The scales lie as their operand does after its transposition.
        scales = (scale.squeeze(2), self.scales.t())
        return torch.ops.hpu.fp8_gemm_v2.default(
            runs.flatten(1), False, self.codes, True, None, dtype, *scales
        )

    def packed_experts(self, down: Weight, x: torch.Tensor, biased: bool) -> Packed | None:
        if biased or not self._on_card:
            return None
        assert isinstance(down, BlockWeight)
        weights = {
            "w12": self.codes,
            "w3": down.codes,
            # The op computes in the dtype of the scales.
            "d_scale_w12": list(self.scales.to(x.dtype)),
            "d_scale_w3": list(down.scales.to(x.dtype)),
            "block_size": self._block,
        }
        return Packed("fp8_fused_weights_blockwise", x, weights)
