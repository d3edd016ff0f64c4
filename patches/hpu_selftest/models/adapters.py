"""Random LoRA adapters, as peft saves them."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import transformers

from hpu_selftest.models.families import decoder, random_family
from hpu_selftest.models.text import (
    Unavailable,
    exact_in_bfloat16,
    random_model,
    save_model,
    subject_of,
)
from hpu_selftest.subjects import Subject

ATTENTION = ["q_proj", "k_proj", "v_proj", "o_proj"]
LINEAR = [*ATTENTION, "gate_proj", "up_proj", "down_proj"]
MAX_RANK = 8


def save_adapter(
    model: Any, folder: Path, seed: int, rank: int, targets: str | Sequence[str], **options: Any
) -> Any:
    """Puts the adapter on `model`, and returns peft's model around it."""
    import peft

    torch.manual_seed(seed)
    layers = targets if isinstance(targets, str) else list(targets)  # A string is a pattern.
    config = peft.LoraConfig(
        r=rank, lora_alpha=6, target_modules=layers, init_lora_weights=False, **options
    )
    adapted = peft.get_peft_model(model, config)
    adapted.save_pretrained(str(folder), save_embedding_layers=False)
    return adapted.eval()


def with_adapters(subject: Subject, model: Any, folder: Path, more: Sequence[str] = ()) -> Subject:
    """Three adapters, of different ranks and layers. Each also adapts the layers in `more`."""
    present = {name.rpartition(".")[2] for name, _ in model.named_modules()}
    forms = [(MAX_RANK, LINEAR), (3, ["q_proj", "v_proj"]), (4, ATTENTION)]
    folders = [folder / f"adapter-{number}" for number in range(len(forms))]
    if not present >= {*ATTENTION}:
        raise Unavailable(f"The model's attention has no layers named {', '.join(ATTENTION)}")
    for seed, (rank, targets) in enumerate(forms):
        names = sorted(present & {*targets, *more})
        model = save_adapter(model, folders[seed], seed, rank, names).unload()
    paths = tuple(map(str, folders))
    successor = subject.successor and replace(subject.successor, adapters=paths)
    return replace(subject, adapters=paths, successor=successor)


def adapted(model_type: str, folder: Path, more: Sequence[str] = ()) -> Subject:
    """Only adapters on `more` layers meet a vocabulary that vLLM must pad."""
    subject = decoder(model_type, folder, **({} if more else {"vocab_size": 320}))
    model = transformers.AutoModelForCausalLM.from_pretrained(subject.folder)
    return with_adapters(subject, model, folder, more)


def with_forms(model: Any, folder: Path, forms: Sequence[Mapping[str, Any]]) -> Subject:
    """An adapter for each form, which holds its `targets` and any options of peft's."""
    subject = subject_of(exact_in_bfloat16(model), save_model(model, folder / "model"))
    folders = [folder / f"adapter-{number}" for number in range(len(forms))]
    for seed, form in enumerate(forms):
        save_adapter(deepcopy(model), folders[seed], seed, 4, **form)
    return replace(subject, adapters=tuple(map(str, folders)))


def fused(folder: Path) -> Subject:
    """In Phi-3's checkpoint, the queries, keys and values are one layer."""
    forms: list[dict[str, Any]] = [{"targets": "all-linear"}, {"targets": ["qkv_proj"]}]
    return with_forms(random_model("phi3", vocab_size=320), folder, forms)


def patterned(folder: Path) -> Subject:
    """Some layers have a rank or a scale of their own."""
    forms: list[dict[str, Any]] = [
        {"rank_pattern": {"k_proj": 2, r"layers\.1\.mlp\.up_proj": 7}},
        {"alpha_pattern": {"v_proj": 20}},
        {"rank_pattern": {"o_proj": MAX_RANK}, "use_rslora": True},
    ]
    model = random_family("qwen3", vocab_size=320)
    return with_forms(model, folder, [{"targets": LINEAR, **form} for form in forms])


def tied(folder: Path) -> Subject:
    """The head is the embedding, and each adapter changes only one of its two uses."""
    model = random_family("qwen3", vocab_size=320, tie_word_embeddings=True)
    return with_forms(model, folder, [{"targets": ["lm_head"]}, {"targets": ["embed_tokens"]}])


def unusual(folder: Path) -> Subject:
    """Each has something beside its matrices for attention, which an engine could overlook."""
    forms: list[dict[str, Any]] = [
        {"targets": [*ATTENTION, "embed_tokens"]},
        {"targets": [*ATTENTION, "lm_head"]},
        {"targets": ATTENTION, "lora_bias": True},
    ]
    return with_forms(random_family("qwen3", vocab_size=320), folder, forms)
