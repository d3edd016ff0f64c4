"""Tiny image models whose checkpoints, prompts or towers have a form of their own."""

from tests.support.towers import deepseek_ocr, ernie, kimi, llama4, mistral, ovis

TOWERS = {
    "llama4": llama4.Llama4,
    "pixtral": mistral.Pixtral,
    "mistral_large_3": mistral.MistralLarge3,
    "kimi_k25": kimi.KimiK25,
    "kimi_vl": kimi.KimiVL,
    "ernie4_5_vl": ernie.Ernie,
    "ovis2": ovis.Ovis2,
    "deepseek_ocr": deepseek_ocr.DeepseekOCR,
}
