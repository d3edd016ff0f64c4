"""Before 0.32, vLLM chose MLA's prefill backend without asking the platform."""

from typing import Any

from hpu_runtime.attention.mla_layer import NoPrefillBackend


def get_mla_prefill_backend(vllm_config: Any) -> type:
    return NoPrefillBackend
