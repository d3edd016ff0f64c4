"""A feature that a release lacks is refused there, with the release that has it."""

import re
from pathlib import Path

import pytest

from hpu_patches.manifest import default_manifest_path, load_manifest
from hpu_selftest.models.families import DEEPSEEK
from tests.support.engines import configure, engine, logged
from tests.support.families import FAMILIES
from tests.support.hub import WHISPER, folder_of

pytestmark = pytest.mark.engine
before_0_20 = pytest.mark.release("<0.20")
before_0_26 = pytest.mark.release("<0.26")


def refused(feature, release):
    message = f"{feature} on this vLLM release (it needs {release} or later)"
    return pytest.raises(ValueError, match=re.escape(message))


def nixl(role):
    from vllm.config import KVTransferConfig

    transfer = KVTransferConfig(kv_connector="NixlConnector", kv_role=role, kv_buffer_device="cpu")
    return {"kv_transfer_config": transfer}


@pytest.mark.release("==0.13.0")
def test_models(llama):
    with refused("running a model", "0.14"):
        configure(llama.path)


@before_0_20
def test_mla(checkpoint):
    with refused("MLA", "0.20"):
        configure(checkpoint("deepseek_v3", **DEEPSEEK).path)


@before_0_20
def test_experts(checkpoint):
    with refused("mixture of experts", "0.20"):
        configure(checkpoint("mixtral", num_local_experts=4).path)


@before_0_20
def test_fp8(llama):
    fp8 = {"quant_method": "fp8", "activation_scheme": "dynamic"}
    with refused("FP8", "0.20"):
        configure(llama.path, hf_overrides={"quantization_config": fp8})


@before_0_26
def test_quantization(llama):
    scheme = {"quant_method": "compressed-tensors", "format": "pack-quantized", "config_groups": {}}
    with refused("compressed-tensors weights", "0.26"):
        configure(llama.path, hf_overrides={"quantization_config": scheme})


@before_0_26
def test_fp8_cache(llama):
    with refused("an FP8 KV cache", "0.26"):
        configure(llama.path, kv_cache_dtype="fp8")


@before_0_26
def test_hybrids(checkpoint):
    with refused("state-space and hybrid models", "0.26"):
        configure(checkpoint("qwen3_next", **FAMILIES["qwen3_next"]).path)


@before_0_26
def test_sparse_mla(checkpoint):
    with refused("sparse MLA", "0.26"):
        configure(checkpoint("deepseek_v3", **DEEPSEEK, index_topk=8).path)


@before_0_26
def test_offloading(llama):
    with refused("KV offloading", "0.26"):
        configure(llama.path, kv_offloading_size=1, kv_offloading_backend="native")


@before_0_26
def test_speculation(llama):
    with refused("speculative decoding", "0.26"):
        configure(llama.path, speculative_config={"method": "ngram", "num_speculative_tokens": 2})


@before_0_26
def test_ray(llama):
    with refused("the Ray executor", "0.26"):
        configure(llama.path, distributed_executor_backend="ray")


@before_0_26
def test_multimodal(plugin):
    with refused("multimodal models", "0.26"):
        configure(folder_of(WHISPER))


@before_0_26
def test_pooling(llama):
    with refused("pooling models", "0.26"):
        configure(llama.path, runner="pooling")


@before_0_26
def test_lora(llama):
    with refused("LoRA", "0.26"):
        configure(llama.path, enable_lora=True)


@before_0_26
def test_prompt_embeddings(llama):
    with refused("prompt embeddings", "0.26"):
        configure(llama.path, enable_prompt_embeds=True)


@before_0_26
def test_logits_processors(llama):
    with refused("custom logits processors", "0.26"):
        configure(llama.path, logits_processors=["some.module:Processor"])


@before_0_26
def test_data_parallelism(llama):
    with refused("data parallelism", "0.26"):
        configure(llama.path, data_parallel_size=2)


@before_0_26
def test_nixl(llama):
    with refused("disaggregated prefill", "0.26"):
        configure(llama.path, **nixl("kv_both"))


@before_0_26
def test_sleep(llama):
    with refused("sleep mode", "0.26"):
        configure(llama.path, enable_sleep_mode=True)


@before_0_26
def test_profiler(llama, tmp_path):
    from vllm.config import ProfilerConfig

    profiler = ProfilerConfig(profiler="torch", torch_profiler_dir=str(tmp_path))
    with refused("profiling", "0.26"):
        configure(llama.path, profiler_config=profiler)


@before_0_26
def test_asynchronous_scheduling(llama):
    with logged() as records:
        assert not configure(llama.path, async_scheduling=True).scheduler_config.async_scheduling
    assert "needs vLLM 0.26" in records[0].getMessage()


@pytest.mark.release("<0.35")
def test_nixl_from_a_pipeline(llama):
    with refused("disaggregated prefill with pipeline parallelism", "0.35"):
        configure(llama.path, pipeline_parallel_size=2, **nixl("kv_producer"))


def test_messages_name_the_releases_of_the_manifest():
    source = Path(default_manifest_path().parent, "hpu_runtime/platform/features.py").read_text()
    named = re.findall(r'\(\s*features\.(\w+),.*?"(0\.\d+)"', source, re.DOTALL)
    named.append(("ASYNCHRONOUS", "0.26"))  # Its absence changes no answer, so it only warns.
    named.append(("SESSIONS", "0.26"))  # No option asks for it, so a request is refused.
    entries = load_manifest(default_manifest_path()).entries
    assert {(f"hpu_runtime.compat.features:{name}", f"<{first}") for name, first in named} == {
        (str(entry.target), str(entry.vllm))
        for entry in entries
        if "compat.features" in str(entry.target)
    }


@pytest.mark.release(">=0.16,<0.26")
def test_streaming_input(llama):
    from vllm import SamplingParams

    with engine(llama.path) as llm, pytest.raises(ValueError, match="streaming input before"):
        front = llm.llm_engine
        front.input_processor.process_inputs(
            "session",
            {"prompt_token_ids": [1, 2]},
            SamplingParams(),
            supported_tasks=front.get_supported_tasks(),
            resumable=True,
        )
