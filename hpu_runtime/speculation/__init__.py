"""Drafters for speculative decoding. The runner verifies their drafts as extra decode rows."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hpu_runtime.speculation.drafter import Drafter

if TYPE_CHECKING:
    from vllm.config import VllmConfig

    from hpu_runtime.compiler import Compiler
    from hpu_runtime.runner.model import Model

__all__ = ["Drafter", "load_drafter"]


def load_drafter(config: VllmConfig, target: Model, compiler: Compiler) -> Drafter | None:
    if config.speculative_config is None:
        return None
    if config.speculative_config.method == "ngram":
        from hpu_runtime.speculation.ngram import NgramDrafter

        return NgramDrafter(config)
    from hpu_runtime.speculation.eagle import EagleDrafter

    return EagleDrafter(config, target, compiler)
