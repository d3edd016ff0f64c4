"""The sampler's work on the device. No shape here depends on a value, so each kernel compiles.

Logits are fp32 `[rows, vocabulary]`, and each option is a `[rows, 1]` column.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch.nn.functional import pad

from hpu_runtime.ops.gather import rows_of

# An edited logit stays below this, so that it is still finite at the lowest temperature.
_LARGEST_LOGIT = 1e33
# How many flags one fp32 number carries to the host.
FLAGS_PER_NUMBER = 16
_LEADERS = (64, 256, 2048, 16384)
# Ordering this many tokens costs less than a search.
_SMALL_VOCABULARY = 2048
# Further below the best logit, a million tokens together are less than fp32 can add to a sum.
_DEEPEST_GAP = 32.0
# These leave 2**-24, and logits that are closer than that have one probability in fp32.
_HALVINGS = 29


def edit(logits: torch.Tensor, places: torch.Tensor, amounts: torch.Tensor) -> None:
    """Apply `edits.merge`'s result in place to flattened logits."""
    bias, penalty = amounts.unbind(1)
    values = logits.index_select(0, places) + bias
    logits.index_copy_(0, places, values.clamp_max(_LARGEST_LOGIT) - penalty)


def tally(table: torch.Tensor, places: torch.Tensor, amounts: torch.Tensor) -> None:
    """Add to places of a flat table. Only those that get 0 may be repeated."""
    table.index_copy_(0, places, table.index_select(0, places) + amounts)


def penalize(
    logits: torch.Tensor, table: torch.Tensor, ids: torch.Tensor, penalties: torch.Tensor
) -> torch.Tensor:
    """`ids` has each row's slot in `penalties.Penalties`' table, and then its drafts."""
    tallies = rows_of(table.view(-1, logits.shape[1]), ids[:, 0])
    tokens = torch.arange(logits.shape[1], dtype=torch.int32, device=logits.device)
    for draft in ids[:, 1:].unbind(1):
        tallies = tallies + 2 * (tokens == draft.unsqueeze(1))
    repetition, presence, frequency = penalties.unsqueeze(2).unbind(1)
    repeated = torch.where(logits > 0, logits / repetition, logits * repetition)
    logits = torch.where(tallies > 0, repeated.clamp_max(_LARGEST_LOGIT), logits)
    return logits - frequency * (tallies >> 1) - presence * (tallies > 1)


def restrict(logits: torch.Tensor, bitmask: torch.Tensor) -> torch.Tensor:
    shifts = torch.arange(32, dtype=torch.int32, device=logits.device)
    bits = ((bitmask.unsqueeze(-1) >> shifts) & 1).flatten(1)
    return logits.masked_fill(bits[:, : logits.shape[1]] == 0, -torch.inf)


def keep_leaders(
    logits: torch.Tensor,
    min_p: torch.Tensor,
    top_k: torch.Tensor,
    top_p: torch.Tensor,
    places: torch.Tensor,
) -> torch.Tensor:
    """Min-p, top-k and top-p, by the `len(places)` best logits. `places` counts from 0.

    They must hold each row's top k, unless that is the whole vocabulary and top-p is 1.
    """
    leaders = logits.topk(places.shape[0], dim=-1).values
    best = leaders[:, :1]
    kth = leaders.masked_fill(places >= top_k, torch.inf).amin(-1, keepdim=True)
    mass = (logits - best).exp()
    dropped = (mass < min_p) | ((logits < kth) & (top_k < logits.shape[1]))
    # Tokens that tie with the k-th count towards the whole, also those beyond the leaders.
    wanted = top_p * mass.masked_fill(dropped, 0).sum(-1, keepdim=True)
    leading_mass = (leaders - best).exp()
    needless = leading_mass.cumsum(-1) - leading_mass >= wanted
    least = leaders.masked_fill(needless, torch.inf).amin(-1, keepdim=True).minimum(best)
    return logits.masked_fill(dropped | ((logits < least) & (top_p < 1)), -torch.inf)


def keep_nucleus(logits: torch.Tensor, top_p: torch.Tensor) -> torch.Tensor:
    """Top-p over any number of tokens, by a binary search for the least logit that is needed."""
    gaps = logits - logits.amax(-1, keepdim=True)
    mass = gaps.exp()
    wanted = top_p * mass.sum(-1, keepdim=True)
    floor = torch.full_like(wanted, -_DEEPEST_GAP)
    for halving in range(1, 1 + _HALVINGS):
        trial = floor + _DEEPEST_GAP / 2**halving
        enough = (mass * (gaps >= trial)).sum(-1, keepdim=True) >= wanted
        floor = torch.where(enough, trial, floor)
    return logits.masked_fill((gaps < floor) & (top_p < 1), -torch.inf)


class Truncation(NamedTuple):
    """The two stages of `truncate`, which its caller may have compiled."""

    leaders: Callable[..., torch.Tensor] = keep_leaders
    nucleus: Callable[..., torch.Tensor] = keep_nucleus


def leader_counts(vocabulary: int) -> list[int]:
    """How many of the best logits a step may take. Each count is a recipe of its own."""
    return [*(count for count in _LEADERS if 4 * count <= vocabulary), vocabulary]


def truncate(
    logits: torch.Tensor,
    min_p: torch.Tensor,
    top_k: torch.Tensor,
    top_p: torch.Tensor,
    stages: Truncation = Truncation(),  # noqa: B008  It is immutable.
) -> torch.Tensor:
    """Min-p, then top-k, then top-p over what is left. Tokens that tie stay together.

    These options are on the host, since they decide what runs. A row without top-k has the
    vocabulary's size there. Its top-p is searched for: to learn whether some number of leaders
    holds the nucleus, the host would have to wait for the step.
    """
    vocabulary = logits.shape[1]
    searched = (top_k >= vocabulary) & (top_p < 1) & (vocabulary > _SMALL_VOCABULARY)
    bounded = ~searched & ((top_k < vocabulary) | (top_p < 1))
    to_device = partial(torch.Tensor.to, device=logits.device, non_blocking=True)
    if bounded.any() or min_p.any():
        needed = int((top_k * bounded).max())
        count = next(each for each in leader_counts(vocabulary) if each >= min(needed, vocabulary))
        options = (min_p, top_k, top_p.masked_fill(searched, 1), torch.arange(count, device="cpu"))
        logits = stages.leaders(logits, *map(to_device, options))
    if searched.any():
        logits = stages.nucleus(logits, to_device(top_p.masked_fill(~searched, 1)))
    return logits


def perturb(logits: torch.Tensor, keys: torch.Tensor, random: torch.Tensor) -> torch.Tensor:
    """Add Gumbel noise to the `random` rows, so that their maximum is a sample.

    The noise is a hash of the token and the row's two `keys`, not a generator's stream, so it does
    not depend on the row's place or on its neighbours. A card runs int64 arithmetic in 32 bits,
    where products wrap around but sums saturate. So the hash is in int32, and has no sum.
    """
    x = torch.arange(logits.shape[1], dtype=torch.int32, device=logits.device)
    x = (x * 0x3C6EF373) ^ keys[:, :1]
    x = _fold(x, 16) * 0x21F0AAAD
    x = (_fold(x, 15) ^ keys[:, 1:]) * 0x735A2D97
    x = _fold(_fold(x, 15) * 0x2C1B3C6D, 16) & 0x7FFFFFFF
    # An unlikely token wins by a value near 0, which is where fp32 is finest.
    uniform = ((x.float() + 0.5) * 2.0**-31).clamp_max(1 - 2.0**-24)
    return logits - random * (-torch.log1p(-uniform)).log()


def _fold(x: torch.Tensor, bits: int) -> torch.Tensor:
    """Mix the high bits into the low ones. The mask drops what a signed shift brings in."""
    return x ^ ((x >> bits) & ((1 << (32 - bits)) - 1))


def choose(raw: torch.Tensor, scores: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Each row's best token, and that token packed with how many of the `raw` logits are NaN.

    A row whose best score is infinite has no distribution either, and counts as one NaN.
    """
    tokens = _in_range(scores.argmax(-1, keepdim=True), scores)
    undefined = ~scores.gather(1, tokens).isfinite()
    nans = raw.isnan().sum(-1, keepdim=True, dtype=torch.float32)
    return tokens.flatten(), torch.cat((tokens.float(), nans.maximum(undefined.float())), dim=1)


def _in_range(tokens: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
    """A card does not say which index it picks among NaNs."""
    return tokens.clamp(0, scores.shape[1] - 1)


def candidates(logits: torch.Tensor) -> torch.Tensor:
    """A flag for each token that can be sampled, packed into numbers from the lowest bit up."""
    flags = pad(logits.isfinite().float(), (0, -logits.shape[1] % FLAGS_PER_NUMBER))
    worth = 2.0 ** torch.arange(FLAGS_PER_NUMBER, dtype=torch.float32, device=logits.device)
    return (flags.unflatten(1, (-1, FLAGS_PER_NUMBER)) * worth.round()).sum(-1)


def rank(
    scores: torch.Tensor, tokens: torch.Tensor, named: torch.Tensor, normalize: bool
) -> torch.Tensor:
    """Each row's token with its rank and score, then the best tokens with theirs.

    `named`, `[rows, width]`, replaces the best tokens where it is not -1. The result packs the
    rank, `1 + width` ids and as many scores into one fp32 tensor, to be read in one transfer.
    """
    if normalize:
        scores = scores.log_softmax(-1)
    best = scores.topk(min(named.shape[1], scores.shape[1]), dim=-1).indices
    best = pad(_in_range(best, scores), (0, named.shape[1] - best.shape[1]))
    listed = best * (named < 0) + named.clamp_min(0)  # A card miscompiles `where` on integers.
    ids = torch.cat((tokens.unsqueeze(1), listed), dim=1)
    values = scores.gather(1, ids)
    ranks = (scores >= values[:, :1]).sum(-1, keepdim=True)
    return torch.cat((ranks.float(), ids.float(), values), dim=1)
