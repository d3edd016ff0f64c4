"""The sampler's work on the device. No shape here depends on a value, so each function compiles.

Logits are fp32 `[rows, vocabulary]`, and each option is a `[rows, 1]` column.
"""

import torch

_LOW_32 = 0xFFFFFFFF


def edit(logits: torch.Tensor, places: torch.Tensor, amounts: torch.Tensor) -> None:
    """Apply `edits.merge`'s result in place to flattened logits."""
    bias, repetition, penalty = amounts.unbind(1)
    values = logits.index_select(0, places) + bias
    values = torch.where(values > 0, values / (1 + repetition), values * (1 + repetition))
    logits.index_copy_(0, places, values - penalty)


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


def draw(logits: torch.Tensor, keys: torch.Tensor, random: torch.Tensor) -> torch.Tensor:
    """Sample the `random` rows by the Gumbel-max trick, and take the others' maximum.

    The noise is a hash of the token and the row's two 32-bit `keys`, not a generator's stream, so
    it does not depend on the row's place or on its neighbours. No product overflows 63 bits.
    """
    x = torch.arange(logits.shape[1], device=logits.device) * 0x3C6EF372 + keys[:, :1]
    x = ((x ^ (x >> 16)) & _LOW_32) * 0x21F0AAAD & _LOW_32
    x = (x ^ (x >> 15) ^ keys[:, 1:]) * 0x735A2D97 & _LOW_32
    x = (x ^ (x >> 15)) * 0x2C1B3C6D & _LOW_32
    # An unlikely token wins by a value near 0, which is where fp32 is finest.
    uniform = ((x.float() + 0.5) * 2.0**-32).clamp_max(1 - 2.0**-24)
    return (logits - random * (-torch.log1p(-uniform)).log()).argmax(-1)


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
    best = torch.nn.functional.pad(best, (0, named.shape[1] - best.shape[1]))
    ids = torch.cat((tokens.unsqueeze(1), torch.where(named < 0, best, named)), dim=1)
    values = scores.gather(1, ids)
    ranks = (scores >= values[:, :1]).sum(-1, keepdim=True)
    return torch.cat((ranks.float(), ids.float(), values), dim=1)
