"""Picks the drafter that the configuration names."""

import copy

from vllm.config import VllmConfig

from hpu_runtime.compat import features
from hpu_runtime.compiler import Compiler
from hpu_runtime.models.model import Model
from hpu_runtime.speculation.drafter import Drafter


def load_drafter(config: VllmConfig, target: Model, compiler: Compiler) -> Drafter | None:
    if not features.SPECULATION or config.speculative_config is None:
        return None
    if config.speculative_config.method == "ngram":
        from hpu_runtime.speculation.ngram import NgramDrafter

        return NgramDrafter(config.speculative_config)
    if own := config.speculative_config.draft_load_config:
        config = copy.copy(config)
        config.load_config = own
    if config.speculative_config.method == "draft_model":
        from hpu_runtime.speculation.draft_model import DraftModel

        return DraftModel(config, compiler)
    from hpu_runtime.speculation.eagle import EagleDrafter

    return EagleDrafter(config, target, compiler)
