"""Runs made-up work on chosen shapes: all of them to compile, or the largest to measure memory.

It writes to the padding block alone, so it leaves the KV cache as it was.
"""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from tqdm import tqdm
from vllm.distributed import get_world_group
from vllm.sampling_params import SamplingParams

from hpu_runtime.attention.metadata import PADDING_BLOCK
from hpu_runtime.runner.buckets import Shape
from hpu_runtime.runner.plan import Chunk, Pass
from hpu_runtime.runner.requests import Request
from hpu_runtime.runner.runner import Runner
from hpu_runtime.sampling.options import Draw, Options


def warm_up(runner: Runner) -> None:
    shapes = runner.buckets.shapes()
    # A full run of each form of pass shows which layers need graphs of their own.
    forms = {(shape.decode, shape.blocks > 0): shape for shape in reversed(shapes)}
    for shape in forms.values():
        _forward(runner, shape)
    _rehearse(runner, shapes, runner.buckets.draws.sizes, "Warming up HPU buckets")


def run_largest(runner: Runner) -> None:
    largest = [
        max((shape for shape in runner.buckets.shapes() if shape.decode == decode), key=measure)
        for decode in (False, True)
        for measure in (_tokens, partial(_attention_size, runner.buckets.limits.block_size))
    ]
    _rehearse(runner, sorted(set(largest)), [runner.buckets.draws.max], None)


def _tokens(shape: Shape) -> tuple[int, int]:
    return shape.batch * shape.query, shape.blocks


def _attention_size(block_size: int, shape: Shape) -> int:
    return shape.batch * shape.query * (shape.blocks * block_size + shape.query)


def _rehearse(runner: Runner, shapes: list[Shape], rows: list[int], title: str | None) -> None:
    jobs: list[Callable[[], None]] = [partial(_forward, runner, shape) for shape in shapes]
    if runner.pipeline.is_last_rank:
        jobs += [partial(_sample, runner, count) for count in rows]
    quiet = title is None or get_world_group().rank != 0
    with ExitStack() as stack:
        for model in runner.models:
            stack.enter_context(model.layers.rehearsal())
        for job in tqdm(jobs, desc=title, unit="shape", disable=quiet):
            job()


def _request(runner: Runner, params: SamplingParams) -> Request:
    options = Options.of(params, 0, runner.config.model_config.get_vocab_size())
    return Request("warm-up", params, options, 1, [0], [PADDING_BLOCK], 0)


def _forward(runner: Runner, shape: Shape) -> None:
    batch = Pass(shape, [Chunk(_request(runner, SamplingParams()), 0, [0], (0,))])
    states = runner.forward([batch])
    if runner.drafter is not None:
        runner.drafter.warm_up_pass(runner, batch, states[0])


def _sample(runner: Runner, rows: int) -> None:
    logits = runner.logits(0, rows)
    greedy = _request(runner, SamplingParams(temperature=0))
    everything = _request(
        runner, SamplingParams(top_p=0.5, logit_bias={0: 1.0}, allowed_token_ids=[0])
    )
    runner.sampler.sample(logits, [Draw(everything, ())], {})
    options = greedy.options
    for width in runner.sampler.ranker.widths.sizes:
        greedy.options = replace(options, logprobs=width)
        runner.sampler.sample(logits, [Draw(greedy, ())], {})
    if runner.drafter is not None:
        runner.drafter.warm_up_rows(runner, rows)
