"""Cache groups take the memory that vLLM budgets, and sliding layers give their blocks back."""

import pytest

from tests.support.engines import engine, generate, worker_of
from tests.support.families import random_family
from tests.support.models import assert_agrees, random_prompts, save_model

pytestmark = [pytest.mark.engine, pytest.mark.release(">=0.26")]


def scheduler_of(llm):
    return llm.llm_engine.engine_core.engine_core.scheduler


def test_sliding_layers_hold_only_a_window(plugin, tmp_path):
    from vllm import SamplingParams

    model, (prompt,) = random_family("gemma3_text"), random_prompts([200])
    # The full layers need 14 blocks. There is no room for as many in the sliding ones.
    options = {"num_gpu_blocks_override": 22, "max_num_batched_tokens": 32, "max_model_len": 224}
    with engine(save_model(model, tmp_path), **options) as llm:
        params = SamplingParams(temperature=0, logprobs=5, max_tokens=20, ignore_eos=True)
        llm.llm_engine.add_request("long", {"prompt_token_ids": prompt}, params)
        scheduler, held = scheduler_of(llm), []
        while llm.llm_engine.has_unfinished_requests():
            results = llm.llm_engine.step()
            for id_ in scheduler.requests:
                tables = scheduler.kv_cache_manager.get_block_ids(id_)
                held.append(sorted(sum(map(bool, table)) for table in tables))
    sliding, full = held[-1]
    assert full == 14
    assert sliding <= 3  # A window of 20 tokens touches at most three blocks of 16.
    assert_agrees(model, results)


@pytest.mark.parametrize(
    "model_type", ["gemma4_text", pytest.param("qwen3_next", marks=pytest.mark.slow)]
)
def test_the_memory_is_what_vllm_budgets(plugin, tmp_path, model_type):
    budget = 4 << 20
    path = save_model(random_family(model_type), tmp_path)
    with engine(path, num_gpu_blocks_override=None, kv_cache_memory_bytes=budget) as llm:
        runner = worker_of(llm).runner
        storages = (layer.kv_cache.untyped_storage() for layer in runner.cached_layers.values())
        taken = sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())
        assert len(runner.caches.groups) > 1
    assert 0.99 * budget < taken <= budget


@pytest.mark.slow
def test_one_table_for_all_layers(plugin, tmp_path):
    model = random_family("gemma4_text")
    options = {"disable_hybrid_kv_cache_manager": True, "max_num_batched_tokens": 48}
    with engine(save_model(model, tmp_path), **options) as llm:
        assert len(scheduler_of(llm).kv_cache_config.kv_cache_groups) == 1
        assert_agrees(model, generate(llm, random_prompts([3, 100])))


@pytest.mark.parametrize(
    ("depth", "compiled", "pools"),
    [
        (3, False, [["a0", "m0"], ["a1", "m1"], ["a2", "m2"]]),
        (3, True, [["a0", "m2"], ["a1", "m0"], ["a2", "m1"]]),
        (1, True, [["a0"], ["m0"]]),
    ],
)
def test_parts_of_one_graph_share_no_pool(plugin, depth, compiled, pools):
    from hpu_runtime.cache.layout import Table, sharing

    tables = [Table([f"{kind}{n}" for n in range(depth)], 16) for kind in "am"]
    graphs = {name: name[1] if compiled else None for table in tables for name in table.layers}
    assert sharing(tables, graphs) == pools
