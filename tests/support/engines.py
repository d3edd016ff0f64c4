"""Starts real vLLM engines. In this process by default, which spares each one vLLM's import."""

import gc
import logging
import os
import sys
from contextlib import contextmanager
from unittest import mock

from hpu_selftest.checks.engine import import_architecture

DEFAULTS = {
    "dtype": "float32",
    "enforce_eager": True,
    "block_size": 16,
    "max_model_len": 256,
    "max_num_seqs": 8,
    "max_num_batched_tokens": 256,
    "num_gpu_blocks_override": 128,
    "disable_log_stats": False,
}
FEW_BUCKETS = {
    "VLLM_BUCKETING_STRATEGY": "lin",
    "VLLM_DECODE_BS_BUCKET_MIN": "2",
    "VLLM_DECODE_BLOCK_BUCKET_MIN": "4",
    "VLLM_PROMPT_CTX_BUCKET_MIN": "2",
}
# Options for an engine that compiles, and warms up quickly.
WARM = {
    "enforce_eager": False,
    "env": FEW_BUCKETS,
    "max_model_len": 64,
    "max_num_batched_tokens": 32,
    "max_num_seqs": 2,
    "block_size": 32,
    "max_logprobs": 5,
}


@contextmanager
def engine(model, *, spawn=False, env=None, **options):
    """An `LLM`. An option that is None takes vLLM's default. Needs the `plugin` fixture."""
    import torch._dynamo
    from vllm import LLM
    from vllm.distributed import cleanup_dist_env_and_memory

    options = {key: value for key, value in {**DEFAULTS, **options}.items() if value is not None}
    variables = {"VLLM_ENABLE_V1_MULTIPROCESSING": str(int(spawn)), **(env or {})}
    with mock.patch.dict(os.environ, variables), _cheap_collections(), _references_intact():
        import_architecture(model)
        torch._dynamo.utils.counters.clear()
        llm = None
        try:
            llm = LLM(model, **options)
            yield llm
        finally:
            if llm is not None:
                llm.llm_engine.engine_core.shutdown()
                vars(llm).clear()
            cleanup_dist_env_and_memory()
            torch._dynamo.reset()
            gc.collect()


@contextmanager
def _cheap_collections():
    """vLLM collects garbage several times for each engine, and its imports are most of the heap."""
    gc.collect()
    gc.freeze()
    with mock.patch.multiple(gc, freeze=lambda: None, unfreeze=lambda: None):
        yield


@contextmanager
def _references_intact():
    """vLLM changes a class of transformers when it runs it, and tests need it later."""
    from vllm.compilation import decorators

    decorate, before = decorators._support_torch_compile, {}
    replaced = []

    def noting(cls, *args, **kwargs):
        if cls.__module__.startswith("transformers."):
            before.setdefault(cls, (cls.__bases__, dict(vars(cls))))
        elif cls.__name__ == "SupportTorchCompileWrapper":  # 0.20 puts a subclass in its place.
            replaced.append(cls.__base__)
        return decorate(cls, *args, **kwargs)

    try:
        with mock.patch.object(decorators, "_support_torch_compile", noting):
            yield
    finally:
        for cls in reversed(replaced):
            setattr(sys.modules[cls.__module__], cls.__name__, cls)
        for cls, (bases, members) in before.items():
            cls.__bases__, cls.__init__ = bases, members["__init__"]
            # A class whose `__new__` has been deleted can no longer take arguments.
            for name in vars(cls).keys() - members.keys() - {"__new__"}:
                delattr(cls, name)


def generate(llm, prompts, params=None, **options):
    """Token-id prompts, greedily and with top-5 logprobs unless told otherwise."""
    return llm.generate(
        [{"prompt_token_ids": prompt} for prompt in prompts],
        params or greedy(**options),
        use_tqdm=False,
    )


def greedy(**options):
    from vllm import SamplingParams

    defaults = {"temperature": 0, "logprobs": 5, "max_tokens": 12, "ignore_eos": True}
    return SamplingParams(**{**defaults, **options})


@contextmanager
def no_new_shapes(simulator):
    """Inside, an engine that has warmed up compiles nothing, and runs no op on a new shape."""
    from torch._dynamo.utils import counters

    assert not counters["graph_break"]
    before = simulator.counters()
    yield
    after = simulator.counters()
    assert after.compilations == before.compilations > 0
    assert after.eager_shapes == before.eager_shapes


def tokens_of(results):
    return [list(result.outputs[0].token_ids) for result in results]


def worker_of(llm):
    """The worker of an engine that runs in this process."""
    return llm.collective_rpc(lambda worker: worker)[0]


def metric(llm, name):
    values = [each.value for each in llm.get_metrics() if each.name == name]
    assert values, f"vLLM has no metric {name}"
    return sum(values)


def configure(model, **options):
    """A VllmConfig, made as `LLM` and `vllm serve` make it."""
    from vllm.engine.arg_utils import EngineArgs

    import_architecture(model)
    return EngineArgs(model, **{"max_model_len": 64, **options}).create_engine_config()


@contextmanager
def logged(name="vllm.hpu", level=logging.WARNING):
    """The records of one of vLLM's loggers, which pytest's own capture does not reach."""
    records, logger = [], logging.getLogger(name)
    handler = logging.Handler(level)
    handler.emit = records.append

    def attach(record=None):
        logger.addHandler(handler)
        return True

    attach()
    logger.addFilter(attach)  # vLLM drops the handlers when it first configures its logging.
    try:
        yield records
    finally:
        logger.removeFilter(attach)
        logger.removeHandler(handler)
