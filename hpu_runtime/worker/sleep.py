"""Gives the card's memory back while an engine sleeps."""

import torch

from hpu_runtime.runner.runner import Runner
from hpu_runtime.worker.parking import POISON, Parking, weights_of
from hpu_runtime.worker.weights import Weights


class Sleeper:
    def __init__(self, runner: Runner, weights: Weights) -> None:
        self._runner, self._weights = runner, weights
        self._parked = {"weights": Parking(), "kv_cache": Parking()}

    @property
    def holds_weights(self) -> bool:
        return bool(self._parked["weights"])

    @property
    def holds_anything(self) -> bool:
        return any(self._parked.values())

    def sleep(self, level: int) -> None:
        """At level 2 the target's weights are lost, and must be loaded again."""
        self._runner.requests.sleep()
        torch.hpu.synchronize()
        self._parked["kv_cache"].park(self._runner.caches.pools, fill=0)
        if level > 1:
            self._parked["weights"].park(self._weights.give_up(), fill=POISON)
        for model in self._runner.models:
            self._parked["weights"].park(weights_of(model.module))

    def wake_up(self, tags: list[str] | None) -> None:
        for tag in self._parked.keys() & (tags or self._parked):
            self._parked[tag].bring_back()
