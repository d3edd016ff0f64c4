"""Random decoders, and their tokenizer."""

from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers.models.auto.configuration_auto import CONFIG_MAPPING_NAMES

from hpu_selftest.subjects import Subject, traits_of

# One token a byte, then end-of-text, then some that no text produces. vLLM pads this size.
EOS = 256
VOCAB = 300
SMALL: dict[str, Any] = {
    "vocab_size": VOCAB,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "bos_token_id": EOS,
    "eos_token_id": EOS,
    "pad_token_id": EOS,
}


class Unavailable(Exception):
    """A scene's model cannot be made here, so its checks are skipped."""


def require(model_type: str) -> None:
    if model_type not in CONFIG_MAPPING_NAMES:
        raise Unavailable(f"transformers {transformers.__version__} has no {model_type}")


def small_config(model_type: str, **config: Any) -> Any:
    """A value of `...` takes a key out of SMALL."""
    require(model_type)
    config = {key: value for key, value in {**SMALL, **config}.items() if value is not ...}
    # Not through AutoConfig, in which vLLM registers classes of its own.
    return getattr(transformers, CONFIG_MAPPING_NAMES[model_type])(**deepcopy(config))


def random_model(model_type: str, seed: int = 0, **config: Any) -> Any:
    torch.manual_seed(seed)
    model = transformers.AutoModelForCausalLM.from_config(
        small_config(model_type, **config), attn_implementation="eager"
    )
    model.base_model.do_not_compile = True  # Its class asks, while vLLM 0.26.0 runs that class too.
    return randomized(model)


@torch.no_grad()
def randomized(model: Any) -> Any:
    """Weights so large that attention is sharp, and noise on those that start as constants."""
    for weight in model.parameters():
        if weight.dim() > 1:
            inputs = weight[0].numel() if weight.dim() > 3 else weight.shape[-1]
            weight.normal_(std=1.5 / inputs**0.5)
        else:
            weight.add_(0.1 * torch.randn_like(weight))
    return model.float().eval()


@torch.no_grad()
def exact_in_bfloat16(model: Any) -> Any:
    """Then an engine in bfloat16 has the reference's very weights, and its limit is tighter."""
    for weight in model.parameters():
        weight.copy_(weight.bfloat16())
    return model


def save_model(model: Any, folder: Path) -> str:
    model.save_pretrained(folder)
    byte_tokenizer().save_pretrained(folder)
    return str(folder)


def subject_of(model: Any, folder: str, **fields: Any) -> Subject:
    """Describes a tiny model that has been saved in `folder`."""
    table = model.get_input_embeddings().weight.detach()
    known = {"alphabet": list(range(EOS)), "embedding": (table.shape[1], table.std().item())}
    return Subject(folder, **{**known, **traits_of(model.config), **fields})


def byte_tokenizer(*special: str, **options: Any) -> Any:
    """The `special` tokens come right after end-of-text."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({char: index for index, char in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<eos>", *special])
    tokenizer.add_tokens([f"<{index}>" for index in range(EOS + 1 + len(special), VOCAB)])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token="<eos>", **options
    )
