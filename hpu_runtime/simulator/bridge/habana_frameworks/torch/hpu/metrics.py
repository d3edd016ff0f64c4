"""The `graph_compilation` metric. It counts `hpu_backend`'s recipes, which take no time here."""

import contextlib
import os
from collections.abc import Iterator

from hpu_runtime.simulator import backend


class GraphCompilationMetric:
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


def _metric(name: str, first: int) -> GraphCompilationMetric:
    if name != "graph_compilation":
        raise NotImplementedError(f"The only simulated metric is graph_compilation, not {name!r}.")
    return GraphCompilationMetric(first)


def metric_global(name: str) -> GraphCompilationMetric:
    """Counts from the start of the process."""
    return _metric(name, 0)


@contextlib.contextmanager
def metric_localcontext(name: str) -> Iterator[GraphCompilationMetric]:
    """Counts until the block ends."""
    metric = _metric(name, backend.compilations())
    try:
        yield metric
    finally:
        metric.stop()
