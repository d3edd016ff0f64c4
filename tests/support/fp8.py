"""FP8 checkpoints, and a quantize-and-dequantize reference that shares no code with the runtime."""

import json
import re
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file, save_file

from tests.support.models import save_model

FP8 = torch.float8_e4m3fn
LIMITS = {"gaudi2": 240.0, "gaudi3": 448.0}
_QUANTIZED = re.compile(r"(_proj|_proj_with_mqa|\.w[123])$")
# The runtime dequantizes these weights, and leaves their inputs alone.
_WEIGHT_ONLY = re.compile(r"\.experts\.|kv_b_proj")


def quantize(matrix, block, limit=448.0):
    """The FP8 numbers, the scale of each `block`, and the values that they stand for."""
    stored, values = torch.empty_like(matrix, dtype=FP8), torch.empty_like(matrix)
    tops, lefts = (range(0, size, step) for size, step in zip(matrix.shape, block, strict=True))
    scales = torch.empty(len(tops), len(lefts))
    for i, top in enumerate(tops):
        for j, left in enumerate(lefts):
            tile = (slice(top, top + block[0]), slice(left, left + block[1]))
            scales[i, j] = matrix[tile].abs().max() / limit
            stored[tile] = (matrix[tile] / scales[i, j]).to(FP8)
            values[tile] = stored[tile].float() * scales[i, j]
    return stored, scales, values


def rounded(x, run, limit):
    """`x` after a trip through FP8, with a scale for each `run` of its last axis."""
    parts = []
    for part in x.float().split(run, dim=-1):
        scale = part.abs().amax(-1, keepdim=True) / limit
        # A card scales bf16 in bf16.
        scaled = part / scale if x.dtype == torch.float32 else (part * (1 / scale).to(x.dtype))
        parts.append((scaled.to(x.dtype).to(FP8).float() * scale).nan_to_num())
    return torch.cat(parts, dim=-1).to(x.dtype)


def uneven(*shape):
    """Random weights whose size differs between regions, so that scales cannot be mixed up."""
    rows, columns = (2 ** torch.linspace(-1.5, 1.5, size) for size in shape[-2:])
    return torch.randn(shape) * rows[:, None] * columns / shape[-1] ** 0.5


class Fp8Checkpoint:
    """`model` with its linear layers in FP8: in blocks, or else with a scale for each tensor."""

    def __init__(self, model, folder, block=(128, 128)):
        self._block = block
        self.unquantized = save_model(model, folder / "unquantized")
        self.path = save_model(model, folder / "fp8")
        self._dequantized = save_model(model, folder / "dequantized")

        stored = load_file(Path(self.path, "model.safetensors"))
        values = dict(stored)
        for name, weight in list(stored.items()):
            if _QUANTIZED.search(name.removesuffix(".weight")):
                stored[name], scales, values[name] = quantize(weight, block or weight.shape)
                assert stored[name].float().abs().max() == 448
                if block:
                    stored[f"{name}_scale_inv"] = scales
                else:
                    stored[f"{name}_scale"] = scales.squeeze()
        for path, tensors in ((self.path, stored), (self._dequantized, values)):
            save_file(tensors, Path(path, "model.safetensors"), {"format": "pt"})

        method = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": block}
        config = Path(self.path, "config.json")
        config.write_text(
            json.dumps({**json.loads(config.read_text()), "quantization_config": method})
        )

    def reference(self, generation):
        """transformers in float32, on the dequantized weights and with rounded activations."""
        model = transformers.AutoModelForCausalLM.from_pretrained(
            self._dequantized, dtype=torch.float32, attn_implementation="eager"
        )

        def round_input(module, inputs):
            run = self._block[1] if self._block else module.in_features
            return rounded(inputs[0], run, LIMITS[generation])

        for name, module in model.named_modules():
            if _QUANTIZED.search(name) and not _WEIGHT_ONLY.search(name):
                module.register_forward_pre_hook(round_input)
        return model.eval()
