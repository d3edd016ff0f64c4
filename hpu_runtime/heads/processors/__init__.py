"""Custom logits processors. They get the real rows alone, so a card compiles for each count."""

from vllm.config import VllmConfig

from hpu_runtime.compat import features, processors
from hpu_runtime.heads.processors.base import Processors

__all__ = ["Processors", "load"]


def load(config: VllmConfig) -> Processors:
    """Those that the configuration names, and those that are installed as plugins."""
    classes = processors.classes(config.model_config) if features.LOGITS_PROCESSORS else []
    if not classes:
        return Processors()
    if processors.FOLLOW_SLOTS:
        from hpu_runtime.heads.processors.by_slot import BySlot

        return BySlot(classes, config)
    from hpu_runtime.heads.processors.by_row import ByRow

    return ByRow(classes, config)
