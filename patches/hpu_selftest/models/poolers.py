"""Random models that embed or classify a prompt."""

import json
from pathlib import Path
from typing import Any

import torch
import transformers

from hpu_selftest.models.families import random_family
from hpu_selftest.models.text import (
    exact_in_bfloat16,
    randomized,
    save_model,
    small_config,
    subject_of,
)
from hpu_selftest.subjects import Subject

_MODULES = [("", "Transformer"), ("1_Pooling", "Pooling"), ("2_Normalize", "Normalize")]


def random_pooler(auto_class: Any, model_type: str, **config: Any) -> Any:
    torch.manual_seed(0)
    model = auto_class.from_config(small_config(model_type, **config), attn_implementation="eager")
    return exact_in_bfloat16(randomized(model))


def sentence_encoder(folder: Path, mean: bool) -> Subject:
    """A BERT, saved as sentence-transformers does. It pools by the mean, or by its first token."""
    model = random_pooler(transformers.AutoModel, "bert")
    path = save_model(model, folder)
    modules = [
        {"idx": n, "name": str(n), "path": part, "type": f"sentence_transformers.models.{kind}"}
        for n, (part, kind) in enumerate(_MODULES)
    ]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling").mkdir()
    modes = {"pooling_mode_cls_token": not mean, "pooling_mode_mean_tokens": mean}
    (folder / "1_Pooling" / "config.json").write_text(json.dumps(modes))
    return subject_of(model, path, kind="encoder", pooling="mean" if mean else "first")


def pooled_decoder(folder: Path, pooling: str) -> Subject:
    model = exact_in_bfloat16(random_family("qwen3"))
    return subject_of(model, save_model(model, folder), pooling=pooling)


def classifier(model_type: str, folder: Path) -> Subject:
    model = random_pooler(transformers.AutoModelForSequenceClassification, model_type, num_labels=3)
    return subject_of(model, save_model(model, folder), kind="classifier", labels=model.num_labels)
