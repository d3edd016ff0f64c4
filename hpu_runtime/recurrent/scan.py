"""The recurrence of Mamba 2 and of the gated delta rule, in fp32 and on static shapes.

For each head, a token decays the state `S`, adds `u` times its key, and reads `S` with its query:

    S = exp(log_decay) * S;    S += outer(u, key);    output = S @ query

For Mamba 2, `u` is the value. For the delta rule it is `beta * (value - S @ key)`.
"""

from typing import NamedTuple

import torch
from torch.nn.functional import pad

# Within a chunk, all tokens are worked out at once by matrix products. A power of two.
_CHUNK = 64
# The product of three such numbers, summed over any head, still fits in fp32.
_LARGEST = 2.0**36


class Terms(NamedTuple):
    """Each is `[tokens, heads, width]`. Queries and keys may have fewer heads, which repeat."""

    query: torch.Tensor
    key: torch.Tensor
    value: torch.Tensor
    log_decay: torch.Tensor  # Of width 1.
    beta: torch.Tensor | None = None  # Of width 1.

    def at(self, tokens: torch.Tensor) -> "Terms":
        return Terms(*(x.index_select(0, tokens) for x in self if x is not None))

    def for_each_head(self) -> list[torch.Tensor]:
        heads = self.value.shape[1]
        return [
            x.unsqueeze(2).expand(-1, -1, heads // x.shape[1], -1).flatten(1, 2)
            for x in self
            if x is not None
        ]


def step(terms: Terms, state: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """One token for each of the states, `[batch, heads, value, key]`."""
    query, key, added, log_decay, *beta = (x.unsqueeze(3) for x in terms.for_each_head())
    state = state * log_decay.exp()
    if beta:
        added = beta[0] * (added - state @ key)
    state = state + added * key.mT
    return (state @ query).squeeze(3), state


def sequences(
    terms: Terms, state: torch.Tensor, lengths: torch.Tensor, nan: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """A padded sequence for each of the states. Padding leaves a state as it is.

    A product hides later tokens by a weight of zero, and zero times NaN is NaN. So a token that
    overflowed is left out like padding, and only it, what follows it and the state become NaN.
    """
    parts = [x.unflatten(0, (len(state), -1)) for x in terms.for_each_head()]
    length = parts[0].shape[1]
    sound = torch.stack([(x.abs() <= _LARGEST).flatten(2).all(2) for x in parts]).all(0)
    real = torch.arange(length, device=state.device) < lengths.unsqueeze(1)
    spoiled = (real & ~sound).cumsum(1, dtype=torch.int32) > 0
    left_out = ~(real & sound)[..., None, None]

    size = min(_CHUNK, 1 << (length - 1).bit_length())
    chunked = [
        pad(x.masked_fill(left_out, 0), (0, 0, 0, 0, 0, -length % size))
        .unflatten(1, (-1, size))
        .permute(1, 0, 3, 2, 4)
        for x in parts
    ]
    output, state = _chunks(state, *chunked)
    # From permuted inputs, `where` gives other strides at run time than while it is traced.
    output = output.permute(1, 0, 3, 2, 4).contiguous().flatten(1, 2)[:, :length]
    return (
        torch.where(spoiled[..., None, None], nan, output).flatten(0, 1),
        torch.where(spoiled[:, -1].view(-1, 1, 1, 1), nan, state),
    )


def _chunks(
    state: torch.Tensor,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    log_decay: torch.Tensor,
    beta: torch.Tensor | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """The terms, and the output, are `[chunks, batch, heads, size, width]`."""
    places = torch.arange(query.shape[3], device=state.device)
    total = log_decay.cumsum(3)
    # What is left at each token of what an earlier one added, and of the state before the chunk.
    between = (total - total.mT).masked_fill(places.unsqueeze(1) < places, -torch.inf).exp()
    left = total.exp()
    erased = None
    if beta is not None:
        # Each `u` depends on those before it, which makes a triangular system of equations.
        solution = _inverse((beta * key) @ key.mT * between, places)
        value, erased = solution @ (beta * value), solution @ (beta * left * key)
    to_end = key * (total[..., -1:, :] - total).exp()

    states, added = [], []
    for chunk in range(len(query)):
        states.append(state)
        added.append(value[chunk] if erased is None else value[chunk] - erased[chunk] @ state.mT)
        state = state * left[chunk, ..., -1:, :] + added[-1].mT @ to_end[chunk]
    within = (query @ key.mT * between) @ torch.stack(added)
    return within + (query * left) @ torch.stack(states).mT, state


def _inverse(lower: torch.Tensor, places: torch.Tensor) -> torch.Tensor:
    """Of the matrices that have ones on the diagonal and `lower` below it.

    A card has no triangular solve. This inverts diagonal blocks of doubling size, which unlike a
    series of powers loses no precision when keys are alike.
    """
    rows, columns = places.unsqueeze(1), places
    inverse = (rows == columns).to(lower.dtype).expand_as(lower)
    for level in range(len(places).bit_length() - 1):
        joins = ((rows >> level) == (columns >> level) + 1) & ((rows >> level) & 1 == 1)
        inverse = inverse - inverse @ lower.masked_fill(~joins, 0) @ inverse
    return inverse
