"""Which of vLLM's two interfaces for logits processors a release has."""

from vllm.config import ModelConfig

#: A processor knows a request by a slot that stays the same, and not by its row.
FOLLOW_SLOTS = True


def classes(model: ModelConfig) -> list[type]:
    from vllm.v1.worker.gpu.sample.logits_processor.loader import _load_v2_logitsprocs

    return _load_v2_logitsprocs(model.logits_processors)


def classes_before_0_34(model: ModelConfig) -> list[type]:
    from vllm.v1.sample.logits_processor import _load_custom_logitsprocs

    return _load_custom_logitsprocs(model.logits_processors)
