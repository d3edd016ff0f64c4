"""What the engine costs the host: in a step, at start-up, and over a long run.

Each figure is a ratio or a count from one run on the simulator, and says nothing of a card's speed.
"""

import argparse
import gc
import os
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from unittest import mock

os.environ.setdefault("HPU_PATCHES_SIM_STRICT", "0")  # Its checks would be timed too.
os.environ.setdefault("VLLM_LOGGING_LEVEL", "ERROR")

import tests.conftest  # noqa: F401  Sets the variables that torch and vLLM read.

# isort: split
import psutil
import torch

from tests.support.engines import engine, generate, greedy, tokens_of, worker_of
from tests.support.hub import SMOLLM, folder_of
from tests.support.models import random_model, random_prompts, save_model

BATCH, CONTEXT = 256, 1200
COMPILED = {"enforce_eager": False, "block_size": 128, "max_num_seqs": BATCH}


def tiny(folder, length):
    """So small that the host's work shows."""
    sizes = {"hidden_size": 16, "intermediate_size": 16, "head_dim": 4, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 1, "num_key_value_heads": 1}
    return save_model(
        random_model("qwen3", max_position_embeddings=length, **sizes, **heads), folder
    )


def penalties(folder):
    options = {"max_model_len": 2048, "max_num_batched_tokens": 2048, "disable_log_stats": True}
    options |= {"num_gpu_blocks_override": 16 * BATCH, "env": {"VLLM_SKIP_WARMUP": "true"}}
    penalized = {"repetition_penalty": 1.2, "presence_penalty": 0.3, "frequency_penalty": 0.3}
    (shared,), times = random_prompts([CONTEXT]), ([], [])
    with engine(tiny(folder, 2048), **COMPILED, **options) as llm:
        front = llm.llm_engine
        for round_ in range(4):
            params = greedy(max_tokens=60, logprobs=None, **(penalized if round_ % 2 else {}))
            for number in range(BATCH):
                front.add_request(f"{round_}-{number}", {"prompt_token_ids": shared}, params)
            while front.has_unfinished_requests():
                full = (
                    sum(
                        r.num_output_tokens > 1
                        for r in front.engine_core.engine_core.scheduler.running
                    )
                    == BATCH
                )
                start = time.thread_time()
                front.step()
                if full:
                    times[round_ % 2].append(time.thread_time() - start)
    without, with_penalties = map(statistics.median, times)
    yield "A decode step with penalties against one without", with_penalties / without, 1.5


def shapes_only(graph, inputs, options=None):
    """A backend whose graphs compute nothing, and return zeros of the right shapes."""
    from torch._subclasses import FakeTensorMode
    from torch.utils._pytree import tree_map_only

    def run(*inputs):
        with FakeTensorMode() as mode:
            outputs = graph(*tree_map_only(torch.Tensor, mode.from_tensor, inputs))
        return tree_map_only(
            torch.Tensor,
            lambda x: torch.empty_strided(
                x.shape, x.stride(), dtype=x.dtype, device=x.device
            ).zero_(),
            outputs,
        )

    return run


def graphs(folder):
    """A tiny model with Llama-3.1-8B's limits has its buckets."""
    from torch._dynamo.backends import registry

    options = {"max_model_len": 131072, "max_num_batched_tokens": 8192, "dtype": "bfloat16"}
    with (
        mock.patch.dict(registry._COMPILER_FNS, hpu_backend=shapes_only),
        engine(tiny(folder, 131072), num_gpu_blocks_override=4096, **COMPILED, **options) as llm,
    ):
        runner = worker_of(llm).runner
        yield "Buckets for 256 sequences of 128k tokens", len(runner.buckets.shapes()), None
        yield "Graphs traced for them", runner.compiler.graphs, 40


def cpu_seconds_of_start(**options):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    code = f"from vllm import LLM; LLM({folder_of(SMOLLM)!r}, **{options!r})"
    env = {**os.environ, "VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
    subprocess.run([sys.executable, "-c", code], env=env, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def start(folder):
    small = {"max_model_len": 256, "max_num_seqs": 8, "max_num_batched_tokens": 256}
    eager = min(cpu_seconds_of_start(enforce_eager=True, **small) for _ in range(2))
    yield "CPU time of a default start against a small eager one", cpu_seconds_of_start() / eager, 4


def soak(folder, requests=100_000):
    """Requests from a pool of 500, whose answers an engine gave one at a time."""
    from hpu_runtime import simulator

    choose, path = random.Random(0), save_model(random_model("qwen3", head_dim=16), folder)
    prefixes = [[], *random_prompts([16, 35, 50])]
    menu = [{}, {"temperature": 1, "top_k": 4}, {"repetition_penalty": 1.4}, {"logprobs": 2}]
    menu += [{"temperature": 0.7, "presence_penalty": 0.5}, {"logit_bias": {9: 3.0}}]
    pool = [
        (
            choose.choice(prefixes) + random_prompts([choose.randint(1, 30)], seed)[0],
            {
                "seed": seed,
                "max_tokens": choose.randint(1, 8),
                "logprobs": None,
                **choose.choice(menu),
            },
        )
        for seed in range(500)
    ]
    with engine(path, enable_prefix_caching=False, async_scheduling=False) as llm:
        alone = [tokens_of(generate(llm, [prompt], **options))[0] for prompt, options in pool]
    limits = {"max_model_len": 128, "max_num_seqs": 64, "num_gpu_blocks_override": 100}
    wrong, sizes = 0, []
    with engine(path, enforce_eager=False, disable_log_stats=True, **limits) as llm:
        for _ in range(requests // 1000):
            chosen = choose.choices(range(len(pool)), k=1000)
            params = [greedy(**pool[n][1]) for n in chosen]
            answers = tokens_of(generate(llm, [pool[n][0] for n in chosen], params))
            wrong += sum(answer != alone[n] for answer, n in zip(answers, chosen, strict=True))
            gc.collect()
            sizes.append((psutil.Process().memory_info().rss, simulator.counters().device_bytes))
    (host, device), (last_host, last_device) = sizes[len(sizes) // 10], sizes[-1]
    yield f"Wrong answers among {requests:,} mixed requests", wrong, 0
    yield "Host memory at the end against after a tenth of them", last_host / host, 1.01
    yield "Device memory likewise", last_device / device, 1.01


MEASURES = {"penalties": penalties, "graphs": graphs, "start": start, "soak": soak}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=MEASURES)
    chosen = parser.parse_args().only or MEASURES
    import vllm.plugins

    vllm.plugins.load_general_plugins()
    missed = 0
    for name in chosen:
        with tempfile.TemporaryDirectory() as folder:
            for title, figure, most in MEASURES[name](folder):
                met = most is None or figure <= most
                missed += not met
                note = "" if most is None else f"  goal <= {most}{'' if met else '  MISSED'}"
                print(f"{title:56}{round(figure, 2):6g}{note}", flush=True)
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
