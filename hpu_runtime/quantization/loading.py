"""Takes a format's tensors from the checkpoint to a `Weight`. Experts' names have a `prefix`."""

from collections.abc import Callable, Sequence

import torch
from torch import nn

from hpu_runtime.quantization.formats.format import Format, Stored
from hpu_runtime.quantization.weight import Weight

#: vLLM's: it takes a parameter, the checkpoint's tensor, and where in the parameter that belongs.
Loader = Callable[..., object]


def loaders(format: Format, layer: nn.Module, prefix: str, load: Loader) -> dict[str, Loader]:
    """For each stored tensor, what its parameter is to be loaded by."""

    def reshaping(stored: Stored) -> Loader:
        def loader(
            param: nn.Parameter, loaded_weight: torch.Tensor, *args: object, **kwargs: object
        ) -> object:
            assert stored.reshape is not None
            return load(param, stored.reshape(loaded_weight), *args, **kwargs)

        return loader

    def quantizing(
        param: nn.Parameter, loaded_weight: torch.Tensor, *args: object, **kwargs: object
    ) -> object:
        assert format.quantize is not None
        # The experts' loader also takes the tensor's name, by which it tells scales from weights.
        if prefix and not kwargs.pop("weight_name", None):
            args = args[1:]
        for name, tensor in format.quantize(loaded_weight.to(param.device)).items():
            named = [prefix + name] if prefix else []
            result = load(layer.get_parameter(prefix + name), tensor, *named, *args, **kwargs)
        return result

    found = {each.name: reshaping(each) if each.reshape else load for each in format.stored}
    return found | {"weight": quantizing} if format.quantize else found


def accept_unused(format: Format, layer: nn.Module, prefix: str) -> None:
    for name in format.unused:
        sink = nn.Parameter(torch.empty(0), requires_grad=False)
        sink.weight_loader = lambda *args, **kwargs: True  # type: ignore[attr-defined]
        layer.register_parameter(prefix + name, sink)


def take_weight(
    format: Format, layer: nn.Module, prefix: str, name: str, widths: Sequence[int]
) -> Weight:
    """The layer's parameters are left empty, so that the card holds each weight once."""
    parameters = {each.name: layer.get_parameter(prefix + each.name) for each in format.stored}
    tensors = {key: parameter.data for key, parameter in parameters.items()}
    format.require_loaded(name, tensors)
    weight = format.weight(tensors, widths)
    for parameter in parameters.values():
        parameter.data = parameter.data.new_empty(0)
    return weight
