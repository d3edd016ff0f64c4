"""Features that only some vLLM releases have on HPU."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from vllm.config import VllmConfig


class Feature(NamedTuple):
    title: str
    releases: str
    used: Callable[[VllmConfig], object]


def offloads(config: VllmConfig) -> bool:
    return config.kv_transfer_config is not None or bool(config.cache_config.kv_offloading_size)


_NEWER = "0.26.0 and 0.35.0"
FEATURES = {
    "any": Feature("running a model", "0.14.1 and later", lambda c: True),
    "mla": Feature("MLA", f"0.20.0, {_NEWER}", lambda c: c.model_config.use_mla),
    "fp8": Feature("FP8", f"0.20.0, {_NEWER}", lambda c: c.model_config.quantization),
    "moe": Feature("mixture of experts", f"0.20.0, {_NEWER}", lambda c: c.model_config.is_moe),
    "offload": Feature("KV offloading", _NEWER, offloads),
    "speculation": Feature("speculative decoding", _NEWER, lambda c: c.speculative_config),
    "ray": Feature("the Ray executor", _NEWER, lambda c: c.parallel_config.use_ray),
}

# The keys of FEATURES that this release lacks. Ranged entries of the manifest set it.
UNAVAILABLE: Sequence[str] = ()


def unavailable_features(config: VllmConfig) -> Iterator[str]:
    for key in UNAVAILABLE:
        feature = FEATURES[key]
        if feature.used(config):
            yield f"{feature.title} on this vLLM release (it runs on {feature.releases})"
