"""Starts real vLLM engines. In this process by default, which spares each one vLLM's import."""

import gc
import json
import logging
import os
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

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


@contextmanager
def engine(model, *, spawn=False, env=None, **options):
    """An `LLM`. An option that is None takes vLLM's default. Needs the `plugin` fixture."""
    import torch
    from vllm import LLM
    from vllm.distributed import cleanup_dist_env_and_memory

    options = {key: value for key, value in {**DEFAULTS, **options}.items() if value is not None}
    variables = {"VLLM_ENABLE_V1_MULTIPROCESSING": str(int(spawn)), **(env or {})}
    with mock.patch.dict(os.environ, variables), _cheap_collections():
        import_architecture(model)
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


def import_architecture(model, prefix=""):
    """vLLM inspects a class that it has not imported in a new process, which takes seconds."""
    from vllm import ModelRegistry

    config = Path(model, "config.json")
    if config.exists():
        for architecture in json.loads(config.read_text()).get("architectures", ()):
            name = prefix + architecture
            if name in ModelRegistry.models:
                ModelRegistry.register_model(name, ModelRegistry.models[name].load_model_cls())


def generate(llm, prompts, params=None, **options):
    """Token-id prompts, greedily and with top-5 logprobs unless told otherwise."""
    from vllm import SamplingParams

    greedy = {"temperature": 0, "logprobs": 5, "max_tokens": 12, "ignore_eos": True}
    return llm.generate(
        [{"prompt_token_ids": prompt} for prompt in prompts],
        params or SamplingParams(**{**greedy, **options}),
        use_tqdm=False,
    )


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
    logger.addHandler(handler)
    try:
        yield records
    finally:
        logger.removeHandler(handler)
