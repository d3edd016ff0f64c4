"""What the runner asks of the part that turns hidden states into results."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
import torch
from vllm.v1.outputs import ModelRunnerOutput

from hpu_runtime.batch.passes import Pass
from hpu_runtime.batch.plan import Plan, Planner
from hpu_runtime.batch.requests import Follower

#: Waits for the device, reads from it, and gives the step's output. Call it once.
Pending = Callable[[], ModelRunnerOutput]


class Head(Follower, ABC):
    #: What vLLM may ask of the model, such as "generate".
    tasks: tuple[str, ...]
    #: Whether vLLM asks for a step's output in a second call, which brings the grammars.
    samples: bool

    def attach(self, planner: Planner) -> None:
        """The shapes to run on. They narrow once the caches' size is known."""
        self.planner = planner

    @abstractmethod
    def collect(self, batch: Pass, hidden: torch.Tensor) -> None:
        """Take what it needs of a pass's hidden states."""

    @abstractmethod
    def start(self, plan: Plan, grammars: dict[str, np.ndarray]) -> Pending:
        """Queue the head's work on the device. The result stays there until it is asked for."""

    @abstractmethod
    def warm_up(self, count: int) -> None:
        """Run whatever `start` can run for that many rows."""
