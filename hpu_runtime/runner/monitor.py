"""Watches what serving does on the card: recipes that compile late, padding, and memory."""

import torch
from habana_frameworks.torch.hpu.metrics import metric_global
from vllm.logger import init_logger
from vllm.v1.outputs import ModelRunnerOutput

from hpu_runtime.batch.buckets import Shape
from hpu_runtime.batch.passes import Pass
from hpu_runtime.batch.usage import BucketUse, Memory, StepStat, Usage

logger = init_logger("vllm.hpu")


class Monitor:
    """It sees nothing until `start`, which follows warm-up."""

    def __init__(self) -> None:
        self._block_size: int | None = None
        self._compilations = metric_global("graph_compilation")
        self._logged: set[str] = set()
        self._recipes_so_far = self._new_recipes = 0
        # For each bucket, its passes, and their real tokens and blocks.
        self._counts: dict[Shape, tuple[int, int, int]] = {}

    def start(self, block_size: int, warmed_up: bool) -> None:
        self._block_size = block_size
        self._log = logger.warning if warmed_up else logger.info
        self._recipes_so_far = self._recipes()

    def ran(self, batch: Pass) -> None:
        if self._block_size is None:
            return
        shape = batch.shape
        if shape.decode:
            tokens, seen = len(batch.chunks), batch.starts + 1
        else:
            tokens, seen = sum(len(chunk.tokens) for chunk in batch.chunks), batch.starts
        blocks = -int((-seen // self._block_size).sum())
        passes, real_tokens, real_blocks = self._counts.get(shape, (0, 0, 0))
        self._counts[shape] = (passes + 1, real_tokens + tokens, real_blocks + blocks)
        if count := self._compiled():
            bucket = (shape.batch, shape.query, shape.blocks)
            phase = "decode" if shape.decode else "prefill"
            self._log_once(count, f"the {phase} bucket (batch, query, blocks) = {bucket}")

    def report(self, output: ModelRunnerOutput, rows: int) -> None:
        """Ends a step whose head had that many rows. `platform.metrics` takes it from here."""
        if self._block_size is None:
            return
        if count := self._compiled():
            self._log_once(count, f"sampling, pooling or drafting {rows} rows")
        stats = torch.hpu.memory_stats()  # type: ignore[attr-defined]
        usage = Usage(
            self._new_recipes,
            [BucketUse(*shape, *counts) for shape, counts in self._counts.items()],
            Memory(stats["InUse"], stats["MaxInUse"], stats["Limit"]),
        )
        output.cudagraph_stats = StepStat.of(usage)
        self._new_recipes, self._counts = 0, {}

    def _recipes(self) -> int:
        return dict(self._compilations.stats())["TotalNumber"]

    def _compiled(self) -> int:
        """How many recipes are new since the last call."""
        count = self._recipes() - self._recipes_so_far
        self._recipes_so_far += count
        self._new_recipes += count
        return count

    def _log_once(self, count: int, work: str) -> None:
        if work not in self._logged:
            self._logged.add(work)
            self._log("Requests waited while %d recipes were compiled for %s.", count, work)
