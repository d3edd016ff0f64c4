"""Carries a worker's `Usage` to `/metrics`: through the scheduler's statistics, to the front end.

Those statistics are decoded by their declared types, and only the KV connector's field takes any
value. So the usage travels there, and is taken out before any logger reads the field.
"""

from collections.abc import Callable, Sequence

from prometheus_client import Counter, Gauge
from vllm.config import VllmConfig
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.engine import EngineCoreOutputs
from vllm.v1.metrics.loggers import StatLoggerManager
from vllm.v1.metrics.stats import IterationStats, MultiModalCacheStats, SchedulerStats
from vllm.v1.outputs import ModelRunnerOutput

from hpu_runtime.batch.usage import BucketUse, Memory, StepStat, Usage

_KEY = "hpu_usage"


class Metrics:
    def __init__(self, model_name: str, engines: Sequence[int]) -> None:
        self._model_name = model_name

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"vllm:hpu_{name}", meaning, ["model_name", "engine", *labels])

        def gauge(name: str, meaning: str) -> Gauge:
            labels = ["model_name", "engine"]
            return Gauge(f"vllm:hpu_{name}", meaning, labels, multiprocess_mode="mostrecent")

        self._recipes = counter("recipes_compiled", "Recipes compiled after warm-up.")
        self._passes = counter(
            "bucket_passes", "Passes in each bucket.", "phase", "batch", "query", "blocks"
        )
        self._tokens = counter("tokens", "Tokens computed, with padding.", "phase")
        self._padding_tokens = counter("padding_tokens", "Of those, the padding.", "phase")
        self._blocks = counter("blocks", "Cache blocks in the buckets, with padding.", "phase")
        self._padding_blocks = counter("padding_blocks", "Of those, the padding.", "phase")
        self._memory = (
            gauge("memory_used_bytes", "The card's memory in use."),
            gauge("memory_peak_bytes", "The most of it that has been in use."),
            gauge("memory_total_bytes", "All that the card has for this process."),
        )
        for engine in engines:  # An alert on its increase needs the zero.
            self._recipes.labels(model_name, engine)

    def record(self, usage: Usage, engine: int) -> None:
        labels = (self._model_name, engine)
        self._recipes.labels(*labels).inc(usage.recipes)
        for use in map(BucketUse._make, usage.buckets):
            phase = (*labels, "decode" if use.decode else "prefill")
            tokens = use.passes * use.batch * use.query
            blocks = use.passes * use.blocks * (1 if use.decode else use.batch)
            self._passes.labels(*phase, use.batch, use.query, use.blocks).inc(use.passes)
            self._tokens.labels(*phase).inc(tokens)
            self._padding_tokens.labels(*phase).inc(tokens - use.real_tokens)
            self._blocks.labels(*phase).inc(blocks)
            self._padding_blocks.labels(*phase).inc(blocks - use.real_blocks)
        for gauge, size in zip(self._memory, Memory._make(usage.memory), strict=True):
            gauge.labels(*labels).set(size)


def send(
    original: Callable[..., dict[int, EngineCoreOutputs]],
    self: Scheduler,
    scheduler_output: SchedulerOutput,
    model_runner_output: ModelRunnerOutput,
) -> dict[int, EngineCoreOutputs]:
    """Wraps `Scheduler.update_from_output`."""
    by_client = original(self, scheduler_output, model_runner_output)
    step = model_runner_output.cudagraph_stats
    for outputs in by_client.values():
        if isinstance(step, StepStat) and (stats := outputs.scheduler_stats) is not None:
            stats.kv_connector_stats = {**(stats.kv_connector_stats or {}), _KEY: step.usage}
    return by_client


def register(
    original: Callable[..., None],
    self: StatLoggerManager,
    vllm_config: VllmConfig,
    *args: object,
    **kwargs: object,
) -> None:
    """Wraps `StatLoggerManager.__init__`, which first unregisters every earlier `vllm:` metric."""
    original(self, vllm_config, *args, **kwargs)
    self.hpu_metrics = Metrics(vllm_config.model_config.served_model_name, self.engine_indexes)


def receive(
    original: Callable[..., None],
    self: StatLoggerManager,
    scheduler_stats: SchedulerStats | None,
    iteration_stats: IterationStats | None,
    mm_cache_stats: MultiModalCacheStats | None = None,
    engine_idx: int | None = None,
) -> None:
    """Wraps `StatLoggerManager.record`."""
    carried = scheduler_stats.kv_connector_stats if scheduler_stats else None
    if scheduler_stats and carried and _KEY in carried:
        self.hpu_metrics.record(Usage._make(carried.pop(_KEY)), engine_idx or 0)
        scheduler_stats.kv_connector_stats = carried or None
    original(self, scheduler_stats, iteration_stats, mm_cache_stats, engine_idx)
