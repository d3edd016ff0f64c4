"""A request's sampling options, in the form that each step needs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hpu_runtime.sampling import edits

if TYPE_CHECKING:
    from vllm.sampling_params import SamplingParams

    from hpu_runtime.runner.requests import Request


@dataclass(frozen=True, slots=True)
class Options:
    seed: int
    temperature: float  # 0 is greedy.
    truncates: bool
    edits: tuple[edits.Option, ...]
    allowed: np.ndarray | None  # One bit a token, as in vLLM's grammar masks.
    logprobs: int | None  # How many to report beside the sampled token's.
    logprob_tokens: list[int] | None  # Which, if not the likeliest.

    @classmethod
    def of(cls, params: SamplingParams, seed: int, vocab_size: int) -> Options:
        greedy = params.sampling_type.name == "GREEDY"
        truncates = params.min_p > 0 or params.top_p < 1 or 0 < params.top_k < vocab_size
        named = logprob_tokens(params)
        return cls(
            seed=seed % 2**64,
            temperature=0.0 if greedy else params.temperature,
            truncates=truncates and not greedy,
            edits=edits.used_by(params),
            allowed=_bitmask(params.allowed_token_ids, vocab_size),
            logprobs=len(named) if named else logprob_count(params.logprobs, vocab_size),
            logprob_tokens=named,
        )


class Draw(NamedTuple):
    """One token to sample: the request's next, supposing that `drafts` came before it."""

    request: Request
    drafts: tuple[int, ...]


def logprob_count(requested: int | None, vocab_size: int) -> int | None:
    if requested is None:
        return None
    return vocab_size if requested == -1 else min(requested, vocab_size)


def logprob_tokens(params: SamplingParams) -> list[int] | None:
    return params.logprob_token_ids or None


def mask_words(vocab_size: int) -> int:
    return -(-vocab_size // 32)


def _bitmask(tokens: list[int] | None, vocab_size: int) -> np.ndarray | None:
    if not tokens:
        return None
    allowed = np.zeros(mask_words(vocab_size) * 32, dtype=bool)
    allowed[[token for token in tokens if 0 <= token < vocab_size]] = True
    return np.packbits(allowed, bitorder="little").view(np.int32)
