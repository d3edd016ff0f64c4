"""Checks each request in the front end, where a refusal becomes an HTTP 400.

In the worker, an exception would end the server for everyone.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from vllm.exceptions import VLLMValidationError

from hpu_runtime.compat import config, features
from hpu_runtime.platform import options

if TYPE_CHECKING:
    from vllm.config import ModelConfig, VllmConfig
    from vllm.pooling_params import PoolingParams
    from vllm.sampling_params import SamplingParams
    from vllm.v1.engine import EngineCoreRequest
    from vllm.v1.engine.input_processor import InputProcessor


class RequestRefused(VLLMValidationError, ValueError):
    """Newer servers answer any other ValueError with an HTTP 500, and hide its message."""


def validate_request(
    cls: type, processed_inputs: Mapping[str, object], params: SamplingParams | PoolingParams
) -> None:
    from vllm.sampling_params import SamplingParams

    if not isinstance(params, SamplingParams):
        return
    for option in options.sampling_options(params):
        if option.changed and option.verdict.kind != "unused":
            reason = option.verdict.reason or "an option that it does not know"
            raise RequestRefused(
                f"hpu-patches does not support the sampling option {option.name}: {reason}."
            )
    if params.prompt_logprobs is not None and params.skip_reading_prefix_cache is False:
        raise RequestRefused(
            "prompt_logprobs needs the whole prompt computed: "
            "leave skip_reading_prefix_cache unset."
        )
    numbers = [params.temperature, params.repetition_penalty, *(params.logit_bias or {}).values()]
    if any(isinstance(number, float) and math.isnan(number) for number in numbers):
        raise RequestRefused("temperature, repetition_penalty and logit_bias must not be NaN.")


def validate_request_before_0_17(
    cls: type, prompt: object, params: SamplingParams, processed_inputs: Mapping[str, object]
) -> None:
    validate_request(cls, processed_inputs, params)


def check_against_vocabulary(
    original: Callable[..., EngineCoreRequest],
    self: InputProcessor,
    *args: object,
    **kwargs: object,
) -> EngineCoreRequest:
    """Wraps `process_inputs`. The platform's own hook knows no model, and no bad word's tokens."""
    from hpu_runtime.platform import prompts

    request = original(self, *args, **kwargs)
    params, vocab_size = request.sampling_params, self.model_config.get_vocab_size()
    _require_known("The prompt", prompts.text_tokens(request), vocab_size)
    if fault := next(_faults(request, self.vllm_config, bool(kwargs.get("resumable"))), None):
        raise RequestRefused(fault)
    if params is not None:
        _require_known("logprob_token_ids", config.logprob_tokens(params) or (), vocab_size)
        _require_a_choice(params, self.model_config)
    _avoid_caches(request, self.model_config)
    return request


def _faults(request: EngineCoreRequest, engine: VllmConfig, is_turn: bool) -> Iterator[str]:
    from hpu_runtime.platform import prompts, tickets

    params = request.sampling_params or request.pooling_params
    given = {name: getattr(params, name) for name in params.__struct_fields__}
    for name, value in {**given, "priority": request.priority}.items():
        if not _fits_in_a_message(value):
            yield f"{name.lstrip('_')} has a number that does not fit in 64 bits."
    yield from prompts.faults(request, engine)
    yield from tickets.faults(request, engine)
    if is_turn:
        yield from prompts.session_faults(request)


def _fits_in_a_message(value: object) -> bool:
    """Whether it can be sent to the engine's process."""
    if isinstance(value, int):
        return -(2**63) <= value < 2**64
    if dataclasses.is_dataclass(value):
        value = [getattr(value, field.name) for field in dataclasses.fields(value)]
    if isinstance(value, dict):
        value = [*value, *value.values()]
    return not isinstance(value, list | tuple | set) or all(map(_fits_in_a_message, value))


def _avoid_caches(request: EngineCoreRequest, model: ModelConfig) -> None:
    """A cached token has no hidden state, so a request that needs them all computes them all."""
    from hpu_runtime.platform import tickets

    pooling, sampling = request.pooling_params, request.sampling_params
    if features.POOLING and pooling is not None:
        by_prompt = pooling.task in ("embed", "classify", "score")
        if not (by_prompt and model.pooler_config.seq_pooling_type == "LAST"):
            pooling.skip_reading_prefix_cache = True
    has_ticket = (tickets.transfer_of(request) or {}).get("do_remote_prefill")
    if has_ticket and sampling.prompt_logprobs is not None:
        # The prefiller frees the blocks when their lease ends.
        sampling.extra_args = {**sampling.extra_args, "kv_transfer_params": None}


def _require_known(what: str, tokens: Iterable[int], vocab_size: int) -> None:
    for token in (min(tokens, default=0), max(tokens, default=0)):
        if not 0 <= token < vocab_size:
            raise RequestRefused(
                f"{what} has the token id {token}, but the model's go from 0 to {vocab_size - 1}."
            )


def _require_a_choice(params: SamplingParams, model: ModelConfig) -> None:
    banned = {
        *(config.masked_tokens(model) or ()),
        *(params.all_stop_token_ids if params.min_tokens else ()),
        *(word[0] for word in params.bad_words_token_ids or () if len(word) == 1),
        *(token for token, bias in (params.logit_bias or {}).items() if bias == -math.inf),
    }
    vocabulary = range(model.get_vocab_size())
    tokens = params.allowed_token_ids or vocabulary
    if not any(token in vocabulary and token not in banned for token in tokens):
        raise RequestRefused(
            "No token is left to sample by allowed_token_ids, bad_words, logit_bias, "
            "min_tokens and the server's masked tokens together."
        )
