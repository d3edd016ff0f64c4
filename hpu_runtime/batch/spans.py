"""Keeps an image whose tokens see each other in both directions in one step and one pass."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

from hpu_runtime.batch import requests
from hpu_runtime.batch.keepers import RequestKeeper
from hpu_runtime.compat import multimodal

if TYPE_CHECKING:
    from vllm.multimodal.inputs import MultiModalFeatureSpec
    from vllm.v1.core.sched.output import NewRequestData
    from vllm.v1.core.sched.scheduler import Scheduler
    from vllm.v1.request import Request


def spans_of(features: Iterable[MultiModalFeatureSpec]) -> list[tuple[int, int]]:
    visual = (each for each in features if each.modality in ("image", "video"))
    return [span for each in visual for span in each.mm_position.extract_embeds_range()]


class Spans(RequestKeeper):
    """Every stage of a pipeline needs them, also those that have no encoder."""

    def admit(self, request: requests.Request, data: NewRequestData) -> None:
        request.spans = spans_of(request.media)

    def release(self, request_id: str) -> None:
        """They are kept in the request."""


def uncut(spans: Sequence[tuple[int, int]], start: int, end: int) -> int:
    """The `end` of a chunk, moved back to the start of the span that it would cut."""
    return next((max(first, start) for first, last in spans if first < end <= last), end)


def schedule_whole(
    original: Callable[..., object],
    self: Scheduler,
    request: Request,
    num_computed_tokens: int,
    num_new_tokens: int,
    *args: object,
    **kwargs: object,
) -> object:
    """Wraps `Scheduler._try_schedule_encoder_inputs`, which may shorten a request's chunk."""
    start, end = num_computed_tokens, num_computed_tokens + num_new_tokens
    if end < request.num_prompt_tokens and multimodal.has_spans(self.vllm_config.model_config):
        end = uncut(spans_of(request.mm_features), start, end)
    return original(self, request, start, end - start, *args, **kwargs)
