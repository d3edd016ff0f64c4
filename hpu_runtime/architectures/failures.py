"""Explains the usual ways in which a model that no table names fails to start."""

from __future__ import annotations

import re
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from hpu_runtime.architectures.refusals import Refusal

if TYPE_CHECKING:
    from vllm.config import ModelConfig

_GPU_PACKAGES = re.compile(
    r"(causal_conv1d|cuda|cutlass|deep_gemm|flash_attn|flashinfer|mamba_ssm|quack|tilelang|triton"
    r"|vllm\._\w*C\w*|vllm\.vllm_flash_attn|xformers)\b"
)
_GPU_WORDS = re.compile(
    r"CUDA error|NVIDIA driver|No CUDA GPUs|not compiled with CUDA"
    r"|'_OpNamespace' '_\w*C\w*' object has no attribute"
    r"|'function' object is not subscriptable"  # vLLM's stand-in for a Triton kernel.
)
_MISSING_KEY = re.compile(r"'\w+Config' object has no attribute '(\w+)'")
_STRAY_TENSOR = re.compile(r"There is no module or parameter named '([^']+)'")
_NO_PLACE = (
    "the checkpoint has `{}`, for which vLLM's code has no place. It may be in another form than "
    "the one that its maker publishes"
)


@contextmanager
def explained(architectures: Sequence[str]) -> Iterator[None]:
    """Around the building of a model, and its first run."""
    try:
        yield
    except Exception as error:
        if cause := _cause_of(error):
            raise Refusal(cause).error(", ".join(architectures)) from error
        raise


def while_configuring(original: Callable[[ModelConfig], None], self: ModelConfig) -> None:
    """Wraps the step in which vLLM fits a model's configuration to its own code."""
    with explained(self.architectures):
        original(self)


def _cause_of(error: Exception) -> str | None:
    frames = traceback.extract_tb(error.__traceback__)
    place = next((frame for frame in reversed(frames) if "/vllm/" in frame.filename), None)
    if place is None:
        return None
    where = f"vllm/{place.filename.rpartition('/vllm/')[2]}:{place.lineno}"
    if _needs_a_gpu(error):
        return f"vLLM's code for it runs on GPUs alone ({where})"
    if "/models/" in where and (missing := _MISSING_KEY.match(str(error))):
        return f"its config.json lacks `{missing[1]}`, which {where} reads. --hf-overrides adds it"
    if place.name.endswith("load_weights") and isinstance(error, KeyError):
        return _NO_PLACE.format(error.args[0])
    if stray := _STRAY_TENSOR.match(str(error)):
        return _NO_PLACE.format(stray[1])
    return None


def _needs_a_gpu(error: Exception) -> bool:
    if isinstance(error, ImportError) and error.name:
        return _GPU_PACKAGES.match(error.name) is not None
    return _GPU_WORDS.search(str(error)) is not None
