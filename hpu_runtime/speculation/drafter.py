"""What the runner asks of a drafter."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch

    from hpu_runtime.runner.model import Model
    from hpu_runtime.runner.plan import Pass
    from hpu_runtime.runner.requests import Request
    from hpu_runtime.runner.runner import Runner


class Drafter:
    """Drafts must be chosen greedily: `outputs.accept` relies on it."""

    count: int  # The most drafts for one request in one step.
    models: Sequence[Model] = ()  # The runner gives these KV caches, and compiles them.

    def propose(
        self,
        runner: Runner,
        requests: list[Request],
        passes: list[Pass],
        states: list[torch.Tensor],
    ) -> dict[str, list[int]]:
        """Drafts for `requests`, which have just got tokens, given the target's hidden states."""
        raise NotImplementedError

    def warm_up_pass(self, runner: Runner, batch: Pass, hidden: torch.Tensor) -> None:
        """Run whatever `propose` runs on a pass of this shape."""

    def warm_up_rows(self, runner: Runner, rows: int) -> None:
        """Run whatever `propose` runs for that many requests."""
