"""The sampler's work on the device. No shape here depends on a value, so each function compiles.

Logits are fp32 `[rows, vocabulary]`, and each option is a `[rows, 1]` column.
"""

import torch
from torch.nn.functional import pad

# An edited logit stays below this, so that it is still finite at the lowest temperature.
_LARGEST_LOGIT = 1e33
# How many flags one fp32 number carries to the host.
FLAGS_PER_NUMBER = 16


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
    tallies = table.view(-1, logits.shape[1]).index_select(0, ids[:, 0])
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


def truncate(
    logits: torch.Tensor, min_p: torch.Tensor, top_k: torch.Tensor, top_p: torch.Tensor
) -> torch.Tensor:
    """Min-p, then top-k, then top-p over what is left. Tokens that tie stay together."""
    ordered = logits.sort(dim=-1, descending=True).values
    relative = (ordered - ordered[:, :1]).exp()
    keep = (relative >= min_p) & (ordered >= ordered.gather(1, top_k - 1))
    mass = relative * keep
    before = mass.cumsum(-1) - mass
    keep &= (before < top_p * mass.sum(-1, keepdim=True)) | (top_p >= 1)
    least = ordered.masked_fill(~keep, torch.inf).amin(-1, keepdim=True)
    return logits.masked_fill(logits < torch.minimum(least, ordered[:, :1]), -torch.inf)


def perturb(logits: torch.Tensor, keys: torch.Tensor, random: torch.Tensor) -> torch.Tensor:
    """Add Gumbel noise to the `random` rows, so that their maximum is a sample.

    The noise is a hash of the token and the row's two `keys`, not a generator's stream, so it does
    not depend on the row's place or on its neighbours. It is in int32, whose products wrap around,
    because a card runs int64 arithmetic in 32 bits.
    """
    x = torch.arange(logits.shape[1], dtype=torch.int32, device=logits.device)
    x = x * 0x3C6EF373 + keys[:, :1]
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
    ids = torch.cat((tokens.unsqueeze(1), torch.where(named < 0, best, named)), dim=1)
    values = scores.gather(1, ids)
    ranks = (scores >= values[:, :1]).sum(-1, keepdim=True)
    return torch.cat((ranks.float(), ids.float(), values), dim=1)
