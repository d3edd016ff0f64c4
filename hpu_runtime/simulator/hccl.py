"""The `hccl` backend of torch.distributed: gloo, on host aliases of the device's tensors."""

import functools
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch.utils._pytree import tree_leaves, tree_map_only

from . import card

_libraries: list[torch.library.Library] = []


def register() -> None:
    # For `hpu` only, so that a host tensor in an hccl group fails as it does on a card.
    dist.Backend.register_backend("hccl", _create_backend, devices=["hpu"])
    library = torch.library.Library("c10d", "IMPL")
    _libraries.append(library)
    for qualified in torch._C._dispatch_get_all_op_names():
        namespace, _, name = qualified.partition("::")
        if namespace == "c10d" and torch._C._dispatch_has_kernel_for_dispatch_key(qualified, "CPU"):
            library.impl(name, functools.partial(_run_on_host, name), "HPU")


def _create_backend(store: dist.Store, rank: int, size: int, timeout: timedelta) -> Any:
    return dist.ProcessGroupGloo(store, rank, size, timeout)


def _run_on_host(name: str, *args: Any, **kwargs: Any) -> Any:
    if "allgather" in name and card.current().strict:
        _refuse_empty(args)
    originals: dict[int, torch.Tensor] = {}

    def to_host(value: torch.Tensor | torch.ScriptObject) -> torch.Tensor | torch.ScriptObject:
        if not isinstance(value, torch.Tensor):
            is_group = value._type().name() == "ProcessGroup"  # type: ignore[attr-defined]
            return _host_group(dist.ProcessGroup.unbox(value)).boxed() if is_group else value
        if value.device.type != "hpu":
            raise RuntimeError(f"hccl takes hpu tensors, but {name} got one on {value.device}")
        alias = torch.ops.hpu_simulator.host_alias(value.detach())
        originals[id(alias)] = value
        return alias

    # gloo's threads write the results, and are not in inference mode even if the caller is.
    with torch.inference_mode(False):
        args, kwargs = tree_map_only((torch.Tensor, torch.ScriptObject), to_host, (args, kwargs))
        result = getattr(torch.ops.c10d, name)(*args, **kwargs)
    return tree_map_only(torch.Tensor, lambda alias: originals[id(alias)], result)


def _refuse_empty(args: object) -> None:
    if any(isinstance(each, torch.Tensor) and not each.numel() for each in tree_leaves(args)):
        raise RuntimeError(f"An all-gather of nothing ends a card's process.{card.STRICT_NOTE}")


def _host_group(group: dist.ProcessGroup) -> dist.ProcessGroup:
    """A group that offers `group`'s connections to host tensors."""
    twin = dist.ProcessGroup(dist.HashStore(), group.rank(), group.size())
    gloo = dist.ProcessGroup.BackendType.GLOO
    twin._register_backend(torch.device("cpu"), gloo, group._get_backend(torch.device("hpu")))
    twin._set_default_backend(gloo)
    return twin
