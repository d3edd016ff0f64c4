"""What the runner asks of a drafter."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import torch

from hpu_runtime.batch.passes import Pass
from hpu_runtime.batch.plan import Planner
from hpu_runtime.batch.requests import Request
from hpu_runtime.cache.group import Caches
from hpu_runtime.models.model import Model


class PassResult(NamedTuple):
    """A pass of the target model, with each token's hidden state."""

    batch: Pass
    hidden: torch.Tensor
    inner: Sequence[torch.Tensor] = ()  # The states of the layers that EAGLE3 has asked for.


class Drafter(ABC):
    """Drafts must be chosen greedily: `heads.outputs.accept` relies on it."""

    count: int  # The most drafts for one request in one step.
    models: Sequence[Model] = ()  # Their layers get KV caches beside the target's.

    def attach(self, planner: Planner, caches: Caches) -> None:  # noqa: B027
        """The shapes and caches to run on. The shapes narrow once the caches' size is known."""

    @abstractmethod
    def propose(self, requests: list[Request], results: list[PassResult]) -> dict[str, list[int]]:
        """Drafts for `requests`, which have just got tokens from these passes."""

    def warm_up_pass(self, result: PassResult) -> None:  # noqa: B027
        """Run whatever `propose` runs after a pass of this shape."""

    def warm_up_rows(self, rows: int) -> None:  # noqa: B027
        """Run whatever `propose` runs for that many requests."""
