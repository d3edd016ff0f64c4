"""Turns an adapter that cannot be loaded into an error for whoever asked for it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from vllm.entrypoints.openai.engine.protocol import ErrorResponse
    from vllm.entrypoints.openai.models.serving import OpenAIServingModels
    from vllm.lora.request import LoRARequest
    from vllm.v1.engine.llm_engine import LLMEngine
    from vllm.v1.executor.abstract import Executor

# Only an error's text reaches the front end from the engine's process.
_REFUSED = "cannot be loaded"


def get_punica_wrapper(cls: type) -> str:
    return "hpu_runtime.inputs.lora.products.HPUPunica"


def add_on_every_worker(self: Executor, lora_request: LoRARequest) -> bool:
    """Replaces `Executor.add_lora`. If a worker raised, the others' replies would stay unread."""
    for fault in filter(None, self.collective_rpc("try_lora", args=(lora_request,))):
        raise ValueError(f"The adapter {lora_request.lora_name!r} {_REFUSED}. {fault}")
    return True


async def answer_with_400(
    original: Callable[..., Awaitable[ErrorResponse | str]],
    self: OpenAIServingModels,
    *args: object,
    **kwargs: object,
) -> ErrorResponse | str:
    """Wraps `load_lora_adapter`."""
    response = await original(self, *args, **kwargs)
    if not isinstance(response, str) and _REFUSED in response.error.message:
        response.error.code, response.error.type = HTTPStatus.BAD_REQUEST.value, "BadRequestError"
    return response


def load_first(
    original: Callable[..., str],
    self: LLMEngine,
    *args: object,
    lora_request: LoRARequest | None = None,
    **kwargs: object,
) -> str:
    """Wraps `LLMEngine.add_request`. A server has loaded an adapter before it takes requests."""
    if lora_request is None:
        return original(self, *args, **kwargs)
    if self.vllm_config.lora_config is not None:
        self.add_lora(lora_request)
    return original(self, *args, lora_request=lora_request, **kwargs)
