"""Sampling options that change the logits of particular tokens.

They are worked out on the host as a sparse list, since a dense `[batch, vocabulary]` tensor would
cost more to upload than the step takes. A new option is one function and one line in `used_by`.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from vllm.sampling_params import SamplingParams

from hpu_runtime.heads import bitmasks

# The columns of an edit, in the order in which they apply. Edits to one token add up.
BIAS, PENALTY = range(2)
# A larger bias would choose the same token, and overflow fp32 on its way.
_LARGEST = 1e30


class Edit(NamedTuple):
    tokens: Sequence[int] | np.ndarray  # In the vocabulary, and without repeats.
    column: int
    values: float | Sequence[float] | np.ndarray


class Context(NamedTuple):
    """What one draw's edits follow from."""

    params: SamplingParams
    output: list[int]
    vocab_size: int
    permitted: np.ndarray | None  # The bitmask of what the row may sample, if it is restricted.


Option = Callable[[Context], Iterator[Edit]]


def logit_bias(draw: Context) -> Iterator[Edit]:
    bias = draw.params.logit_bias
    tokens = bitmasks.known(bias, draw.vocab_size)
    values = [bias[token] for token in tokens]
    yield Edit(
        tokens, BIAS, [v if v == -np.inf else min(max(v, -_LARGEST), _LARGEST) for v in values]
    )


def min_tokens(draw: Context) -> Iterator[Edit]:
    """Holds back the stop tokens, unless nothing else is left, as at the end of a grammar."""
    if len(draw.output) >= draw.params.min_tokens:
        return
    stops = bitmasks.known(draw.params.all_stop_token_ids, draw.vocab_size)
    if draw.permitted is not None:
        banned = bitmasks.of([*stops, *_bad_tokens(draw)], draw.vocab_size)
        if not (draw.permitted & ~banned).any():
            return
    yield Edit(stops, PENALTY, np.inf)


def bad_words(draw: Context) -> Iterator[Edit]:
    yield Edit(_bad_tokens(draw), PENALTY, np.inf)


def _bad_tokens(draw: Context) -> list[int]:
    """Those that would complete a bad word."""
    words = filter(None, draw.params.bad_words_token_ids or ())
    last = {end for *start, end in words if not start or draw.output[-len(start) :] == start}
    return bitmasks.known(last, draw.vocab_size)


def used_by(params: SamplingParams) -> tuple[Option, ...]:
    used: dict[Option, object] = {
        logit_bias: params.logit_bias,
        min_tokens: params.min_tokens,
        bad_words: params.bad_words_token_ids,
    }
    return tuple(option for option, on in used.items() if on)


def merge(edits: Sequence[tuple[int, Edit]], vocab_size: int) -> tuple[np.ndarray, np.ndarray]:
    """From (row, edit) pairs: each edited place in the flattened logits, and its two columns."""
    places, amounts = [], []
    for row, edit in edits:
        columns = np.zeros((len(edit.tokens), 2), dtype=np.float32)
        columns[:, edit.column] = edit.values
        places.append(row * vocab_size + np.asarray(edit.tokens, dtype=np.int64))
        amounts.append(columns)
    unique, inverse = np.unique(np.concatenate(places), return_inverse=True)
    merged = np.zeros((len(unique), 2), dtype=np.float32)
    np.add.at(merged, inverse, np.concatenate(amounts))
    return unique, merged
