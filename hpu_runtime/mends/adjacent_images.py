"""Gets a request past a token that belongs to the placeholders of two images.

Gemma 3 puts blank lines around an image, and those between two images become one token. If the
encoder's cache has no room for the second image, the scheduler stops before that token. It then
keeps the first image, which is not finished, and so there never is room.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vllm.v1.core.sched.scheduler import Scheduler
    from vllm.v1.request import Request


def finish_the_first(
    original: Callable[..., tuple[Any, ...]],
    self: Scheduler,
    request: Request,
    num_computed_tokens: int,
    num_new_tokens: int,
    *args: object,
    **kwargs: object,
) -> tuple[Any, ...]:
    """Wraps `Scheduler._try_schedule_encoder_inputs`. A shared token is text, and needs neither."""
    start = num_computed_tokens
    inputs, count, *rest = original(self, request, start, num_new_tokens, *args, **kwargs)
    if not count:
        for first, second in pairwise(each.mm_position for each in request.mm_features):
            if second.offset <= start < (end := first.offset + first.length):
                count = min(num_new_tokens, end - start)
    return inputs, count, *rest
