"""Gives the card's memory back while an engine sleeps.

It empties the tensors' storage and later refills it, so views and compiled graphs stay valid.
"""

from collections.abc import Iterable, Iterator

import torch
from torch import nn

from hpu_runtime.quantization.weight import Weight
from hpu_runtime.runner.runner import Runner


class _Emptied:
    def __init__(self, tensor: torch.Tensor, keep: bool) -> None:
        self._storage = tensor.untyped_storage()
        self._bytes = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(self._storage)
        self._saved = self._bytes.cpu() if keep else None
        self._storage.resize_(0)

    def refill(self) -> None:
        self._storage.resize_(len(self._bytes))
        if self._saved is None:
            self._bytes.zero_()
        else:
            self._bytes.copy_(self._saved)


def _weights(module: nn.Module) -> Iterator[torch.Tensor]:
    """What a checkpoint can bring back. Other buffers are small, and stay on the card."""
    yield from module.parameters()
    for each in module.modules():
        if isinstance(each, Weight):
            yield from each.buffers()


class Sleeper:
    def __init__(self) -> None:
        self._emptied: dict[str, list[_Emptied]] = {"weights": [], "kv_cache": []}

    def sleep(self, runner: Runner, level: int) -> None:
        """At level 2 the target's weights are lost, and must be loaded again."""
        torch.hpu.synchronize()
        self._empty("kv_cache", runner.caches.pools, keep=False)
        for model in runner.models:
            self._empty("weights", _weights(model.module), level == 1 or model is not runner.model)

    def _empty(self, tag: str, tensors: Iterable[torch.Tensor], keep: bool) -> None:
        for tensor in tensors:
            if tensor.untyped_storage().nbytes():  # Several may share one.
                self._emptied[tag].append(_Emptied(tensor, keep))

    def wake_up(self, tags: list[str] | None) -> None:
        for tag in self._emptied.keys() & (tags or self._emptied):
            while self._emptied[tag]:
                self._emptied[tag].pop().refill()
