"""Lets a finished grammar end with any of a request's stop tokens.

A grammar knows the tokenizer's end token alone. Many chat models end a turn with another one,
which their `generation_config.json` lists, and so have to go on until `max_tokens`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from vllm.v1.structured_output.backend_types import StructuredOutputGrammar

if TYPE_CHECKING:
    from vllm.v1.request import Request
    from vllm.v1.structured_output import StructuredOutputManager
    from vllm.v1.structured_output.backend_types import StructuredOutputBackend


def create_grammar(
    original: Callable[..., StructuredOutputGrammar],
    request: Request,
    backend: StructuredOutputBackend,
) -> StructuredOutputGrammar:
    """Wraps `StructuredOutputManager._create_grammar`."""
    return _with_ends(original(request, backend), request, backend.tokenizer.eos_token_id)


def create_grammar_before_0_35(
    original: Callable[..., StructuredOutputGrammar],
    self: StructuredOutputManager,
    request: Request,
) -> StructuredOutputGrammar:
    return _with_ends(original(self, request), request, self.tokenizer.eos_token_id)


def _with_ends(
    grammar: StructuredOutputGrammar, request: Request, end: int | None
) -> StructuredOutputGrammar:
    others = set(request.sampling_params.all_stop_token_ids) - {end}
    return WithOtherEnds(grammar, end, others) if others and end is not None else grammar


@dataclass
class WithOtherEnds(StructuredOutputGrammar):
    """Allows each of `others` wherever `grammar` allows `end`."""

    grammar: StructuredOutputGrammar
    end: int
    others: set[int]

    def fill_bitmask(self, bitmask: torch.Tensor, batch_index: int) -> None:
        self.grammar.fill_bitmask(bitmask, batch_index)
        words = bitmask[batch_index].numpy().view(np.uint32)
        if int(words[self.end // 32]) >> self.end % 32 & 1:
            for token in self.others:
                if 0 <= token < 32 * len(words):
                    words[token // 32] |= np.uint32(1 << token % 32)

    def accept_tokens(self, request_id: str, tokens: list[int]) -> bool:
        return self.grammar.accept_tokens(request_id, self._translated(tokens))

    def validate_tokens(self, tokens: list[int]) -> list[int]:
        return tokens[: len(self.grammar.validate_tokens(self._translated(tokens)))]

    def _translated(self, tokens: list[int]) -> list[int]:
        """A stop token stands for `end`, unless it is a part of the grammar's own text."""
        if self.others.isdisjoint(tokens):
            return tokens
        valid = len(self.grammar.validate_tokens(tokens))
        rest = [self.end if token in self.others else token for token in tokens[valid:]]
        return [*tokens[:valid], *rest]

    def rollback(self, num_tokens: int) -> None:
        self.grammar.rollback(num_tokens)

    def is_terminated(self) -> bool:
        return self.grammar.is_terminated()

    def reset(self) -> None:
        self.grammar.reset()
