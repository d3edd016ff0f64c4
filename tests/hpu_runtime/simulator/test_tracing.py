"""Our compiled layers and sampler, traced as on a card: no graph breaks, and no cache is copied."""

import pytest
import torch

from tests.support.engines import engine, generate
from tests.support.experts import MARKS, random_deepseek
from tests.support.families import random_family
from tests.support.models import assert_agrees, random_model, random_prompts, save_model
from tests.support.tracing import aot_graphs, cache_copies, cache_writes, graph_breaks
from tests.support.work import work_of_layers

# Each cache has at least this many elements, and no other tensor does.
BLOCKS, BLOCK_SIZE, NARROWEST_ROW = 2048, 16, 32
CACHE_ELEMENTS = BLOCKS * BLOCK_SIZE * NARROWEST_ROW
COMPILED = {
    "enforce_eager": False,
    "env": {"VLLM_SKIP_WARMUP": "true"},
    "block_size": BLOCK_SIZE,
    "num_gpu_blocks_override": BLOCKS,
    "max_model_len": 64,
    "max_num_batched_tokens": 64,
    "max_num_seqs": 2,
}


def on_releases_with_experts(*values):
    return pytest.param(*values, marks=[*MARKS, pytest.mark.slow])


@pytest.mark.engine
@pytest.mark.parametrize(
    ("model_type", "dtype"),
    [
        ("llama", "float32"),
        pytest.param("qwen2", "bfloat16", marks=pytest.mark.slow),
        on_releases_with_experts("deepseek_v3", "float32"),
    ],
)
def test_the_engines_graphs(simulator, plugin, tmp_path, model_type, dtype):
    model = random_deepseek() if model_type == "deepseek_v3" else random_model(model_type)
    (prompt,) = random_prompts([20])
    path = save_model(model, tmp_path)
    with aot_graphs() as graphs, engine(path, dtype=dtype, **COMPILED) as llm:
        # A whole prompt, a prompt after cached blocks, and decodes.
        results = [generate(llm, [prompt], max_tokens=3)[0] for _ in range(2)]
        sampling = {"temperature": 1, "top_k": 9, "top_p": 0.9, "repetition_penalty": 1.2}
        generate(llm, [prompt], max_tokens=2, **sampling)
        assert graph_breaks() == []

    assert results[1].num_cached_tokens == BLOCK_SIZE
    if dtype == "float32":
        assert_agrees(model, results)
    assert sum(bool(cache_writes(graph)) for graph in graphs) >= 3
    assert any(node.target is torch.ops.aten.topk.default for g in graphs for node in g.nodes)
    assert [copy for graph in graphs for copy in cache_copies(graph, CACHE_ELEMENTS)] == []


@pytest.mark.engine
@pytest.mark.slow
@pytest.mark.release(">=0.26")
@pytest.mark.parametrize(
    "model_type",
    [
        "granitemoehybrid",
        *(
            pytest.param(name, marks=pytest.mark.sweep)
            for name in ("qwen3_next", "gemma4_text", "gpt_oss", "deepseek_v32")
        ),
    ],
)
def test_other_caches(simulator, plugin, tmp_path, model_type):
    model = random_family(model_type)
    with aot_graphs() as graphs, engine(save_model(model, tmp_path), **COMPILED) as llm:
        results = generate(llm, random_prompts([20]), max_tokens=3)
        assert graph_breaks() == []
    assert_agrees(model, results)
    assert sum(bool(cache_writes(graph)) for graph in graphs) >= 2
    assert [copy for graph in graphs for copy in cache_copies(graph, CACHE_ELEMENTS // 2)] == []


def by_index_copy(cache, slots, rows):
    cache.index_copy_(0, slots, rows)
    return cache.view(-1, 2, 4).index_select(0, slots)


def by_assignment(cache, slots, rows):
    cache[slots] = rows


def through_a_view(cache, slots, rows):
    cache.view(-1, 2, 2).index_copy_(0, slots, rows.view(-1, 2, 2))


def after_a_read(cache, slots, rows):
    cache.index_copy_(0, slots, rows + cache.index_select(0, slots))


@pytest.mark.parametrize("write", [by_index_copy, by_assignment, through_a_view, after_a_read])
@torch.inference_mode()
def test_only_one_form_of_write_spares_the_cache(simulator, hpu, write):
    cache, slots = torch.zeros(8, 4, device=hpu), torch.tensor([1], device=hpu)
    with aot_graphs() as graphs:
        torch.compile(write, backend="hpu_backend")(cache, slots, torch.ones(1, 4, device=hpu))
    assert cache.sum(1).tolist() == [0, 4, 0, 0, 0, 0, 0, 0]
    assert bool(cache_copies(*graphs, cache.numel())) == (write is not by_index_copy)


def test_a_graph_break_is_noticed(simulator, hpu):
    with aot_graphs():
        torch.compile(lambda x: x + 1 if x.sum() else x, backend="hpu_backend")(
            torch.ones(1, device=hpu)
        )
        assert graph_breaks()


@pytest.mark.engine
@pytest.mark.slow
@pytest.mark.release(">=0.26")
@pytest.mark.parametrize(
    ("model_type", "recipes"),
    [
        *((name, 1) for name in ("qwen3", "gpt_oss", "deepseek_v32")),
        # Another recipe reads the state. Falcon-H1's layer also has attention, in one graph.
        *((name, 2) for name in ("qwen3_next", "falcon_h1")),
    ],
)
def test_nothing_of_a_layer_is_outside_its_recipe(simulator, plugin, tmp_path, model_type, recipes):
    model = random_family(model_type)
    work, results = work_of_layers(model, tmp_path)
    assert work == (recipes, 0)
    assert_agrees(model, results)
