"""The engine on the simulator, against transformers on the same CPU, in one process.

These ratios show what the runtime adds or saves around the arithmetic. They say nothing of a
card's speed. With --beside, it is compared with another platform plugin instead.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

os.environ.setdefault("HPU_PATCHES_SIM_STRICT", "0")  # Its checks would be timed too.
os.environ.setdefault("HPU_PATCHES_SIM_MEMORY", "8")  # The KV cache of 256 requests takes 6.

import tests.conftest  # noqa: F401  Sets the variables that torch and vLLM read.

# isort: split
import torch
import transformers

from tests.benchmarks import any_platform
from tests.support.engines import engine, generate, tokens_of, worker_of
from tests.support.families import random_family
from tests.support.hub import SMOLLM, folder_of
from tests.support.models import random_model, save_model
from tests.support.work import ordered_elements, work_of_layers

PROMPT, OUTPUT = 128, 64
ENGINE = {
    "enforce_eager": False,
    "env": {"VLLM_SKIP_WARMUP": "true"},  # An untimed run compiles the shapes that are used.
    "block_size": None,
    "max_model_len": 512,
    "max_num_seqs": 256,
    "max_num_batched_tokens": 2048,
    "num_gpu_blocks_override": 1032,
    "disable_log_stats": True,
}


def prompts_of(lengths):
    generator = random.Random(0)
    return [[generator.randrange(100, 40_000) for _ in range(length)] for length in lengths]


def seconds(*jobs, rounds):
    """The median time of each job. They take turns, so that a busy moment hits them all."""
    times = [[] for _ in jobs]
    for _ in range(rounds):
        for job, taken in zip(jobs, times, strict=True):
            start = time.perf_counter()
            job()
            taken.append(time.perf_counter() - start)
    return [statistics.median(taken) for taken in times]


def ours(llm, prompts, outputs):
    from vllm import SamplingParams

    llm.reset_prefix_cache()
    params = [SamplingParams(temperature=0, max_tokens=n, ignore_eos=True) for n in outputs]
    return tokens_of(generate(llm, prompts, params))


@torch.inference_mode()
def theirs(model, prompts, count):
    width = max(map(len, prompts))
    ids = torch.tensor([[0] * (width - len(prompt)) + prompt for prompt in prompts])
    result = model.generate(
        ids, attention_mask=(ids != 0).long(), max_new_tokens=count, do_sample=False
    )
    assert result.shape[1] == width + count
    return result[:, width:].tolist()


@torch.inference_mode()
def bare_products(model, batch, device):
    """A job of the model's matrix multiplications alone."""
    linear = [m.weight.to(device) for m in model.modules() if isinstance(m, torch.nn.Linear)]
    *layers, head = linear
    widths = {weight.shape[1] for weight in linear}
    steps = [batch * PROMPT] + [batch] * (OUTPUT - 1)
    inputs = {(n, w): torch.ones(n, w, device=device) for n in {*steps} for w in widths}

    @torch.inference_mode()
    def job():
        for rows in steps:
            for weight in layers:
                torch.nn.functional.linear(inputs[rows, weight.shape[1]], weight)
            torch.nn.functional.linear(inputs[batch, head.shape[1]], head)

    return job


def even_batch(llm, model, batch, goal, rounds):
    prompts, outputs = prompts_of([PROMPT] * batch), [OUTPUT] * batch
    start = [tokens[:4] for tokens in ours(llm, prompts, outputs)]
    assert start == theirs(model, prompts, 4)
    reference, engine_, on_cpu, on_device = seconds(
        lambda: theirs(model, prompts, OUTPUT),
        lambda: ours(llm, prompts, outputs),
        bare_products(model, batch, "cpu"),
        bare_products(model, batch, "hpu"),
        rounds=rounds,
    )
    yield f"Tokens a second against transformers, batch {batch}", reference / engine_, ">=", goal
    yield "  ceiling: bare products, with torch's CPU kernels", reference / on_cpu, None, None
    yield "  ceiling: bare products, with the simulator's", reference / on_device, None, None


def mixed_lengths(llm, model):
    generator = random.Random(0)
    prompts = prompts_of([generator.randint(16, 2 * PROMPT - 16) for _ in range(64)])
    outputs = [generator.randint(8, 2 * OUTPUT - 8) for _ in prompts]
    passes = []
    with (
        worker_of(llm)
        .get_model()
        .register_forward_pre_hook(
            lambda module, args, kwargs: passes.append(kwargs["positions"].numel()),
            with_kwargs=True,
        )
    ):
        ours(llm, prompts, outputs)
    # A request's last token is sampled, and never computed.
    computed, real = sum(passes), sum(map(len, prompts)) + sum(outputs) - len(outputs)

    def padded_batches():
        for at in range(0, len(prompts), 16):
            theirs(model, prompts[at : at + 16], max(outputs[at : at + 16]))

    reference, engine_ = seconds(padded_batches, lambda: ours(llm, prompts, outputs), rounds=1)
    yield "64 mixed requests, against padded batches of 16", reference / engine_, ">=", 2.0
    yield "Share of padding among the tokens computed there", 1 - real / computed, "<=", 0.2


def host_time(llm, model):
    """All that the worker does in a step, with a model that returns constants."""
    steps = [worker / scheduler for worker, scheduler in any_platform.decode_steps(llm)]
    yield "Host time of a decode step against the scheduler's", statistics.median(steps), "<=", 1.0


def top_k_step():
    """The sampler's work for 16 rows with Qwen3's vocabulary, and its usual top-k and top-p."""
    from vllm import SamplingParams

    from hpu_runtime.batch.requests import Request
    from hpu_runtime.compiler import Compiler
    from hpu_runtime.heads.sampler import Sampler, Settings

    logits = torch.randn(16, 151_936, device="hpu")
    sampler = Sampler(Settings(logits.shape[1]), Compiler(enabled=False))
    params = SamplingParams(top_k=20, top_p=0.95)
    requests = [Request(str(row), params, 1, [0], [], 0) for row in range(len(logits))]
    for request in requests:
        sampler.admit(request)
    with ordered_elements() as counts:
        sampler.sample(logits, [(request, ()) for request in requests], {}).read()
    yield (
        "Percent of the vocabulary sorted in a top-k step",
        100 * sum(counts) / logits.numel(),
        "<=",
        1,
    )


def card_work():
    """Counts, since nobody can time a card here. They need engines of their own."""
    for kind, family in (
        ("A dense", "qwen3"),
        ("An expert", "qwen3_moe"),
        ("A hybrid", "qwen3_next"),
    ):
        with tempfile.TemporaryDirectory() as folder:
            work, _ = work_of_layers(random_family(family), Path(folder), dtype="bfloat16")
        yield f"{kind} layer's nodes outside recipes", work.outside, "<=", 0
        yield "  its recipes", work.recipes, None, None
    yield from top_k_step()


def figures_of(python, device, model, folder):
    """Runs `any_platform` on this checkout's simulator. `device` turns our platform on or off."""
    hpu_sim, output = Path(sysconfig.get_path("scripts"), "hpu-sim"), Path(folder, "figures.json")
    figures = {}
    for measure in any_platform.MEASURES:
        command = [hpu_sim, python, any_platform.__file__, measure, model, output]
        result = subprocess.run(
            command,
            env={**os.environ, "HPU_PATCHES_DEVICE": device},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        if result.returncode != 0:
            sys.exit(f"{result.stdout[-4000:]}\nThe measure `{measure}` failed under {python}.")
        report = json.loads(output.read_text())
        figures |= report["figures"]
    return report["platform"], figures


def beside(python):
    with tempfile.TemporaryDirectory() as folder:
        model = save_model(random_model("qwen3", head_dim=16), Path(folder, "model"))
        their_name, their_figures = figures_of(python, "off", model, folder)
        our_name, our_figures = figures_of(sys.executable, "sim", model, folder)
    print(f"A two-layer Qwen3 in bf16, compiled: {our_name}, then {their_name}, then the ratio.")
    for title, figure in our_figures.items():
        other = their_figures[title]
        ratio = f"{figure / other:8.2f}" if other else ""
        print(f"{title:54}{round(figure, 2):8g}{round(other, 2):8g}{ratio}")


def python_of(environment):
    python = Path(environment, "bin", "python").absolute()
    if not python.exists():
        raise argparse.ArgumentTypeError(f"{environment} is no environment: it has no bin/python")
    return python


MEASURES = {
    "single": lambda llm, model: even_batch(llm, model, 1, 1.0, rounds=5),
    "batch": lambda llm, model: even_batch(llm, model, 16, 1.0, rounds=2),
    "mixed": mixed_lengths,
    "host": host_time,
}


def missed_among(figures):
    """Prints them, and counts those that miss their goals."""
    missed = 0
    for title, ratio, sign, goal in figures:
        met = goal is None or (ratio >= goal if sign == ">=" else ratio <= goal)
        missed += not met
        note = "" if goal is None else f"  goal {sign} {goal}{'' if met else '  MISSED'}"
        print(f"{title:54}{ratio:6.2f}{note}", flush=True)
    return missed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--only", action="append", choices=[*MEASURES, "counts"])
    choice.add_argument(
        "--beside",
        type=python_of,
        metavar="ENVIRONMENT",
        help="a virtual environment with vLLM and another platform plugin for Gaudi",
    )
    arguments = parser.parse_args()
    chosen = arguments.only or [*MEASURES, "counts"]
    os.environ.setdefault("VLLM_LOGGING_LEVEL", "ERROR")
    if arguments.beside:
        return beside(arguments.beside)
    import vllm.plugins

    vllm.plugins.load_general_plugins()
    missed = missed_among(card_work()) if "counts" in chosen else 0
    timed = [name for name in chosen if name in MEASURES]
    if not timed:
        return int(missed > 0)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder_of(SMOLLM), dtype="float32")
    model.generation_config.update(eos_token_id=None, pad_token_id=0)
    with engine(folder_of(SMOLLM), **ENGINE) as llm:
        print(
            f"{SMOLLM} in fp32, {PROMPT} tokens in and {OUTPUT} out. vLLM {vllm.__version__}, "
            f"device {os.environ['HPU_PATCHES_DEVICE']}, threads {torch.get_num_threads()}."
        )
        missed += sum(missed_among(MEASURES[name](llm, model)) for name in timed)
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
