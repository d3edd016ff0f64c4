"""A pass's token ids."""

import torch

from hpu_runtime.batch.passes import Pass
from hpu_runtime.batch.requests import FIRST_AWAITED
from hpu_runtime.compiler import Compiler
from hpu_runtime.transfer import DEVICE, upload


class Tokens:
    def ids(self, batch: Pass) -> torch.Tensor:
        return upload(batch.tokens())


class HeldTokens(Tokens):
    """Takes the tokens that the host still awaits from the device.

    They are kept in one buffer, so that no shape depends on the batch of the step before.
    """

    def __init__(self, rows: int, compiler: Compiler) -> None:
        self._held = torch.zeros(rows, dtype=torch.int64, device=DEVICE)
        self._hold, self._look_up = compiler(_hold), compiler(_look_up)

    def hold(self, tokens: torch.Tensor) -> None:
        self._hold(self._held, tokens)

    def ids(self, batch: Pass) -> torch.Tensor:
        if not batch.shape.decode:
            return super().ids(batch)
        return self._look_up(upload(batch.marked_tokens()), self._held)


def _hold(held: torch.Tensor, tokens: torch.Tensor) -> None:
    held.index_copy_(0, torch.arange(len(tokens), device=held.device), tokens)


def _look_up(ids: torch.Tensor, held: torch.Tensor) -> torch.Tensor:
    rows = FIRST_AWAITED - ids
    # An awaited token's mark is negative. A card miscompiles `where` on integers.
    return held.index_select(0, rows.clamp_min(0)) * (rows >= 0) + ids.clamp_min(0)
