"""Two of the bridge's metrics: `hpu_backend`'s recipes, and the ops that fell back to the CPU."""

import contextlib
import os
from collections import Counter
from collections.abc import Iterator

import torch

from hpu_runtime.simulator import backend


class GraphCompilationMetric:
    """A recipe takes no time here."""

    def __init__(self, first: int) -> None:
        self._first = first
        self._end: int | None = None

    def name(self) -> str:
        return "graph_compilation"

    def stop(self) -> None:
        self._end = backend.compilations()

    def stats(self) -> list[tuple[str, object]]:
        recipes = range(self._first, backend.compilations() if self._end is None else self._end)
        stats: dict[str, object] = {"TotalNumber": len(recipes), "TotalTime": 0, "AvgTime": 0}
        if os.environ.get("PT_HPU_METRICS_GC_DETAILS", "").lower() in ("1", "true"):
            stats["recipe"] = [(f"recipe_{number}", 0) for number in recipes]
        return list(stats.items())


class CpuFallbackMetric:
    """The simulated device has every op of torch's own. Only other libraries' ops fall back."""

    def __init__(self, first: Counter[str]) -> None:
        self._first = first
        self._end: Counter[str] | None = None

    def name(self) -> str:
        return "cpu_fallback"

    def stop(self) -> None:
        self._end = _fallbacks()

    def stats(self) -> list[tuple[str, object]]:
        counts = (_fallbacks() if self._end is None else self._end) - self._first
        return [("TotalNumber", counts.total()), ("FallbackOps", dict(counts))]


def _fallbacks() -> Counter[str]:
    return Counter(torch.ops.hpu_simulator.fallbacks.default())


Metric = GraphCompilationMetric | CpuFallbackMetric


def _metric(name: str, from_now: bool) -> Metric:
    if name not in ("graph_compilation", "cpu_fallback"):
        raise NotImplementedError(
            f"The only simulated metrics are graph_compilation and cpu_fallback, not {name!r}."
        )
    if name == "graph_compilation":
        return GraphCompilationMetric(backend.compilations() if from_now else 0)
    return CpuFallbackMetric(_fallbacks() if from_now else Counter())


def metric_global(name: str) -> Metric:
    """Counts from the start of the process."""
    return _metric(name, from_now=False)


@contextlib.contextmanager
def metric_localcontext(name: str) -> Iterator[Metric]:
    """Counts until the block ends."""
    metric = _metric(name, from_now=True)
    try:
        yield metric
    finally:
        metric.stop()
