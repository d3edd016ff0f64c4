"""A request's sampling options, in the form that each step needs."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
from vllm.sampling_params import SamplingParams, SamplingType

from hpu_runtime.compat import config
from hpu_runtime.heads import bitmasks, edits

# Any higher temperature or factor gives the same choice, and may not fit in fp32.
_LARGEST = 1e30
NO_PENALTIES = (1.0, 0.0, 0.0)


@dataclass(frozen=True, slots=True)
class Options:
    seed: int
    temperature: float  # 0 is greedy.
    truncates: bool
    edits: tuple[edits.Option, ...]
    penalties: tuple[float, float, float] | None  # For repetition, presence and frequency.
    allowed: np.ndarray | None  # A bitmask.
    logprobs: int | None  # How many to report beside the sampled token's.
    logprob_tokens: list[int] | None  # Which, if not the likeliest.
    # The names of the fields that ask for work, so that one look at each row tells a step's.
    used: frozenset[str] = field(init=False)

    def __post_init__(self) -> None:
        used = {n for n in ("temperature", "truncates", "edits", "penalties") if getattr(self, n)}
        used |= {n for n in ("allowed", "logprobs") if getattr(self, n) is not None}
        object.__setattr__(self, "used", frozenset(used))

    @classmethod
    def of(cls, params: SamplingParams, seed: int, vocab_size: int) -> Options:
        greedy = params.sampling_type == SamplingType.GREEDY
        truncates = params.min_p > 0 or params.top_p < 1 or 0 < params.top_k < vocab_size
        named, allowed = config.logprob_tokens(params), params.allowed_token_ids
        repetition = min(max(params.repetition_penalty, 1 / _LARGEST), _LARGEST)
        penalties = (repetition, params.presence_penalty, params.frequency_penalty)
        return cls(
            seed=seed % 2**64,
            temperature=0.0 if greedy else min(params.temperature, _LARGEST),
            truncates=truncates and not greedy,
            edits=edits.used_by(params),
            penalties=None if penalties == NO_PENALTIES else penalties,
            allowed=bitmasks.of(allowed, vocab_size) if allowed else None,
            logprobs=len(named) if named else logprob_count(params.logprobs, vocab_size),
            logprob_tokens=named,
        )


def logprob_count(requested: int | None, vocab_size: int) -> int | None:
    if requested is None:
        return None
    return vocab_size if requested == -1 else min(requested, vocab_size)
