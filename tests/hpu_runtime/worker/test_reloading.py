"""A reload is all or nothing, and nothing of the old weights outlives it."""

from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from tests.support import quantized
from tests.support.combinations.jobs import Job, greedy_turn
from tests.support.combinations.setups import Setup
from tests.support.combinations.stage import staged
from tests.support.damage import changed, without
from tests.support.engines import WARM, engine, generate, no_new_shapes
from tests.support.families import FAMILIES, random_family
from tests.support.models import (
    assert_agrees,
    byte_tokenizer,
    healthy_prompts,
    logprob_errors,
    random_prompts,
    save_model,
)

pytestmark = [pytest.mark.engine, pytest.mark.release(">=0.26"), pytest.mark.usefixtures("plugin")]
slow, sweep = pytest.mark.slow, pytest.mark.sweep

PROMPTS = random_prompts([3, 40])


def reload(llm, path=None):
    llm.collective_rpc("reload_weights", kwargs={"weights_path": path})


def two(family, folder, **config):
    """Two models of one shape, and their folders."""
    models = [random_family(family, seed=seed, **config) for seed in (0, 1)]
    paths = [save_model(model, folder / str(seed)) for seed, model in enumerate(models)]
    for path in paths:
        byte_tokenizer("<|end|>").save_pretrained(path)  # gpt-oss's parser needs it.
    return *models, *paths


def test_no_cache_outlives_the_weights(tmp_path):
    (prompt,) = healthy_prompts([70])
    with staged(Setup(connector="offloading"), tmp_path) as stage:
        for name, events in enumerate([{}, {0: stage.reload}, {7: stage.reload}]):
            job = Job(str(name), [greedy_turn(prompt, max_tokens=12)], arrives=1)
            stage.play([job], events)
    assert len(set(job.turns[0].versions)) == 2


def test_the_old_weights_serve_after_a_failure(simulator, tmp_path):
    first, second, path, other = two("qwen3_moe", tmp_path)
    deeper = save_model(random_family("qwen3_moe", num_hidden_layers=3), tmp_path / "deeper")
    torn = changed(other, tmp_path / "torn", lambda tensors: None)
    Path(torn, "model.safetensors").write_bytes(
        Path(other, "model.safetensors").read_bytes()[:9000]
    )
    misshapen = {"model.norm.weight": torch.ones(3)}
    bad = {
        r"lacks model\.layers\.1\.": changed(other, tmp_path / "half", without("layers.1.")),
        r"qkv_proj\.weight \(\d+ of": changed(other, tmp_path / "part", without("0.self_attn.k_p")),
        r"experts\S+ \(\d+ of": changed(other, tmp_path / "expert", without("experts.2.")),
        "num_hidden_layers": deeper,
        "header": torn,
        r"size|shape|Size": changed(other, tmp_path / "shape", lambda x: x.update(misshapen)),
        "could not reload": str(tmp_path),
    }
    with engine(path) as llm:
        generate(llm, PROMPTS)
        before = simulator.counters().device_bytes
        for cause, folder in bad.items():
            with pytest.raises(ValueError, match=cause):
                reload(llm, folder)
            assert_agrees(first, generate(llm, PROMPTS, max_tokens=2))
        tensors = load_file(Path(other, "model.safetensors"))
        llm.collective_rpc("reload_weights", kwargs={"weights_iterator": iter(tensors.items())})
        assert_agrees(second, generate(llm, PROMPTS))
        assert simulator.counters().device_bytes < 1.1 * before


def test_requests_are_refused_until_lost_weights_are_back(tmp_path):
    _, second, path, other = two("qwen3", tmp_path)
    half = changed(other, tmp_path / "half", without("layers.1."))
    with engine(path, enable_sleep_mode=True) as llm:
        llm.sleep(2)
        with pytest.raises(ValueError, match="wake_up"):
            reload(llm, other)
        llm.wake_up()
        with pytest.raises(ValueError, match="lacks"):
            reload(llm, half)
        with pytest.raises(ValueError, match="no weights to serve"):
            generate(llm, PROMPTS)
        reload(llm, other)
        assert_agrees(second, generate(llm, PROMPTS))


def test_an_engine_that_began_without_weights(tmp_path):
    _, second, path, other = two("qwen3", tmp_path)
    with engine(path, load_format="dummy") as llm:
        with pytest.raises(ValueError, match=r"lacks \S+gate_up_proj"):
            reload(llm, changed(other, tmp_path / "part", without("1.mlp.up_proj")))
        reload(llm, other)
        assert_agrees(second, generate(llm, PROMPTS))


@pytest.mark.release(">=0.31")
def test_preserved_parameters_outlive_a_deep_sleep(tmp_path):
    first, second, path, other = two("qwen3", tmp_path)
    second.model.embed_tokens.weight = first.model.embed_tokens.weight
    kept = {"enable_sleep_mode": True, "sleep_preserve_parameter_names": ["*embed_tokens*"]}
    with engine(path, **kept) as llm:
        llm.sleep(2)
        llm.wake_up()
        reload(llm, changed(other, tmp_path / "rest", without("embed_tokens")))
        assert_agrees(second, generate(llm, PROMPTS))


@slow
@pytest.mark.parametrize(
    "family", [pytest.param(name, marks=() if name == "gpt_oss" else sweep) for name in FAMILIES]
)
def test_each_family(tmp_path, family):
    _, second, path, other = two(family, tmp_path)
    with engine(path, enable_sleep_mode=True) as llm:
        llm.sleep(2)
        llm.wake_up()
        reload(llm, other)
        assert_agrees(second, generate(llm, PROMPTS, max_tokens=4))


@slow
@pytest.mark.parametrize("split", ["pipeline", pytest.param("tensor", marks=sweep)])
def test_every_rank_takes_the_weights_or_none(tmp_path, split):
    """In a pipeline, only the second rank misses anything."""
    first, second, path, other = two("qwen3", tmp_path)
    with engine(path, **{f"{split}_parallel_size": 2}) as llm:
        with pytest.raises(ValueError, match=r"lacks model\.layers\.1"):
            reload(llm, changed(other, tmp_path / "half", without("layers.1.")))
        assert_agrees(first, generate(llm, PROMPTS))
        reload(llm, other)
        assert_agrees(second, generate(llm, PROMPTS))


@pytest.mark.slow
def test_graphs_outlive_sleep_and_reloading(simulator, tmp_path):
    """With MLA, whose absorbed weights must be made anew, and with experts."""
    first, second = (random_family("deepseek_v3", seed=seed) for seed in (0, 1))
    with engine(save_model(first, tmp_path / "first"), enable_sleep_mode=True, **WARM) as llm:
        llm.sleep(1)
        llm.wake_up()
        with no_new_shapes(simulator):
            assert_agrees(first, generate(llm, PROMPTS))
        reload(llm, save_model(second, tmp_path / "second"))
        with no_new_shapes(simulator):
            assert_agrees(second, generate(llm, PROMPTS))


@pytest.mark.slow
@pytest.mark.parametrize("maker", ["awq", "FP8"])
def test_reloading_quantized_weights(simulator, tmp_path, maker):
    """On Gaudi 2, FP8 weights are halved again."""
    first, second = (
        quantized.Checkpoint(
            random_family("qwen3_moe", seed=seed, moe_intermediate_size=64),
            tmp_path / str(seed),
            *(quantized.awq() if maker == "awq" else quantized.compressed(maker)),
        )
        for seed in (0, 1)
    )
    with simulator.simulate("gaudi2"), engine(first.path, enable_sleep_mode=True) as llm:
        llm.sleep(2)
        llm.wake_up()
        reload(llm, second.path)
        results = generate(llm, PROMPTS)
    rounding = quantized.by_stored_scale("gaudi2") if maker == "FP8" else None
    assert logprob_errors(second.reference(rounding), results).median() < 1e-4
