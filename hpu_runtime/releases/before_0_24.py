"""Before 0.24, the layer with the experts' weights owned the runner, and not the reverse."""

from collections.abc import Callable
from types import MethodType
from typing import Any

from vllm.config import get_current_vllm_config


def entry_of(runner: Any) -> Callable[..., Any]:
    layers = get_current_vllm_config().compilation_config.static_forward_context
    return MethodType(_enter, layers[runner.layer_name])


def _enter(layer: Any, hidden: Any, logits: Any, shared_input: Any, ids: Any, *_: Any) -> Any:
    return layer.runner._forward_impl(layer, hidden, logits, shared_input, ids)
