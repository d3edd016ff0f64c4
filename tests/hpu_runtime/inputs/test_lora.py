"""Adapters in the real engine, against peft."""

import copy
import shutil
from typing import NamedTuple

import openai
import pytest
import requests
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForSequenceClassification

from hpu_selftest.models.adapters import ATTENTION, LINEAR, save_adapter
from tests.support import quantized
from tests.support.engines import WARM, engine, generate, greedy, no_new_shapes
from tests.support.families import random_family
from tests.support.models import assert_agrees, random_prompts, reference_logits, save_model
from tests.support.servers import serve

pytestmark = [
    pytest.mark.engine,
    pytest.mark.release(">=0.26"),
    pytest.mark.usefixtures("plugin"),
]
slow, sweep = pytest.mark.slow, pytest.mark.sweep

LORA = {"enable_lora": True, "max_loras": 2, "max_lora_rank": 8}


class Adapter(NamedTuple):
    request: object
    reference: object


def adapter(model, folder, number, rank=4, targets=LINEAR):
    from vllm.lora.request import LoRARequest

    path = str(folder / str(number))
    adapted = save_adapter(copy.deepcopy(model), path, number, rank, targets)
    return Adapter(LoRARequest(f"adapter-{number}", number, path), adapted)


def assert_serves(llm, adapters, lengths=(40, 7, 20, 33)):
    """Each adapter gets two prompts, and all get the same first one."""
    prompts = [prompt for n, _ in enumerate(adapters) for prompt in (0, 1 + n % 3)]
    prompts = [{"prompt_token_ids": random_prompts(lengths)[index]} for index in prompts]
    wanted = [each.request for each in adapters for _ in range(2)]
    results = llm.generate(prompts, greedy(max_tokens=5), lora_request=wanted, use_tqdm=False)
    for index, each in enumerate(adapters):
        assert_agrees(each.reference, results[2 * index : 2 * index + 2])


def three(model, folder, first=LINEAR):
    return [
        adapter(model, folder, 1, 8, first),
        adapter(model, folder, 2, 3, ["q_proj", "v_proj"]),
        adapter(model, folder, 3, 4, ATTENTION),
    ]


def test_adapters_share_a_batch(tmp_path):
    """The third adapter evicts one from the card and from the host."""
    model = random_family("qwen3")
    everything = [*LINEAR, "embed_tokens", "lm_head"]
    first, second, third = three(model, tmp_path, everything)
    base, path = Adapter(None, model), save_model(model, tmp_path / "base")
    targets = ["qkv_proj", "o_proj", "gate_up_proj", "down_proj", "embed_tokens", "lm_head"]
    with engine(path, max_num_batched_tokens=70, lora_target_modules=targets, **LORA) as llm:
        assert_serves(llm, [first, base, second])
        assert_serves(llm, [third, second, base, first])
        assert len(llm.llm_engine.list_loras()) == 2


def test_transformers_backend(tmp_path):
    model = random_family("llama")
    adapters, path = three(model, tmp_path), save_model(model, tmp_path / "base")
    with engine(path, model_impl="transformers", **LORA) as llm:
        assert_serves(llm, [*adapters[:2], Adapter(None, model)])
        assert_serves(llm, adapters[::-1])


@slow
@pytest.mark.parametrize("sharded", [False, pytest.param(True, marks=sweep)])
def test_two_cards(tmp_path, sharded):
    """The second card's reply to a bad adapter must not be taken for a later one."""
    model = random_family("qwen3", num_key_value_heads=2 if sharded else 1)
    adapters, path = three(model, tmp_path), save_model(model, tmp_path / "base")
    with engine(path, tensor_parallel_size=2, fully_sharded_loras=sharded, **LORA) as llm:
        with pytest.raises(ValueError, match="rank"):
            assert_serves(llm, [adapter(model, tmp_path, 4, rank=9)])
        assert_serves(llm, [*adapters, Adapter(None, model)])


@slow
@pytest.mark.parametrize("backend", ["vllm", pytest.param("transformers", marks=sweep)])
def test_nothing_is_compiled_after_warm_up(simulator, tmp_path, backend):
    model = random_family("qwen3")
    adapters, path = three(model, tmp_path), save_model(model, tmp_path / "base")
    with engine(path, model_impl=backend, **WARM, **LORA) as llm, no_new_shapes(simulator):
        assert_serves(llm, [*adapters, Adapter(None, model)])


@slow
def test_quantized_base(tmp_path):
    checkpoint = quantized.Checkpoint(random_family("qwen3"), tmp_path, *quantized.awq())
    with engine(checkpoint.path, **LORA) as llm:
        assert_serves(llm, three(checkpoint.reference(), tmp_path))


@slow
@pytest.mark.parametrize("family", ["mixtral", "gpt_oss"])
def test_experts_are_left_alone(tmp_path, family):
    model = random_family(family)
    with engine(save_model(model, tmp_path / "base"), **LORA) as llm:
        assert_serves(llm, [adapter(model, tmp_path, 1, targets=ATTENTION), Adapter(None, model)])


def test_what_would_bypass_an_adapter_is_refused(tmp_path):
    model = random_family("deepseek_v3")
    latent = adapter(model, tmp_path, 1, targets=["kv_b_proj"])
    expert = adapter(model, tmp_path, 2, targets=["o_proj"])
    file, name = f"{expert.request.lora_path}/adapter_model.safetensors", "mlp.experts.0.up_proj"
    save_file({k.replace("self_attn.o_proj", name): v for k, v in load_file(file).items()}, file)
    with engine(save_model(model, tmp_path / "base"), **LORA) as llm:
        for bad, part in ((latent, "MLA's kv_b_proj"), (expert, "experts")):
            with pytest.raises(ValueError, match=f"does not support adapters on {part}"):
                assert_serves(llm, [bad])


def test_classifier_is_refused(tmp_path):
    config = random_family("qwen3").config
    path = save_model(AutoModelForSequenceClassification.from_config(config), tmp_path)
    refused = pytest.raises(ValueError, match="LoRA on a classifier")
    with refused, engine(path, runner="pooling", **LORA):
        pass


def test_adapter_that_does_not_fit_is_refused(tmp_path):
    model = random_family("qwen3")
    narrow, deep = (
        random_family("qwen3", **change)
        for change in ({"hidden_size": 32}, {"num_hidden_layers": 3})
    )
    good, gone, broken = (adapter(model, tmp_path, number) for number in (1, 2, 3))
    next(p for name, p in broken.reference.named_parameters() if "lora_B" in name).data[0] = (
        torch.inf
    )
    broken.reference.save_pretrained(broken.request.lora_path)
    with engine(save_model(model, tmp_path / "base"), **LORA) as llm:
        for bad, cause in (
            (adapter(model, tmp_path, 4, rank=9), "rank 9 is greater than max_lora_rank 8"),
            (adapter(narrow, tmp_path, 5), r"another base model: its \S+ maps \d+ to \d+ features"),
            (adapter(deep, tmp_path, 6), r"another base model: this one has no model\.layers\.2"),
            (broken, "not finite"),
        ):
            with pytest.raises(ValueError, match=f"adapter-.' cannot be loaded.*{cause}"):
                assert_serves(llm, [bad])

        # This one is evicted, and its files are deleted, while its request waits.
        front = llm.llm_engine
        front.add_request("late", {"prompt_token_ids": [1, 2]}, greedy(), lora_request=gone.request)
        front.remove_lora(2)
        shutil.rmtree(gone.request.lora_path)
        (failed,) = [result for _ in range(3) for result in front.step() if result.finished]
        assert failed.outputs[0].finish_reason == "error"
        assert_serves(llm, [good])
        assert_agrees(model, generate(llm, random_prompts([9])))


@slow
def test_server(tmp_path):
    model = random_family("qwen3")
    good, too_high = adapter(model, tmp_path, 1), adapter(model, tmp_path, 2, rank=9)
    other = adapter(random_family("qwen3", hidden_size=32), tmp_path, 3)
    flags = ["--dtype=float32", "--enforce-eager", "--num-gpu-blocks-override=16"]
    flags += ["--max-model-len=128", "--enable-lora", "--max-lora-rank=8"]
    path, env = save_model(model, tmp_path / "base"), {"VLLM_ALLOW_RUNTIME_LORA_UPDATING": "1"}
    with serve(path, *flags, folder=tmp_path, env=env) as server:

        def load(each):
            body = {"lora_name": "tuned", "lora_path": each.request.lora_path}
            return requests.post(f"{server.url}/v1/load_lora_adapter", json=body, timeout=60)

        for bad, cause in ((too_high, "max_lora_rank"), (other, "another base model")):
            response = load(bad)
            assert (response.status_code, cause in response.text) == (400, True)
        assert load(good).ok
        client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none")
        answer = client.completions.create(
            model="tuned", prompt=[1, 2, 3], temperature=0, max_tokens=1, logprobs=1
        )
    best = reference_logits(good.reference, [1, 2, 3])[-1].log_softmax(-1).max().item()
    assert answer.choices[0].logprobs.token_logprobs == pytest.approx([best], abs=1e-3)
