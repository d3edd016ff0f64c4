"""What the runner asks of each kind of input."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from hpu_runtime.batch.passes import Pass
from hpu_runtime.batch.requests import Follower

#: Keyword arguments of a model's `forward`.
Arguments = dict[str, object]


class Provider(Follower, ABC):
    @abstractmethod
    def prepare(self, batch: Pass, arguments: Arguments) -> None:
        """Add to the `arguments` that earlier providers have left, or change them.

        What it adds may depend on the pass's shape, but its shapes on nothing else. For a pass
        without chunks, as in warm-up, it adds dummies.
        """

    def rehearsals(self, largest_only: bool) -> list[Callable[[], object]]:
        """Made-up work on each shape that it runs outside passes, to compile or to measure."""
        return []


def prepare(providers: Sequence[Provider], batch: Pass) -> Arguments:
    arguments: Arguments = {}
    for provider in providers:
        provider.prepare(batch, arguments)
    return arguments
