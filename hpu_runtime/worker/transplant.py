"""Moves the values of one model into another that was built alike."""

import torch
from torch import nn

from hpu_runtime.worker.parking import Parking, bytes_of, storage_id, weights_of


class Contents:
    """All that a loaded model's layers hold: weights, and whatever was derived from them."""

    def __init__(self, model: nn.Module) -> None:
        self._model = model
        #: The layer and the attribute. Values are looked up late, as a layer may replace one.
        self._places = {
            f"{path}.{name}".lstrip("."): (layer, name)
            for path, layer in model.named_modules(remove_duplicate=False)
            for name, value in {**vars(layer), **layer._parameters, **layer._buffers}.items()
            if isinstance(value, float) or (isinstance(value, torch.Tensor) and value.numel())
        }

    def _value(self, name: str) -> torch.Tensor | float:
        return getattr(*self._places[name])

    def require_room_for(self, other: "Contents", parking: Parking) -> None:
        """Raises ValueError unless each of its tensors lies in memory as the `other`'s does."""
        for name in sorted(self._places.keys() ^ other._places.keys()):
            raise ValueError(f"Only one of the checkpoint and the running model has {name}.")
        sources: dict[int, int] = {}
        for name in self._places:
            old, new = self._value(name), other._value(name)
            if not (isinstance(old, torch.Tensor) and isinstance(new, torch.Tensor)):
                continue
            source = sources.setdefault(storage_id(old), storage_id(new))
            if _layout(old, parking) != _layout(new, parking) or source != storage_id(new):
                raise ValueError(f"{name} would not have the form that it has now.")

    def take(self, other: "Contents", parking: Parking) -> None:
        """Each of the other's weights is freed as it moves, so the card holds the model once."""
        large, moved = set(map(storage_id, weights_of(other._model))), set()
        for name, (layer, attribute) in self._places.items():
            old, new = self._value(name), other._value(name)
            if not (isinstance(old, torch.Tensor) and isinstance(new, torch.Tensor)):
                setattr(layer, attribute, new)
            elif storage_id(new) != storage_id(old) and storage_id(new) not in moved:
                moved.add(storage_id(new))
                parking.vacate(old)
                bytes_of(old).copy_(bytes_of(new))
                if storage_id(new) in large:
                    torch.hpu.synchronize()  # type: ignore[attr-defined]
                    new.untyped_storage().resize_(0)


def _layout(tensor: torch.Tensor, parking: Parking) -> tuple[object, ...]:
    form = (tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset())
    return *form, parking.size_of(tensor)
