"""FP8 checkpoints, and a quantize-and-dequantize reference that shares no code with the runtime."""

import re

import torch
import transformers

from hpu_selftest.models import quantized
from hpu_selftest.models.quantized import FP8
from tests.support.models import save_model

LIMITS = {"gaudi2": 240.0, "gaudi3": 448.0}
_QUANTIZED = re.compile(r"(_proj|_proj_with_mqa|\.w[123])$")
# The runtime dequantizes these weights, and leaves their inputs alone.
_WEIGHT_ONLY = re.compile(r"\.experts\.|kv_b_proj")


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
        checkpoint = quantized.Checkpoint(model, folder, *quantized.fp8(block))
        self.path, self._dequantized = checkpoint.path, checkpoint.dequantized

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
