"""Explains the usual ways in which a model that no table names fails to start."""

from __future__ import annotations

import re
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import torch

from hpu_runtime.architectures.refusals import Refusal

if TYPE_CHECKING:
    from vllm.config import ModelConfig, VllmConfig

_GPU_PACKAGES = re.compile(
    r"(causal_conv1d|cuda|cutlass|deep_gemm|flash_attn|flashinfer|mamba_ssm|quack|tilelang|triton"
    r"|vllm\._\w*C\w*|vllm\.vllm_flash_attn|xformers)\b"
)
_GPU_WORDS = re.compile(
    r"CUDA error|NVIDIA driver|No CUDA GPUs|not compiled with CUDA"
    r"|'_OpNamespace' '_\w*C\w*' object has no attribute"
    r"|'function' object is not subscriptable"  # vLLM's stand-in for a Triton kernel.
)
_MISSING_KEY = re.compile(r"'\w*Config' object has no attribute '(\w+)'")
_STRAY_TENSOR = re.compile(r"There is no module or parameter named '([^']+)'")
_UNFILLED = re.compile(r"Following weights were not initialized from checkpoint: \{(.+)\}")
_OTHER_SHAPE = re.compile(r"exceeds dimension size|must match the size of tensor|Attempted to load")
_NO_PLACE = (
    "the checkpoint has `{}`, for which vLLM's code has no place. It may be in another form than "
    "the one that its maker publishes"
)


@contextmanager
def explained(model: ModelConfig) -> Iterator[None]:
    """Around the building of a model, and its first run."""
    try:
        yield
    except Exception as error:
        name = ", ".join(model.architectures)
        if cause := _cause_of(error) or _as_a_stranger(model, error):
            raise Refusal(cause).error(name) from error
        if type(error) is ValueError and "support" in str(error) and name not in str(error):
            error.args = (f"{name}: {error}",)  # A layer that refuses does not know its model.
        raise


def while_configuring(original: Callable[[ModelConfig], None], self: ModelConfig) -> None:
    """Wraps the step in which vLLM fits a model's configuration to its own code."""
    with explained(self):
        original(self)


def while_sizing_media(
    original: Callable[..., None],
    self: object,
    vllm_config: VllmConfig,
    *args: object,
    **kwargs: object,
) -> None:
    """Wraps `MultiModalBudget.__init__`, in which vLLM first uses a model's processor."""
    with explained(vllm_config.model_config):
        original(self, vllm_config, *args, **kwargs)


def _cause_of(error: Exception) -> str | None:
    frames = traceback.extract_tb(error.__traceback__)
    place = next((frame for frame in reversed(frames) if "/vllm/" in frame.filename), None)
    if place is None:
        return None
    where = f"vllm/{place.filename.rpartition('/vllm/')[2]}:{place.lineno}"
    if _needs_a_gpu(error):
        return f"vLLM's code for it runs on GPUs alone ({where})"
    is_the_models = "/models/" in where or "/processors/" in where
    if is_the_models and (missing := _MISSING_KEY.match(str(error))):
        return f"its config.json lacks `{missing[1]}`, which {where} reads. --hf-overrides adds it"
    if place.name.endswith("load_weights") and isinstance(error, KeyError):
        return _NO_PLACE.format(error.args[0])
    if stray := _STRAY_TENSOR.match(str(error)):
        return _NO_PLACE.format(stray[1])
    if unfilled := _UNFILLED.match(str(error)):
        return f"the checkpoint lacks {unfilled[1]}, which vLLM's code for it expects"
    if _OTHER_SHAPE.search(str(error)) and any(each.name == "load_weights" for each in frames):
        return f"a tensor of the checkpoint has another shape than vLLM expects ({where}: {error})"
    return None


def _as_a_stranger(model: ModelConfig, error: Exception) -> str | None:
    """vLLM tries transformers' code for any model that it does not know, and promises nothing."""
    is_known = any(name in model.registry.models for name in model.architectures)
    has_its_own_message = isinstance(error, ValueError | MemoryError | torch.OutOfMemoryError)
    if is_known or has_its_own_message or not model.using_transformers_backend():
        return None
    return f"vLLM has no code for it, and cannot run that of transformers ({error!r})"


def _needs_a_gpu(error: Exception) -> bool:
    if isinstance(error, ImportError) and error.name:
        return _GPU_PACKAGES.match(error.name) is not None
    return _GPU_WORDS.search(str(error)) is not None
