"""The events that outdate state, which every part that keeps any must handle.

Most wrong answers have one form: something was derived from a request, an adapter or the weights,
and outlived them. So each event is an abstract method, and a part that overlooks one cannot be
built. `Roster` raises them all. `hpu_runtime.engine` does the same for the scheduler's caches.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from vllm.v1.core.sched.output import NewRequestData

    from hpu_runtime.batch.requests import Request


class Keeper(ABC):
    """A part of the runtime that keeps something from one step to the next."""

    @abstractmethod
    def admit(self, request: Request, data: NewRequestData) -> None:
        """A request arrives, or comes back after a preemption or for a new turn.

        One that comes back has been released first, so everything is derived from it anew.
        """

    @abstractmethod
    def release(self, request_id: str) -> None:
        """An admitted request has ended, has been preempted, or is about to be admitted again."""

    @abstractmethod
    def rewind(self, request: Request) -> None:
        """The request keeps its blocks, but what was computed from `request.computed` on is void.

        That happens when a turn ends while a later step is in flight. `admit` comes next.
        """

    @abstractmethod
    def adapter_replaced(self, adapter_id: int) -> None:
        """The id stands for other weights now. The engine restarts the requests that use it."""

    @abstractmethod
    def weights_changed(self) -> None:
        """The model has other weights. The engine restarts every request."""

    @abstractmethod
    def sleep(self) -> None:
        """The card's memory is about to be given up. The engine restarts every request."""


class RequestKeeper(Keeper, ABC):
    """A part whose whole state belongs to single requests.

    Each of the other events ends with the requests concerned being released and admitted again.
    """

    def rewind(self, request: Request) -> None:
        pass

    def adapter_replaced(self, adapter_id: int) -> None:
        pass

    def weights_changed(self) -> None:
        pass

    def sleep(self) -> None:
        pass
