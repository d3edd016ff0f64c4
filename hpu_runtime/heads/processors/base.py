"""What the sampler asks of custom logits processors."""

from collections.abc import Callable, Iterable, Sequence

import torch

from hpu_runtime.batch.plan import Draw


class Processors:
    """By itself, it has none."""

    def release(self, request_id: str) -> None:
        """If the request comes back, the processors meet it as a new one."""

    def update(self, draws: Sequence[Draw]) -> None:
        """These are the rows of the logits that come next."""

    def apply(self, logits: torch.Tensor) -> torch.Tensor:
        """After vLLM's own options, and before the temperature."""
        return logits

    def apply_when_sampling(self, logits: torch.Tensor) -> torch.Tensor:
        """After the temperature, unless every row is greedy."""
        return logits


def on_rows(
    logits: torch.Tensor, count: int, steps: Iterable[Callable[[torch.Tensor], torch.Tensor]]
) -> torch.Tensor:
    """They may change their rows in place, so they get a copy."""
    logits = logits.clone()
    rows = result = logits[:count]
    for step in steps:
        result = step(result)
    if result is not rows:
        rows.copy_(result)
    return logits
