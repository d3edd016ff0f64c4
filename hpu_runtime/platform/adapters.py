"""Loads a request's adapter before the request, so that whoever asked learns of a fault."""

from __future__ import annotations

import copy
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import TYPE_CHECKING, TypeVar
from weakref import WeakKeyDictionary

if TYPE_CHECKING:
    from vllm.entrypoints.openai.engine.protocol import ErrorResponse
    from vllm.entrypoints.openai.models.serving import OpenAIServingModels
    from vllm.lora.request import LoRARequest
    from vllm.v1.engine.async_llm import AsyncLLM
    from vllm.v1.engine.llm_engine import LLMEngine

T = TypeVar("T")

# For each engine and id, the name and the path under which a request last had it loaded.
_loaded: WeakKeyDictionary[AsyncLLM, dict[int, tuple[str, str]]] = WeakKeyDictionary()


def get_punica_wrapper(cls: type) -> str:
    return "hpu_runtime.inputs.lora.products.HPUPunica"


async def answer_with_400(
    original: Callable[..., Awaitable[ErrorResponse | str]],
    self: OpenAIServingModels,
    *args: object,
    **kwargs: object,
) -> ErrorResponse | str:
    """Wraps `load_lora_adapter`."""
    from hpu_runtime.engine.adapters import REFUSED

    response = await original(self, *args, **kwargs)
    if isinstance(response, str):
        for adapter in self.lora_requests.values():  # Or each request would have it read again.
            adapter.load_inplace = False
    elif REFUSED in response.error.message:
        response.error.code, response.error.type = HTTPStatus.BAD_REQUEST.value, "BadRequestError"
    return response


def load_first(
    original: Callable[..., str],
    self: LLMEngine,
    request_id: str,
    prompt: object,
    params: object,
    arrival_time: float | None = None,
    lora_request: LoRARequest | None = None,
    *args: object,
    **kwargs: object,
) -> str:
    """Wraps `LLMEngine.add_request`."""
    if lora_request is not None and self.vllm_config.lora_config is not None:
        self.add_lora(lora_request)
    return original(self, request_id, prompt, params, arrival_time, lora_request, *args, **kwargs)


async def load_first_async(
    original: Callable[..., Awaitable[T]],
    self: AsyncLLM,
    request_id: str,
    prompt: object,
    params: object,
    arrival_time: float | None = None,
    lora_request: LoRARequest | None = None,
    *args: object,
    **kwargs: object,
) -> T:
    """Wraps `AsyncLLM.add_request`. A call for each request would hold up the engine's steps."""
    if lora_request is not None and self.vllm_config.lora_config is not None:
        loaded, number = _loaded.setdefault(self, {}), lora_request.lora_int_id
        names = lora_request.lora_name, lora_request.lora_path
        if lora_request.load_inplace or loaded.get(number) != names:
            await _load(self, lora_request)
            loaded[number] = names
    return await original(
        self, request_id, prompt, params, arrival_time, lora_request, *args, **kwargs
    )


async def _load(engine: AsyncLLM, adapter: LoRARequest) -> None:
    from hpu_runtime.engine.adapters import REFUSED
    from hpu_runtime.platform.requests import RequestRefused

    try:
        await engine.add_lora(copy.copy(adapter))
    except Exception as error:  # Another process's errors arrive as plain exceptions.
        if REFUSED not in str(error):
            raise
        raise RequestRefused(str(error)) from None
