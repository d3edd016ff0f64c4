"""vLLM's torch profiler, with the card's events."""

from contextlib import AbstractContextManager, nullcontext

from vllm.config import ProfilerConfig
from vllm.distributed.utils import get_worker_rank_suffix
from vllm.profiler.wrapper import TorchProfilerWrapper
from vllm.v1.core.sched.output import SchedulerOutput


class Profile:
    """It runs from its construction to `stop`, within the bounds of its configuration."""

    def __init__(
        self, config: ProfilerConfig, prefix: str | None, rank: int, local_rank: int
    ) -> None:
        name = "_".join(filter(None, (prefix, get_worker_rank_suffix(global_rank=rank))))
        self._profiler = TorchProfilerWrapper(config, name, local_rank, ["CPU", "HPU"])
        self._profiler.start()

    def step(self, step: SchedulerOutput) -> AbstractContextManager[object]:
        if not step.total_num_scheduled_tokens:
            return nullcontext()
        self._profiler.step()
        requests, tokens = len(step.num_scheduled_tokens), step.total_num_scheduled_tokens
        return self._profiler.annotate_context_manager(
            f"hpu_step_{requests}_requests_{tokens}_tokens"
        )

    def stop(self) -> None:
        self._profiler.stop()
