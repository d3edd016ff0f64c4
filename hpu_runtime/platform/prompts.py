"""What can be wrong with a prompt that is more than tokens."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from hpu_runtime.batch.buckets import longest_span
from hpu_runtime.batch.spans import spans_of
from hpu_runtime.compat import features, multimodal

if TYPE_CHECKING:
    from vllm.config import VllmConfig
    from vllm.v1.engine import EngineCoreRequest


def text_tokens(request: EngineCoreRequest) -> list[int]:
    """Those that are looked up in the vocabulary, without the placeholders of images."""
    tokens = request.prompt_token_ids or []
    if features.MULTIMODAL and (spans := spans_of(request.mm_features or ())):
        tokens = list(tokens)
        for first, last in reversed(spans):
            del tokens[first : last + 1]
    if features.PROMPT_EMBEDDINGS and request.prompt_is_token_ids:
        pairs = zip(tokens, request.prompt_is_token_ids, strict=False)
        return [token for token, is_token in pairs if is_token]
    return tokens


def faults(request: EngineCoreRequest, config: VllmConfig) -> Iterator[str]:
    model, media = config.model_config, request.mm_features or []
    given = [
        each.data["embedding"].data
        for each in media
        if each.modality == "prompt_embeds" and each.data
    ]
    if request.prompt_embeds is not None:
        given.append(request.prompt_embeds)
    for rows in given:
        width = model.get_inputs_embeds_size()
        if rows.dim() != 2 or rows.shape[1] != width or not rows.is_floating_point():
            yield (
                f"Prompt embeddings must be floats of [tokens, {width}], "
                f"not {rows.dtype} of {list(rows.shape)}."
            )
        elif not rows.to(model.dtype).isfinite().all():
            yield f"Prompt embeddings must be finite in {model.dtype}."
        if request.sampling_params and request.sampling_params.prompt_logprobs is not None:
            yield "A prompt that is given as embeddings has no tokens for prompt_logprobs."
    if model.is_encoder_decoder:
        if len(media) != 1:
            yield f"This model takes one audio input with each prompt, not {len(media)}."
    elif any(each.modality == "audio" for each in media):
        yield "hpu-patches takes audio for Whisper only."
    if multimodal.has_spans(model):
        most = longest_span(config)
        for first, last in spans_of(media):
            if last - first >= most:
                yield (
                    f"An image has {last - first + 1} tokens, which must share one pass, and a "
                    f"pass has at most {most}. See --max-num-batched-tokens and "
                    "--long-prefill-token-threshold."
                )


def session_faults(request: EngineCoreRequest) -> Iterator[str]:
    """For a turn of streaming input. vLLM would carry none of these over to the session."""
    if not features.SESSIONS:
        yield "hpu-patches does not support streaming input before vLLM 0.26."
    params = request.sampling_params
    for name, value in (
        ("prompt_embeds", request.prompt_embeds),
        ("prompt_logprobs", params.prompt_logprobs),
        ("structured_outputs", params.structured_outputs),
        ("kv_transfer_params", (params.extra_args or {}).get("kv_transfer_params")),
    ):
        if value is not None:
            yield f"hpu-patches does not support {name} with streaming input."
