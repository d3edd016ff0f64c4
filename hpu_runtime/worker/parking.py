"""Takes tensors off the card, and brings them back.

It empties their storage and later refills it, so views and compiled graphs stay valid.
"""

from collections.abc import Iterable, Iterator

import torch
from torch import nn

from hpu_runtime.quantization.weight import Weight

#: A byte that reads as NaN in every float format. Weights that are lost must not give answers.
POISON = 0xFF


def weights_of(module: nn.Module) -> Iterator[torch.Tensor]:
    """What a checkpoint can bring back. Other buffers are small, and stay on the card."""
    yield from module.parameters()
    for each in module.modules():
        if isinstance(each, Weight):
            yield from each.buffers()


def storage_id(tensor: torch.Tensor) -> int:
    """The same for all views of one storage, also while it is empty."""
    return tensor.untyped_storage()._cdata


def bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    """Its whole storage."""
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


class Parking:
    def __init__(self) -> None:
        #: By storage: its bytes, and their copy on the host or the value that replaces them.
        self._parked: dict[int, tuple[torch.Tensor, torch.Tensor | int]] = {}

    def __bool__(self) -> bool:
        return bool(self._parked)

    def park(self, tensors: Iterable[torch.Tensor], fill: int | None = None) -> None:
        """With a `fill`, their contents are lost, and they come back as that byte."""
        for tensor in tensors:
            storage = tensor.untyped_storage()
            if storage.nbytes():  # Several may share one.
                view = bytes_of(tensor)
                self._parked[storage_id(tensor)] = view, view.cpu() if fill is None else fill
                storage.resize_(0)

    def size_of(self, tensor: torch.Tensor) -> int:
        """The bytes that its storage has when it is on the card."""
        parked = self._parked.get(storage_id(tensor))
        return len(parked[0]) if parked else tensor.untyped_storage().nbytes()

    def vacate(self, tensor: torch.Tensor) -> None:
        """Give the tensor its memory again, without its contents."""
        if parked := self._parked.pop(storage_id(tensor), None):
            tensor.untyped_storage().resize_(len(parked[0]))

    def bring_back(self) -> None:
        while self._parked:
            _, (view, contents) = self._parked.popitem()
            view.untyped_storage().resize_(len(view))
            if isinstance(contents, int):
                view.fill_(contents)
            else:
                view.copy_(contents)
