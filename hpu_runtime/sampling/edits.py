"""Sampling options that change the logits of particular tokens.

They are worked out on the host as a sparse list, since a dense `[batch, vocabulary]` tensor would
cost more to upload than the step takes. A new option is one function and one line in `used_by`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from vllm.sampling_params import SamplingParams

# The columns of an edit, in the order in which they apply. Edits to one token add up.
BIAS, REPETITION, PENALTY = range(3)


class Edit(NamedTuple):
    tokens: Any  # Without repeats.
    column: int
    values: Any  # REPETITION holds the factor minus 1, so that 0 changes nothing in any column.


Option = Callable[["SamplingParams", list[int], list[int]], Iterator[Edit]]


def logit_bias(params: SamplingParams, prompt: list[int], output: list[int]) -> Iterator[Edit]:
    yield Edit(list(params.logit_bias), BIAS, list(params.logit_bias.values()))


def repetition(params: SamplingParams, prompt: list[int], output: list[int]) -> Iterator[Edit]:
    yield Edit(list({*prompt, *output}), REPETITION, params.repetition_penalty - 1)


def occurrence(params: SamplingParams, prompt: list[int], output: list[int]) -> Iterator[Edit]:
    tokens, counts = np.unique(output, return_counts=True)
    yield Edit(tokens, PENALTY, params.presence_penalty + params.frequency_penalty * counts)


def min_tokens(params: SamplingParams, prompt: list[int], output: list[int]) -> Iterator[Edit]:
    if len(output) < params.min_tokens:
        yield Edit(list(params.all_stop_token_ids), PENALTY, np.inf)


def bad_words(params: SamplingParams, prompt: list[int], output: list[int]) -> Iterator[Edit]:
    for *start, last in filter(None, params.bad_words_token_ids):
        if not start or output[-len(start) :] == start:
            yield Edit([last], PENALTY, np.inf)


def used_by(params: SamplingParams) -> tuple[Option, ...]:
    used: dict[Option, object] = {
        logit_bias: params.logit_bias,
        repetition: params.repetition_penalty != 1,
        occurrence: params.presence_penalty or params.frequency_penalty,
        min_tokens: params.min_tokens,
        bad_words: params.bad_words_token_ids,
    }
    return tuple(option for option, on in used.items() if on)


def merge(edits: Sequence[tuple[int, Edit]], vocab_size: int) -> tuple[np.ndarray, np.ndarray]:
    """From (row, edit) pairs: each edited place in the flattened logits, and its three columns."""
    places, amounts = [], []
    for row, edit in edits:
        tokens = np.asarray(edit.tokens, dtype=np.int64)
        columns = np.zeros((len(tokens), 3), dtype=np.float32)
        columns[:, edit.column] = edit.values
        known = (tokens >= 0) & (tokens < vocab_size)  # Any other would reach into the next row.
        places.append(row * vocab_size + tokens[known])
        amounts.append(columns[known])
    unique, inverse = np.unique(np.concatenate(places), return_inverse=True)
    merged = np.zeros((len(unique), 3), dtype=np.float32)
    np.add.at(merged, inverse, np.concatenate(amounts))
    return unique, merged
