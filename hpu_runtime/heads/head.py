"""What the runner asks of the part that turns hidden states into results."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
import torch
from vllm.v1.outputs import ModelRunnerOutput

from hpu_runtime.batch.keepers import RequestKeeper
from hpu_runtime.batch.passes import Pass
from hpu_runtime.batch.plan import Plan, Planner


class Pending:
    """A step's `output`, which lacks what is still on the device until `fill` has run."""

    def __init__(
        self,
        output: ModelRunnerOutput,
        fill: Callable[[], None] | None = None,
        tokens: torch.Tensor | None = None,
    ) -> None:
        self.output = output
        self.tokens = tokens  # On the device, with a row for each draw.
        self._fill, self._lock = fill, threading.Lock()

    def wait(self) -> ModelRunnerOutput:
        """Any thread may call it, and more than once."""
        with self._lock:
            if self._fill is not None:
                self._fill()
                self._fill = None
        return self.output


class Head(RequestKeeper, ABC):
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
