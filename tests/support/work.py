"""Counts work that would take time on a card."""

from contextlib import contextmanager
from typing import NamedTuple

from torch.utils._python_dispatch import TorchDispatchMode


@contextmanager
def ordered_elements():
    """For each uncompiled `sort` or `topk` in the block, how many elements it put in order."""
    counts = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            result = op(*args, **(kwargs or {}))
            if op.overloadpacket.__name__ in ("sort", "topk"):
                counts.append(result[0].numel())
            return result

    with Watch():
        yield counts


class LayerWork(NamedTuple):
    recipes: int  # The most that one call of a layer runs.
    outside: int  # Nodes that a card would leave out of recipes, and ops outside any graph.


def work_of_layers(model, folder, **options):
    """Of a transformers model's decoder layers, compiled: two kinds of prefill, and decodes."""
    from hpu_runtime import simulator
    from hpu_runtime.models.layers import _decoder_layers
    from tests.support.engines import engine, generate, worker_of
    from tests.support.models import random_prompts, save_model

    settings = {
        "enforce_eager": False,
        # Nothing is compiled before the layers are watched, and the compiler keeps all its passes.
        "env": {"VLLM_SKIP_WARMUP": "true", "PT_HPU_DISABLE_pass_remove_unnecessary_bmm_view": "0"},
        "kv_cache_memory_bytes": 2**24,
        "max_model_len": 64,
        "max_num_batched_tokens": 32,
    }
    starts, calls = [], []

    def note(layer, args, output):
        before, after = starts.pop(), simulator.counters()
        calls.append({name: vars(after)[name] - count for name, count in vars(before).items()})

    path = save_model(model, folder)
    with simulator.simulate(strict=True), engine(path, **settings | options) as llm:
        for layer in set(_decoder_layers(worker_of(llm).get_model())):
            layer.register_forward_pre_hook(lambda *_: starts.append(simulator.counters()))
            layer.register_forward_hook(note)
        results = generate(llm, random_prompts([40]), max_tokens=2)
    outside = sum(call["nodes_outside_recipes"] + call["eager_shapes"] for call in calls)
    return LayerWork(max(call["compilations"] for call in calls), outside), results
