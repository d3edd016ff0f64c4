"""What the runner asks of the part that turns hidden states into results."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
from vllm.v1.outputs import ModelRunnerOutput

from hpu_runtime.batch.buckets import Buckets
from hpu_runtime.batch.plan import Plan
from hpu_runtime.batch.requests import Follower
from hpu_runtime.batch.rows import Rows

#: Waits for the device, reads from it, and gives the step's output. Call it once.
Pending = Callable[[], ModelRunnerOutput]


class Head(Follower, ABC):
    #: What vLLM may ask of the model, such as "generate".
    tasks: tuple[str, ...]

    @abstractmethod
    def start(
        self, plan: Plan, rows: Rows, buckets: Buckets, grammars: dict[str, np.ndarray]
    ) -> Pending:
        """Queue the head's work on the device. The result stays there until it is asked for."""

    @abstractmethod
    def warm_up(self, rows: Rows, count: int) -> None:
        """Run whatever `start` can run for that many rows."""
