"""What only a card can show of an engine: its speed, and the ops that it leaves to the host."""

import time
from functools import partial
from pathlib import Path

from hpu_runtime.selftest.trial import fallbacks, said_of
from hpu_selftest.checks import sampling
from hpu_selftest.checks.engine import Engine
from hpu_selftest.models.text import byte_tokenizer, small_config
from hpu_selftest.questions import Question
from hpu_selftest.results import Verdict
from hpu_selftest.scenes import Scene
from hpu_selftest.subjects import Subject

# About a billion weights. Every report measures this model, so that reports can be compared.
_SIZES = {
    "vocab_size": 32_000,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "head_dim": 128,
}
_BATCH, _PROMPT, _OUTPUT = 16, 128, 128


def without_weights(sizes: dict[str, int], folder: Path) -> Subject:
    small_config("qwen3", architectures=["Qwen3ForCausalLM"], **sizes).save_pretrained(folder)
    byte_tokenizer().save_pretrained(folder)
    return Subject(str(folder), alphabet=list(range(256)))


def speed(engine: Engine) -> Verdict:
    rates = {}
    for batch in (1, _BATCH):
        for attempt in ("warm", "timed"):
            prompts = [engine.subject.tokens(_PROMPT, (attempt, batch, n)) for n in range(batch)]
            start = time.perf_counter()
            engine.ask(
                [Question(each).sampled(max_tokens=_OUTPUT, logprobs=None) for each in prompts]
            )
            rates[batch] = round(batch * _OUTPUT / (time.perf_counter() - start), 1)
    seconds = round(engine.start_seconds, 1)
    return Verdict(
        "passed",
        f"Starting and warming up took {seconds} s. It generated {rates[1]} tokens a second for "
        f"one request, and {rates[_BATCH]} for {_BATCH}.",
        {
            "warm_up_seconds": seconds,
            "tokens_per_second": {f"batch_{batch}": rate for batch, rate in rates.items()},
        },
    )


def ops_on_the_cpu(engine: Engine) -> Verdict:
    with fallbacks() as names:
        sampling.together(engine)
    return Verdict("passed", said_of(names), {"engine_ops_on_the_cpu": [*names]})


SCENE = Scene(
    "kernels",
    "engine",
    {"speed": speed, "ops-on-the-cpu": ops_on_the_cpu},
    partial(without_weights, _SIZES),
    {
        "dtype": "bfloat16",
        "load_format": "dummy",
        "enforce_eager": False,
        "max_num_seqs": _BATCH,
        "max_num_batched_tokens": 2048,
        "num_gpu_blocks_override": None,
    },
    device_type="hpu",
)
