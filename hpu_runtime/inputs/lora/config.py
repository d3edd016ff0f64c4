"""Reads `adapter_config.json`. Each field takes effect, changes no answer, or is refused."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

T = TypeVar("T")

_SERVED = {"alpha_pattern", "ensure_weight_tying", "lora_alpha", "r", "rank_pattern", "use_rslora"}
# They say which layers got tensors, or how those were trained. The tensors show the result.
_WITHOUT_EFFECT = {
    *("exclude_modules", "layers_pattern", "layers_to_transform", "target_modules"),
    *("auto_mapping", "base_model_name_or_path", "peft_version", "revision", "task_type"),
    *("fan_in_fan_out", "inference_mode", "lora_dropout", "qalora_group_size", "runtime_config"),
    *("eva_config", "megatron_config", "megatron_core", "velora_config"),
    # `init_lora_weights` says whether one of these was used.
    *("astra_config", "corda_config", "loftq_config", "lora_ga_config"),
}
_SERVED_VALUES: dict[str, tuple[object, ...]] = {
    "peft_type": ("LORA",),
    "bias": ("none",),
    # The other ways change the base model's weights too, which peft does again when it loads them.
    "init_lora_weights": (True, False, "gaussian", "eva", "orthogonal", "mica", "lora_ga"),
}
_REFUSED = {
    "alora_invocation_tokens": "activated LoRA",
    "layer_replication": "repeated layers",
    "lora_bias": "biases in an adapter",
    "modules_to_save": "layers that an adapter replaces whole",
    "target_parameters": "adapters on experts or other bare parameters",
    "trainable_token_indices": "retrained tokens",
    "use_bdlora": "block-diagonal LoRA",
    "use_dora": "DoRA",
    "use_qalora": "QA-LoRA",
}


@dataclass(frozen=True)
class AdapterConfig:
    rank: int
    alpha: float
    rank_pattern: Mapping[str, int]
    alpha_pattern: Mapping[str, float]
    rank_stabilized: bool
    #: Whether an adapter on the embedding must also act on a head that is tied to it.
    ties: bool

    @classmethod
    def parse(cls, text: bytes) -> "AdapterConfig":
        """Raises ValueError."""
        fields = json.loads(text)
        if not isinstance(fields, dict) or not fields.keys() >= {"r", "lora_alpha"}:
            raise ValueError("Its adapter_config.json must give r and lora_alpha, as LoRA's does.")
        for name, value in fields.items():
            _check(name, value)
        return cls(
            rank=fields["r"],
            alpha=fields["lora_alpha"],
            rank_pattern=fields.get("rank_pattern") or {},
            alpha_pattern=fields.get("alpha_pattern") or {},
            rank_stabilized=bool(fields.get("use_rslora")),
            ties=bool(fields.get("ensure_weight_tying")),
        )

    def rank_of(self, layer: str) -> int:
        """`layer` is named as in transformers."""
        return _matching(self.rank_pattern, layer, self.rank)

    def scale_of(self, layer: str) -> float:
        rank, alpha = self.rank_of(layer), _matching(self.alpha_pattern, layer, self.alpha)
        return alpha / (math.sqrt(rank) if self.rank_stabilized else rank)


def _check(name: str, value: Any) -> None:
    if name in _SERVED or name in _WITHOUT_EFFECT or value is None:
        return
    if name in _SERVED_VALUES:
        if value not in _SERVED_VALUES[name]:
            raise ValueError(f"hpu-patches does not support adapters with {name}={value!r}.")
    elif value:
        feature = _REFUSED.get(name, "a field that it does not know")
        raise ValueError(
            f"hpu-patches does not support {feature} ({name!r} in adapter_config.json)."
        )


def _matching(patterns: Mapping[str, T], layer: str, default: T) -> T:
    """As in peft, the first pattern counts that matches whole parts at the end of the name."""
    found = (value for key, value in patterns.items() if re.fullmatch(rf"(.*\.)?({key})", layer))
    return next(found, default)
