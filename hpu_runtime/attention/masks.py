"""Makes a pass's masks on the device, from the few numbers that the host sends."""

import torch


def for_decode(
    by_block: torch.Tensor, rows: torch.Tensor, block_size: int, dtype: torch.dtype
) -> tuple[torch.Tensor, torch.Tensor, dict[torch.dtype, torch.Tensor]]:
    """`DecodeMetadata`'s distance, unseen and ownership. Only the length of `rows` counts.

    `by_block` has, for each block: its first key's distance, the furthest that is seen, its owner.
    """
    first, furthest, owners = by_block[:, :, None, None, None].unbind(1)
    distance = first - torch.arange(block_size, dtype=torch.int32, device=by_block.device)
    numbers = torch.arange(len(rows), dtype=torch.int32, device=by_block.device)
    ownership = numbers.unsqueeze(1) == owners.flatten()
    by_dtype = {each: ownership.to(each) for each in (torch.float32, dtype)}
    return distance, (distance < 0) | (distance > furthest), by_dtype


def for_prefill(
    keys: torch.Tensor, firsts: torch.Tensor, lasts: torch.Tensor, dtype: torch.dtype
) -> torch.Tensor:
    """The bias by which each query sees the keys at the positions from its first to its last."""
    unseen = (keys.mT > lasts) | (keys.mT < firsts)
    return torch.zeros_like(unseen, dtype=dtype).masked_fill_(unseen, -torch.inf)
