"""Tiny image models whose checkpoints, prompts or towers have a form of their own."""

from hpu_selftest.models.images import drawn
from tests.support.towers import deepseek_ocr, ernie, kimi, llama4, mistral, ovis

WIDE, TALL, OTHER = drawn(62, 40), drawn(24, 30, seed=1), drawn(62, 40, seed=2)
LARGE = drawn(192, 128, seed=3)  # It is resized, or cut into several rows of tiles.
QUESTIONS = [
    ("Some text alone, of no great length.", []),
    ("Compare {} with {}, and say why.", [WIDE, TALL]),
    ("{}", [LARGE]),
    ("Hi", []),
]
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
