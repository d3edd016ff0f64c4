"""Measures whichever platform plugin this Python has, under `hpu-sim`, through vLLM's API alone.

`engine.py --beside` runs this file in each environment: `any_platform.py MEASURE MODEL OUTPUT`.
"""

import json
import os
import random
import statistics
import sys
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

BATCH, PROMPT, STEPS, ROUNDS = 256, 128, 64, 10
# With asynchronous scheduling, a part of each step would be outside the calls that are timed.
ENGINE = {"dtype": "bfloat16", "block_size": 128, "max_model_len": 512, "async_scheduling": False}


def prompts_of(lengths):
    generator = random.Random(0)
    return [{"prompt_token_ids": generator.choices(range(256), k=length)} for length in lengths]


@contextmanager
def timed(spent, name, owner, *methods):
    def timing(method):
        def call(*args, **kwargs):
            start = time.thread_time()
            result = method(*args, **kwargs)
            spent[name] += time.thread_time() - start
            return result

        return call

    with mock.patch.multiple(owner, **{each: timing(getattr(owner, each)) for each in methods}):
        yield


def constant_model(llm, worker):
    """The context in which the model computes nothing."""
    import torch

    config = llm.llm_engine.vllm_config.model_config
    hidden = torch.zeros(BATCH * PROMPT, config.get_hidden_size(), dtype=config.dtype, device="hpu")
    logits = torch.zeros(BATCH, 2, device="hpu")  # Too narrow for sampling to take any time.

    def forward(input_ids, *args, **kwargs):
        return hidden[: input_ids.numel()].view(*input_ids.shape, -1)

    return mock.patch.multiple(
        worker.get_model(), forward=forward, compute_logits=lambda states: logits[: len(states)]
    )


def decode_steps(llm):
    """The CPU seconds of the worker and of the scheduler, in each step that decodes every row."""
    from vllm import SamplingParams

    (worker,), front = llm.collective_rpc(lambda worker: worker), llm.llm_engine
    scheduler, spent, steps = front.engine_core.engine_core.scheduler, Counter(), []
    params = SamplingParams(temperature=0, max_tokens=BATCH + STEPS, ignore_eos=True)
    prompts = enumerate(prompts_of([PROMPT] * BATCH))
    ids = [front.add_request(str(number), prompt, params) for number, prompt in prompts]
    with (
        constant_model(llm, worker),
        timed(spent, "worker", worker, "execute_model", "sample_tokens"),
        timed(spent, "scheduler", scheduler, "schedule", "update_from_output"),
    ):
        while front.has_unfinished_requests():
            decoding = sum(request.num_output_tokens > 0 for request in scheduler.running)
            spent.clear()
            front.step()
            if decoding == len(ids):
                steps.append((spent["worker"], spent["scheduler"]))
    llm.reset_prefix_cache()
    return steps[:STEPS]


def host_time(model):
    from vllm import LLM

    os.environ["VLLM_SKIP_WARMUP"] = "true"  # The first steps compile, and the median drops them.
    limits = {"max_num_seqs": BATCH, "max_num_batched_tokens": 2048}
    llm = LLM(model, num_gpu_blocks_override=4 * BATCH + 8, **limits, **ENGINE)
    # A round takes a fraction of a second, so one busy moment would decide its median.
    steps = [worker for _ in range(ROUNDS) for worker, _ in decode_steps(llm)]
    milliseconds = 1000 * statistics.median(steps)
    return {f"Host time of a decode step at batch {BATCH}, in ms": milliseconds}


def compilations(model):
    from torch._dynamo.utils import counters
    from vllm import LLM, SamplingParams

    from hpu_runtime import simulator

    limits = {"max_num_seqs": 8, "max_num_batched_tokens": 512}
    llm = LLM(model, num_gpu_blocks_override=64, **limits, **ENGINE)
    warm, graphs = simulator.counters(), counters["stats"]["unique_graphs"]
    options = [{"temperature": 0}, {"top_p": 0.9}, {"top_k": 5}, {"temperature": 0, "logprobs": 5}]
    params = [
        SamplingParams(max_tokens=8 + n, ignore_eos=True, **options[n % 4]) for n in range(16)
    ]
    llm.generate(prompts_of(range(5, 485, 30)), params, use_tqdm=False)
    served = simulator.counters()
    return {
        "Graphs traced by the end of warm-up": graphs,
        "Recipes by then": warm.compilations,
        "Eager shapes by then": warm.eager_shapes,
        "New recipes while serving 16 requests": served.compilations - warm.compilations,
        "New eager shapes while serving them": served.eager_shapes - warm.eager_shapes,
    }


MEASURES = {"host": host_time, "compilations": compilations}


def main(measure, model, output):
    os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
    import vllm
    from vllm.platforms import current_platform

    if current_platform.device_type != "hpu":
        sys.exit(f"{sys.prefix} has no platform plugin for Gaudi.")
    platform = f"{type(current_platform).__module__.partition('.')[0]} on vLLM {vllm.__version__}"
    Path(output).write_text(json.dumps({"platform": platform, "figures": MEASURES[measure](model)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
