"""What an operator sees of serving: the metrics, and compilations in the log."""

import logging

import pytest

from tests.support.engines import engine, generate, logged, metric
from tests.support.models import random_prompts

pytestmark = [pytest.mark.engine, pytest.mark.release(">=0.26")]


def by_labels(llm, name, *labels):
    found = (each for each in llm.get_metrics() if each.name == f"vllm:hpu_{name}")
    return {" ".join(each.labels[label] for label in labels): each.value for each in found}


def test_metrics_count_padding_and_buckets(simulator, llama):
    """One prompt of 20 tokens in a bucket of 32, then two decodes of one row and two blocks."""
    with engine(llama.path) as llm:
        generate(llm, random_prompts([20]), max_tokens=3)
        buckets = by_labels(llm, "bucket_passes", "phase", "batch", "query", "blocks")
        assert buckets == {"prefill 1 32 0": 1, "decode 2 1 2": 2}
        assert by_labels(llm, "tokens", "phase") == {"prefill": 32, "decode": 4}
        assert by_labels(llm, "padding_tokens", "phase") == {"prefill": 12, "decode": 2}
        assert by_labels(llm, "blocks", "phase") == {"prefill": 0, "decode": 4}
        assert by_labels(llm, "padding_blocks", "phase") == {"prefill": 0, "decode": 0}
        assert metric(llm, "vllm:hpu_recipes_compiled") == 0
        used, peak, total = (
            metric(llm, f"vllm:hpu_memory_{name}_bytes") for name in ("used", "peak", "total")
        )
        assert used == pytest.approx(simulator.counters().device_bytes, rel=0.05)
        assert used < peak < total == 4 * 2**30


def test_a_late_compilation_is_counted_and_logged_once(plugin, simulator, hpu):
    import torch

    from hpu_runtime.batch.buckets import Shape
    from hpu_runtime.batch.passes import Pass
    from hpu_runtime.compat.outputs import new_output
    from hpu_runtime.runner.monitor import Monitor

    monitor, output = Monitor(), new_output([])
    double = torch.compile(lambda x: 2 * x, backend="hpu_backend", dynamic=False)
    double(torch.ones(1, device=hpu))
    monitor.start(16, warmed_up=True)
    with logged(level=logging.WARNING) as records:
        for size, query in ((1, 32), (2, 64), (3, 64)):
            double(torch.ones(size, device=hpu))
            monitor.ran(Pass(Shape(False, 1, query, 8)))
        double(torch.ones(4, device=hpu))
        monitor.report(output, rows=4)
    assert output.cudagraph_stats.usage.recipes == 3
    assert [record.getMessage().partition(" for ")[2] for record in records] == [
        "the prefill bucket (batch, query, blocks) = (1, 64, 8).",
        "sampling, pooling or drafting 4 rows.",
    ]
