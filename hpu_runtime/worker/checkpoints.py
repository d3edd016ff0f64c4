"""Builds a model from a checkpoint with vLLM's loader, and watches what that loads."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import torch
from torch import nn
from vllm.model_executor.model_loader import BaseModelLoader, DefaultModelLoader
from vllm.transformers_utils.repo_utils import get_hf_file_to_dict

from hpu_runtime.worker.coverage import Writes

if TYPE_CHECKING:
    from vllm.config import LoadConfig, ModelConfig

NamedTensors = Iterable[tuple[str, torch.Tensor]]

# Keys of config.json that a trainer may change, and on which no engine's answers depend.
_INCIDENTAL = re.compile(
    r"_.*|.*(dropout|pdrop|_loss_coef|_version).*|(bos|eos|pad)_token_id|(torch_)?dtype|output_.*"
    r"|architectures|auto_map|initializer_range|max_position_embeddings|use_cache"
)


class Watching(BaseModelLoader):
    """Lets another loader load the weights, and calls `loaded` before they are processed."""

    def __init__(self, inner: BaseModelLoader, loaded: Callable[[nn.Module, Writes], None]) -> None:
        super().__init__(inner.load_config)
        self._inner, self._loaded = inner, loaded
        #: It stays here also if loading fails.
        self.model: nn.Module | None = None

    def download_model(self, model_config: ModelConfig) -> None:
        self._inner.download_model(model_config)

    def load_weights(self, model: nn.Module, model_config: ModelConfig) -> None:
        self.model, writes = model, Writes(model)
        with writes:
            self._inner.load_weights(model, model_config)
        self._loaded(model, writes)

    def let_go(self) -> None:
        """vLLM keeps a model's loader, which would then keep the model and its tensors."""
        del self._inner, self._loaded, self.model


class Given(DefaultModelLoader):
    """Loads the tensors that a caller hands over."""

    def __init__(self, load_config: LoadConfig, tensors: NamedTensors) -> None:
        super().__init__(load_config)
        self._tensors = tensors

    def get_all_weights(
        self, model_config: ModelConfig, model: nn.Module
    ) -> Iterator[tuple[str, torch.Tensor]]:
        for name, tensor in self._tensors:
            if tensor.numel() and not tensor.untyped_storage().nbytes():
                raise ValueError(f"{name} is one of the model's own tensors. Pass a copy.")
            yield name, tensor


def described(model: ModelConfig) -> dict[str, Any]:
    """The checkpoint's config.json as it is now, or nothing if it has none."""
    return get_hf_file_to_dict("config.json", model.model, model.revision) or {}


def require_same_model(running: Mapping[str, Any], new: Mapping[str, Any]) -> None:
    """Only weights are reloaded, and a loader would cut a wider layer down in silence."""
    if new and ("quantization_config" in running) != ("quantization_config" in new):
        raise ValueError("Only one of the checkpoint and the running model is quantized.")
    if differences := list(_differences(running, new, "")):
        raise ValueError(f"The checkpoint is of another model: {'; '.join(differences)}.")


def _differences(running: Mapping[str, Any], new: Mapping[str, Any], prefix: str) -> Iterator[str]:
    for key in sorted(running.keys() & new.keys()):
        old_value, new_value = running[key], new[key]
        if isinstance(old_value, dict) and isinstance(new_value, dict):
            yield from _differences(old_value, new_value, f"{prefix}{key}.")
        elif old_value != new_value and not _INCIDENTAL.fullmatch(key):
            yield f"its {prefix}{key} is {new_value!r}, and not {old_value!r}"
