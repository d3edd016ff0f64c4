"""Loads MiniMax-M3 from the maker's checkpoint, or from one that transformers has saved."""

import re
from collections.abc import Iterable, Iterator

import torch
from torch import nn
from vllm.model_executor.model_loader.weight_utils import (
    default_weight_loader,
    maybe_remap_kv_scale_name,
)
from vllm.model_executor.models.utils import is_pp_missing_parameter

Weights = Iterable[tuple[str, torch.Tensor]]

FUSED = {"qkv_proj": ["q_proj", "k_proj", "v_proj"], "gate_up_proj": ["gate_proj", "up_proj"]}
_SHARDS: dict[str, tuple[str, str | int]] = {
    **{f"{part}_proj": ("qkv_proj", part) for part in "qkv"},
    "gate_proj": ("gate_up_proj", 0),
    "up_proj": ("gate_up_proj", 1),
}
_EXPERT = re.compile(r"(.*\.experts)\.(\d+)\.(w[123])\.(\w+)")
# From transformers' names to the maker's.
_RENAMES = (
    (r"\.mlp\.gate\.(e_score_correction_bias)", r".block_sparse_moe.\1"),
    (r"\.mlp\.(experts|gate|shared_experts)\.", r".block_sparse_moe.\1."),
    (r"\.block_sparse_moe\.(\w+_proj)\.", r".mlp.\1."),  # Some releases misname a dense layer.
    (r"\.indexer\.", ".index_"),
)


def load(model: nn.Module, weights: Weights) -> set[str]:
    parameters, loaded = dict(model.named_parameters(remove_duplicate=False)), set()
    for name, tensor in _in_the_makers_form(weights):
        if "mtp." in name or is_pp_missing_parameter(name, model):
            continue
        name = maybe_remap_kv_scale_name(name, parameters)
        if name is None:
            continue
        target, place = _destination(name)
        if target not in parameters:
            raise ValueError(f"MiniMax-M3 has no place for the checkpoint's tensor {name}.")
        parameter = parameters[target]
        getattr(parameter, "weight_loader", default_weight_loader)(parameter, tensor, *place)
        loaded.add(target)
    return loaded


def _destination(name: str) -> tuple[str, tuple[object, ...]]:
    """The parameter, and what its loader must know of the tensor's place in it."""
    if expert := _EXPERT.fullmatch(name):
        layer, number, part, kind = expert.groups()
        target = f"{layer}.routed_experts.{'w2' if part == 'w2' else 'w13'}_{kind}"
        return target, (target, part, int(number))
    *outer, module, kind = name.split(".")
    if module not in _SHARDS:
        return name, ()
    fused, shard = _SHARDS[module]
    return ".".join([*outer, fused, kind]), (shard,)


def _in_the_makers_form(weights: Weights) -> Iterator[tuple[str, torch.Tensor]]:
    """transformers stacks the experts, and fuses each gate with its up projection."""
    for name, tensor in weights:
        for old, new in _RENAMES:
            name = re.sub(old, new, name)
        layer, _, last = name.rpartition(".")
        if last in ("gate_up_proj", "down_proj"):
            parts = ("w1", "w3") if last == "gate_up_proj" else ("w2",)
            for number, matrix in enumerate(tensor):
                for part, rows in zip(parts, matrix.chunk(len(parts)), strict=True):
                    yield f"{layer}.{number}.{part}.weight", rows
        elif layer.endswith(".gate_up_proj"):
            for part, rows in zip(FUSED["gate_up_proj"], tensor.chunk(2), strict=True):
                yield name.replace("gate_up_proj", part), rows
        else:
            yield name, tensor
