"""Drafts by lookup: what followed the sequence's last few tokens when they occurred before."""

from itertools import takewhile

import numpy as np
from vllm.config import SpeculativeConfig

from hpu_runtime.batch.requests import Request
from hpu_runtime.speculation.drafter import Drafter, PassResult


def continuation(tokens: list[int], shortest: int, longest: int, count: int) -> list[int]:
    """Up to `count` tokens after the first earlier occurrence of the longest matching suffix."""
    history = np.array(tokens)
    ends = np.arange(len(tokens) - 1)  # Where earlier occurrences end.
    matched = 0
    while matched < min(longest, len(tokens)):
        longer = ends[ends >= matched]
        longer = longer[history[longer - matched] == history[-1 - matched]]
        if not len(longer):
            break
        ends, matched = longer, matched + 1
    return tokens[ends[0] + 1 : ends[0] + 1 + count] if matched >= shortest else []


class NgramDrafter(Drafter):
    def __init__(self, speculation: SpeculativeConfig) -> None:
        self._vocabulary = range(speculation.target_model_config.get_vocab_size())
        self.count = speculation.num_speculative_tokens
        self._lengths = speculation.prompt_lookup_min, speculation.prompt_lookup_max

    def propose(self, requests: list[Request], results: list[PassResult]) -> dict[str, list[int]]:
        return {
            request.id: self._known(continuation(request.tokens, *self._lengths, self.count))
            for request in requests
        }

    def _known(self, drafts: list[int]) -> list[int]:
        """A prompt also holds what stands for images and embeddings."""
        return list(takewhile(self._vocabulary.__contains__, drafts))
