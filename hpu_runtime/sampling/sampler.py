"""Samples one token for each draw, running only the stages that some request uses."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from hpu_runtime.compiler import Compiler
from hpu_runtime.sampling import edits, kernels
from hpu_runtime.sampling.logprobs import Logprobs, Ranker
from hpu_runtime.sampling.options import Draw, Options, mask_words
from hpu_runtime.transfer import padded, upload

_EDITS_AT_ONCE = 4096


class Sampled(NamedTuple):
    tokens: list[int]
    logprobs: Logprobs | None


class Sampler:
    def __init__(self, most_logprobs: int, logprobs_mode: str, compiler: Compiler) -> None:
        self.ranker = Ranker(most_logprobs, logprobs_mode.endswith("logprobs"), compiler)
        self._report_raw = logprobs_mode.startswith("raw")
        self._edit = compiler(kernels.edit)
        self._restrict = compiler(kernels.restrict)
        self._truncate = compiler(kernels.truncate)
        self._draw = compiler(kernels.draw)

    def sample(
        self, logits: torch.Tensor, draws: Sequence[Draw], grammar: dict[int, np.ndarray]
    ) -> Sampled:
        """Row i of `logits` serves draw i, and `grammar` has the bitmasks of some rows."""
        options = [draw.request.options for draw in draws]
        raw = logits
        if any(option.edits for option in options):
            logits = self._edited(logits, draws)
        if grammar or any(option.allowed is not None for option in options):
            logits = self._restricted(logits, options, grammar)

        if any(option.temperature for option in options):
            temperature = _column([option.temperature or 1.0 for option in options], logits, 1.0)
            logits = logits / temperature
            if any(option.truncates for option in options):
                logits = self._truncated(logits, draws)
            random = _column([option.temperature > 0 for option in options], logits, 0.0)
            tokens = self._draw(logits, upload(_noise_keys(draws, len(logits))), random)
        else:
            tokens = logits.argmax(-1)

        counts = [option.logprobs for option in options if option.logprobs is not None]
        if not counts:
            return Sampled(tokens.cpu().tolist(), None)
        named = [option.logprob_tokens for option in options]
        logprobs = self.ranker.rank(raw if self._report_raw else logits, tokens, max(counts), named)
        return Sampled(logprobs.tokens[:, 0].tolist(), logprobs)

    def _edited(self, logits: torch.Tensor, draws: Sequence[Draw]) -> torch.Tensor:
        found: list[tuple[int, edits.Edit]] = []
        for row, (request, drafts) in enumerate(draws):
            if request.options.edits:
                prompt = request.tokens[: request.prompt_len]
                output = [*request.tokens[request.prompt_len :], *drafts]
                for option in request.options.edits:
                    found += [(row, edit) for edit in option(request.params, prompt, output)]
        if not found:
            return logits
        places, amounts = edits.merge(found, logits.shape[1])
        flat = logits.flatten().clone()
        for first in range(0, len(places), _EDITS_AT_ONCE):
            # Padding repeats the last edit, which then writes the same value again.
            chosen = np.minimum(np.arange(first, first + _EDITS_AT_ONCE), len(places) - 1)
            self._edit(flat, upload(places[chosen]), upload(amounts[chosen]))
        return flat.view(logits.shape)

    def _restricted(
        self, logits: torch.Tensor, options: list[Options], grammar: dict[int, np.ndarray]
    ) -> torch.Tensor:
        bitmask = np.full((len(logits), mask_words(logits.shape[1])), -1, dtype=np.int32)
        for row, words in grammar.items():
            shared = min(len(words), bitmask.shape[1])
            bitmask[row] = padded(words[:shared], bitmask.shape[1], 0, np.int32)
        for row, option in enumerate(options):
            if option.allowed is not None:
                bitmask[row] &= padded(option.allowed, bitmask.shape[1], 0, np.int32)
        return self._restrict(logits, upload(bitmask))

    def _truncated(self, logits: torch.Tensor, draws: Sequence[Draw]) -> torch.Tensor:
        params = [draw.request.params for draw in draws]
        vocab = logits.shape[1]
        top_k = [each.top_k if 0 < each.top_k < vocab else vocab for each in params]
        return self._truncate(
            logits,
            _column([each.min_p for each in params], logits, 0.0),
            _column(top_k, logits, vocab, np.int64),
            _column([each.top_p for each in params], logits, 1.0),
        )


def _column(
    values: Sequence[float], logits: torch.Tensor, fill: float, dtype: type = np.float32
) -> torch.Tensor:
    return upload(padded(values, len(logits), fill, dtype).reshape(-1, 1))


def _noise_keys(draws: Sequence[Draw], rows: int) -> np.ndarray:
    """Two 32-bit keys a row, from the request's seed and the token's position alone.

    So a seeded request gives the same tokens in any batch, after a preemption, and with drafts.
    """
    seeds = np.zeros(rows, dtype=np.uint64)
    seeds[: len(draws)] = np.array([draw.request.options.seed for draw in draws], dtype=np.uint64)
    positions = [len(request.tokens) + len(drafts) for request, drafts in draws]
    mixed = _splitmix(_splitmix(seeds) + padded(positions, rows, 0, np.uint64))
    return mixed.view(np.uint32).reshape(rows, 2).astype(np.int64)


def _splitmix(x: np.ndarray) -> np.ndarray:
    """The output function of the SplitMix64 generator."""
    x = x + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))
