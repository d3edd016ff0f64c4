"""Owns the model's weights: loads them, gives them up for sleep, and replaces them whole.

A reload parks the old weights on the host and builds a second model exactly as start-up does. Only
when every rank has all of it does it move into the first one's memory, which the graphs know.
"""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from fnmatch import fnmatch
from typing import TYPE_CHECKING

import torch
from torch import nn
from vllm.config import VllmConfig, set_current_vllm_config
from vllm.model_executor.model_loader import BaseModelLoader, get_model_loader

from hpu_runtime.compat import config as compat
from hpu_runtime.compat import features
from hpu_runtime.worker import coverage, distributed
from hpu_runtime.worker.parking import POISON, Parking, storage_id, weights_of
from hpu_runtime.worker.transplant import Contents

if TYPE_CHECKING:
    from hpu_runtime.worker.checkpoints import NamedTensors, Watching


class Weights:
    def __init__(self, config: VllmConfig) -> None:
        self._config = config
        #: What the first checkpoint loaded, and so every later one must.
        self._expected: coverage.Coverage = {}
        self._lost: list[torch.Tensor] = []
        loader = get_model_loader(config.load_config)
        #: Whether `reload` can work. A loader that builds the model itself cannot be watched.
        self._reloads = features.SLEEP and type(loader).load_model is BaseModelLoader.load_model
        self.module = self._load_watched(loader) if self._reloads else self._load(loader)
        self._contents = Contents(self.module)  # Before adapters wrap its layers.
        self._preserved = _preserved(self.module, config)

    def _load(self, loader: BaseModelLoader) -> nn.Module:
        return loader.load_model(self._config, self._config.model_config)

    def _load_watched(self, inner: BaseModelLoader) -> nn.Module:
        from hpu_runtime.worker import checkpoints, gaps

        config, zeroed = self._config, gaps.Zeroed()
        building = ExitStack()

        def note_first(model: nn.Module, writes: coverage.Writes) -> None:
            building.close()  # Processing the weights may compile, and would trace the mode.
            if config.load_config.load_format == "dummy":
                self._expected = coverage.least_of_any_checkpoint(model)
                return
            self._expected = writes.coverage()
            if gaps.can_be_checked(inner):
                gaps.refuse(model, config.model_config, writes, zeroed)

        self._described = checkpoints.described(config.model_config)
        loader = checkpoints.Watching(inner, note_first)
        with building:
            building.enter_context(zeroed)
            module = self._load(loader)
        loader.let_go()
        return module

    def give_up(self) -> list[torch.Tensor]:
        """The tensors whose contents a deep sleep loses."""
        self._lost = self._replaceable()
        return self._lost

    def _replaceable(self) -> list[torch.Tensor]:
        preserved = set(map(storage_id, self._preserved.values()))
        return [each for each in weights_of(self.module) if storage_id(each) not in preserved]

    @property
    def are_lost(self) -> bool:
        return bool(self._lost)

    def look_for_lost(self) -> None:
        """A worker extension may have loaded them itself, and then no poison is left."""
        floats = (each for each in self._lost if each.is_floating_point() and each.itemsize > 1)
        if not any(each.isnan().any() for each in floats):
            self._lost = []

    def reload(self, tensors: NamedTensors | None, path: str | None) -> None:
        """Raises ValueError on every rank, with the old weights in place, if it fails on any."""
        if not features.SLEEP:
            raise ValueError("Reloading weights needs vLLM 0.26 or later.")
        if not self._reloads:
            raise ValueError(
                "hpu-patches does not support reloading the weights with the load format "
                f"{self._config.load_config.load_format!r}."
            )
        model, parking = self._config.model_config, Parking()
        before = model.model, model.model_weights, model.revision
        torch.hpu.synchronize()  # type: ignore[attr-defined]
        parking.park(self._replaceable(), fill=POISON if self._lost else None)
        if path is not None:
            model.model, model.model_weights, model.revision = str(path), "", None
        fresh, fault = self._build(tensors, parking)
        if fault := distributed.agree(fault):
            model.model, model.model_weights, model.revision = before
            self._discard(fresh)
            parking.bring_back()
            raise ValueError(fault)
        assert fresh is not None
        self._contents.take(Contents(fresh), parking)
        parking.bring_back()
        self._discard(fresh)
        self._lost = []

    def _build(
        self, tensors: NamedTensors | None, parking: Parking
    ) -> tuple[nn.Module | None, str | None]:
        """The second model, as far as it got, and why it cannot be used."""
        from hpu_runtime.worker import checkpoints

        config, loader = self._config, None
        try:
            if tensors is None:
                new = checkpoints.described(config.model_config)
                checkpoints.require_same_model(self._described, new)
            loader = self._loader(tensors)
            with set_current_vllm_config(config), _without_layers(config):
                fresh = self._load(loader)
            self._contents.require_room_for(Contents(fresh), parking)
        except Exception as error:  # The files may hold anything.
            return loader and loader.model, str(error) or repr(error)
        finally:
            if loader is not None:
                loader.let_go()
        return fresh, None

    def _loader(self, tensors: NamedTensors | None) -> Watching:
        from hpu_runtime.worker import checkpoints

        load = self._config.load_config
        if tensors is not None or load.load_format == "dummy":
            load = replace(load, load_format="auto", model_loader_extra_config={})
        inner = get_model_loader(load) if tensors is None else checkpoints.Given(load, tensors)
        inner.enable_weights_track = False  # `_complete` knows what may be left out.
        return checkpoints.Watching(inner, self._complete)

    def _complete(self, fresh: nn.Module, writes: coverage.Writes) -> None:
        found = writes.coverage()
        for name, weight in self._preserved.items():
            if not found[name]:
                fresh.get_parameter(name).data.copy_(weight)
                found[name] = weight.numel()
        coverage.require(self._expected, found)

    def _discard(self, fresh: nn.Module | None) -> None:
        """Free its memory now, whoever may still refer to it."""
        from vllm.model_executor.model_loader.reload.layerwise import LAYERWISE_INFO

        if fresh is None:
            return
        own = set(self.module.modules())  # vLLM gives both models the same rotary embeddings.
        for layer in set(fresh.modules()) - own:
            # Its record refers to the layer, and keeps it alive.
            LAYERWISE_INFO.pop(layer, None)  # hpu-patches: ignore[undeclared-patch] It is data.
        kept = set(map(storage_id, weights_of(self.module)))
        Parking().park([each for each in weights_of(fresh) if storage_id(each) not in kept], fill=0)
        gc.collect()


@contextmanager
def _without_layers(config: VllmConfig) -> Iterator[None]:
    """A layer registers itself under its name, which the running model's layer has taken."""
    compilation = config.compilation_config
    before = compilation.static_forward_context, compilation.static_all_moe_layers
    compilation.static_forward_context, compilation.static_all_moe_layers = {}, []
    try:
        yield
    finally:
        compilation.static_forward_context, compilation.static_all_moe_layers = before


def _preserved(module: nn.Module, config: VllmConfig) -> dict[str, nn.Parameter]:
    """Those that `sleep_preserve_parameter_names` names. A drafter's are always kept."""
    found: dict[str, nn.Parameter] = {}
    for pattern in compat.preserved_parameters(config.model_config) or ():
        if pattern.startswith("draft."):
            continue
        if config.model_config.quantization:
            raise ValueError(
                "hpu-patches does not support: sleep_preserve_parameter_names in a quantized model."
            )
        named = {name: each for name, each in module.named_parameters() if fnmatch(name, pattern)}
        if not named and config.parallel_config.pipeline_parallel_size == 1:
            raise ValueError(f"sleep_preserve_parameter_names: no parameter matches {pattern!r}.")
        found |= named
    return found
