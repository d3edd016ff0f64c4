"""Runs made-up work on chosen shapes: all of them to compile, or the largest to measure memory.

It writes to the padding block alone, so it leaves the KV cache as it was.
"""

import math
import random
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from tqdm import tqdm
from vllm.distributed import get_world_group
from vllm.logger import init_logger

from hpu_runtime import settings
from hpu_runtime.attention.metadata import PADDING_BLOCK
from hpu_runtime.batch.buckets import Shape
from hpu_runtime.batch.passes import Pass
from hpu_runtime.runner.runner import Runner

logger = init_logger("vllm.hpu")

_SAMPLE = 8  # Of the shapes, from which the time for all is estimated.


def get_ready(runner: Runner) -> None:
    """Warms up unless that is switched off. What compiles after this keeps a request waiting."""
    warms_up = runner.compiler.enabled and not settings.skip_warmup()
    if warms_up:
        warm_up(runner)
    elif runner.compiler.enabled and get_world_group().world_size > 1:
        logger.warning(
            "VLLM_SKIP_WARMUP is set with several cards. If one of them compiles for 600 seconds "
            "while the others wait for it, the driver's watchdog ends them."
        )
    runner.monitor.start(runner.caches.block_size, warms_up)


def warm_up(runner: Runner) -> None:
    shapes = runner.buckets.shapes()
    with runner.compiler.rehearsal():
        _rehearse_inputs(runner, largest_only=False)
        # A full run of each form of pass shows which layers need graphs of their own.
        forms = {(shape.decode, shape.blocks > 0): shape for shape in reversed(shapes)}
        for shape in forms.values():
            run_padding(runner, shape)
        runner.caches.copy([(PADDING_BLOCK, PADDING_BLOCK)])
        _rehearse(runner, shapes, runner.buckets.draws.sizes, announce=get_world_group().rank == 0)


def run_largest(runner: Runner) -> None:
    largest = [
        max((shape for shape in runner.buckets.shapes() if shape.decode == decode), key=measure)
        for decode in {False, runner.buckets.limits.decodes}
        for measure in (_tokens, partial(_attention_size, runner.buckets.limits.block_size))
    ]
    with runner.compiler.rehearsal():
        _rehearse_inputs(runner, largest_only=True)
        _rehearse(runner, sorted(set(largest)), [runner.buckets.draws.max], announce=False)


def _rehearse_inputs(runner: Runner, largest_only: bool) -> None:
    for job in runner.inputs.rehearsals(largest_only):
        job()


def _tokens(shape: Shape) -> tuple[int, int]:
    return shape.batch * shape.query, shape.blocks


def _attention_size(block_size: int, shape: Shape) -> int:
    return shape.batch * shape.query * (shape.blocks * block_size + shape.query)


def _rehearse(runner: Runner, shapes: list[Shape], rows: list[int], announce: bool) -> None:
    jobs: list[Callable[[], None]] = [partial(run_padding, runner, shape) for shape in shapes]
    # Mixed, so that the first few tell how long all will take. Every rank mixes them alike.
    random.Random(0).shuffle(jobs)
    if runner.pipeline.is_last_rank:
        jobs += [partial(_run_head, runner, count) for count in rows]
    with ExitStack() as stack:
        for model in runner.models:
            stack.enter_context(model.layers.rehearsal())
        start = time.perf_counter()
        for done, job in enumerate(
            tqdm(jobs, "Warming up HPU buckets", unit="shape", disable=not announce), 1
        ):
            job()
            if announce and done == min(_SAMPLE, len(jobs)):
                logger.info(
                    "Warming up %d shapes will take about %d more seconds. VLLM_SKIP_WARMUP=true "
                    "skips it, and then compiles each shape when a request first needs it.",
                    len(jobs),
                    math.ceil((time.perf_counter() - start) / done * (len(jobs) - done)),
                )


def run_padding(runner: Runner, shape: Shape) -> None:
    """One pass with no request in it, through the model and the drafter."""
    for result in runner.forward([Pass(shape)]):
        assert runner.drafter is not None
        runner.drafter.warm_up_pass(result)


def _run_head(runner: Runner, rows: int) -> None:
    runner.head.warm_up(rows)
    runner.handover.warm_up(rows)
    if runner.drafter is not None:
        runner.drafter.warm_up_rows(rows)
