"""Makes a pass's masks on the device, from the few numbers that the host sends."""

import torch


def for_decode(
    owners: torch.Tensor,
    lasts: torch.Tensor,
    firsts: torch.Tensor | None,
    rows: torch.Tensor,
    block_size: int,
    dtype: torch.dtype,
) -> tuple[torch.Tensor, dict[torch.dtype, torch.Tensor]]:
    """`DecodeMetadata`'s unseen and ownership. Only the length of `rows` counts.

    `firsts` and `lasts` are the places that a block's row sees, counted from the block's start.
    """
    places = torch.arange(block_size, dtype=torch.int32, device=owners.device)
    unseen = places > lasts if firsts is None else (places > lasts) | (places < firsts)
    ownership = {
        each: owners.new_zeros(len(rows) + 1, len(owners), dtype=each).scatter_(0, owners[None], 1)
        for each in dict.fromkeys((torch.float32, dtype))
    }
    return unseen, {each: one_hot[:-1] for each, one_hot in ownership.items()}


def for_prefill(
    keys: torch.Tensor, firsts: torch.Tensor, lasts: torch.Tensor, dtype: torch.dtype
) -> torch.Tensor:
    """The bias by which each query sees the keys at the positions from its first to its last."""
    unseen = (keys.mT > lasts) | (keys.mT < firsts)
    return torch.zeros_like(unseen, dtype=dtype).masked_fill_(unseen, -torch.inf)
