"""Quantized checkpoints, with transformers on their dequantized weights as an exact reference."""

import re

import torch
import transformers

from hpu_selftest.models import quantized
from hpu_selftest.models.quantized import INPUT_SCALE, LINEAR, awq, compressed, gpt_oss, gptq
from tests.support import fp8

__all__ = ["INPUT_SCALE", "LINEAR", "awq", "compressed", "gpt_oss", "gptq"]

# Their inputs are never quantized in fp32.
WEIGHT_ONLY = re.compile(r"\.experts\.|kv_b_proj")


class Checkpoint(quantized.Checkpoint):
    def reference(self, rounding=None):
        """`rounding(layer, x)` is what becomes of a linear layer's input."""
        model = transformers.AutoModelForCausalLM.from_pretrained(
            self.dequantized, dtype=torch.float32, attn_implementation="eager"
        )
        for name, module in model.named_modules():
            quantized = self.matching.search(f"{name}.weight")
            if rounding and quantized and not WEIGHT_ONLY.search(name):
                module.register_forward_pre_hook(lambda _, x, name=name: rounding(name, x[0]))
        return model.eval()


def by_token(generation, run=None):
    return lambda _, x: fp8.rounded(x, run or x.shape[-1], fp8.LIMITS[generation])


def by_stored_scale(generation):
    scale, limit = INPUT_SCALE * (2 if generation == "gaudi2" else 1), fp8.LIMITS[generation]
    return lambda _, x: (x * (1 / scale)).clamp(-limit, limit).to(fp8.FP8).float() * scale


def modelopt(algorithm):
    def convert(_, weight):
        block = {"FP8": weight.shape, "FP8_PB_WO": (128, 128)}.get(algorithm, (1, weight.shape[1]))
        codes, scales, values = quantized.to_fp8(weight, block)
        scales = scales[:, None, :, None] if algorithm == "FP8_PB_WO" else scales.squeeze()
        static = {".input_scale": torch.tensor(INPUT_SCALE)} if algorithm == "FP8" else {}
        return {".weight": codes, ".weight_scale": scales, **static}, values

    return {"quant_method": "modelopt", "quant_algo": algorithm, "ignore": ["lm_head"]}, convert
