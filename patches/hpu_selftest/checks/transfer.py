"""Prompts that one engine computes, and hands to another through NIXL on the loopback device."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from hpu_selftest.checks.engine import Engine
from hpu_selftest.checks.states import Prompts
from hpu_selftest.judging.answers import Answers
from hpu_selftest.models.families import decoder
from hpu_selftest.models.text import Unavailable
from hpu_selftest.ports import free_port
from hpu_selftest.subjects import Subject

_APART = {"VLLM_ENABLE_V1_MULTIPROCESSING": "1", "VLLM_WORKER_MULTIPROC_METHOD": "spawn"}


def subject(folder: Path) -> Subject:
    if find_spec("nixl") is None:
        raise Unavailable("nixl is not installed")
    return decoder("qwen3", folder)


def options(role: str) -> dict[str, Any]:
    transfer = {"kv_connector": "NixlConnector", "kv_role": role, "kv_buffer_device": "cpu"}
    return {"kv_transfer_config": transfer}


def variables() -> dict[str, str]:
    """For one engine, which listens on a port of its own."""
    channel = {
        "VLLM_NIXL_SIDE_CHANNEL_HOST": "127.0.0.1",
        "VLLM_NIXL_SIDE_CHANNEL_PORT": str(free_port()),
    }
    return {"UCX_TLS": "tcp", "UCX_NET_DEVICES": "lo", **channel}


def handed_over(engine: Engine, prompts: Prompts) -> Answers:
    """The prefiller's chunks end inside blocks, and in one batch each ends somewhere else."""
    unit = prompts.unit
    questions = prompts.fresh(3 * unit + 5, 9, 2 * unit - 1, unit + 40)
    ask = {"kv_transfer_params": {"do_remote_decode": True}}
    prefiller = _second_engine(engine)
    try:
        prefilled = prefiller.ask([x.sampled(max_tokens=1, extra_args=ask) for x in questions])
        answers = engine.ask(
            [
                question.sampled(extra_args={"kv_transfer_params": answer.ticket})
                for question, answer in zip(questions, prefilled, strict=True)
            ]
        )
    finally:
        prefiller.llm.llm_engine.engine_core.shutdown()
    # Older releases drop the metrics of a step that only waits for blocks. Newer ones give an
    # answer the prefiller's count of cached tokens.
    came = engine.metric("external_prefix_cache_hits") or any(x.cached for x in answers)
    return Answers(answers, missed=None if came else "no block came from the prefiller")


def _second_engine(first: Engine) -> Engine:
    """It runs in a process of its own, on the next device."""
    from vllm import envs
    from vllm.platforms import current_platform

    chooser = current_platform.device_control_env_var
    device = os.environ.get(chooser, "0,1").split(",")[1]
    os.environ.update({**variables(), chooser: device, **_APART})
    envs.disable_envs_cache()
    # Its metrics would take the place of the first one's.
    own = {"dtype": first.config.model_config.dtype, "disable_log_stats": True}
    return Engine.start(first.subject, {**options("kv_producer"), **own})
