"""Random LoRA adapters, as peft saves them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import transformers

from hpu_selftest.models.families import decoder
from hpu_selftest.models.text import Unavailable
from hpu_selftest.subjects import Subject

ATTENTION = ["q_proj", "k_proj", "v_proj", "o_proj"]
LINEAR = [*ATTENTION, "gate_proj", "up_proj", "down_proj"]
MAX_RANK = 8


def save_adapter(model: Any, folder: Path, seed: int, rank: int, targets: Sequence[str]) -> Any:
    """Puts the adapter on `model`, and returns peft's model around it."""
    import peft

    torch.manual_seed(seed)
    config = peft.LoraConfig(
        r=rank, lora_alpha=6, target_modules=list(targets), init_lora_weights=False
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
    return replace(subject, adapters=tuple(map(str, folders)))


def adapted(model_type: str, folder: Path, more: Sequence[str] = ()) -> Subject:
    """Only adapters on `more` layers meet a vocabulary that vLLM must pad."""
    subject = decoder(model_type, folder, **({} if more else {"vocab_size": 320}))
    model = transformers.AutoModelForCausalLM.from_pretrained(subject.folder)
    return with_adapters(subject, model, folder, more)
