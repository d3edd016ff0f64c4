"""Models and mixes of options that start-up refuses, given as a user gives them."""

import pytest

from hpu_selftest.models.images import SEERS
from tests.support.engines import configure, engine

pytestmark = [
    pytest.mark.engine,
    pytest.mark.release(">=0.26"),
    pytest.mark.usefixtures("plugin"),
]


def refused(message):
    return pytest.raises(ValueError, match=f"hpu-patches does not support: .*{message}")


def connector(name, **options):
    from vllm.config import KVTransferConfig

    return KVTransferConfig(kv_connector=name, kv_role="kv_both", **options)


def draft(model, **options):
    return {"method": "draft_model", "model": model.path, "num_speculative_tokens": 2, **options}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"profiler_config": {"profiler": "cuda"}}, "the profiler cuda"),
        (
            {"speculative_config": {"method": "ngram_gpu", "num_speculative_tokens": 2}},
            "speculation by ngram_gpu",
        ),
    ],
    ids=["profiler", "speculation"],
)
def test_another_kind_of_a_served_feature(llama, options, message):
    with refused(message):
        configure(llama.path, **options)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("ExampleConnector", {}, "the KV connector ExampleConnector"),
        ("NixlConnector", {"kv_buffer_device": "hpu"}, "NIXL between cards"),
        (
            "OffloadingConnector",
            {"kv_connector_extra_config": {"spec_name": "TieringOffloadingSpec"}},
            "KV offloading with TieringOffloadingSpec",
        ),
    ],
    ids=["connector", "buffer", "spec"],
)
def test_moving_the_cache(llama, name, options, message):
    with refused(message):
        configure(llama.path, kv_transfer_config=connector(name, **options))


def test_a_pipeline_that_decodes_for_nixl(llama):
    transfer = connector("NixlConnector", kv_buffer_device="cpu")
    with refused("a pipeline that decodes for NIXL"):
        configure(llama.path, kv_transfer_config=transfer, pipeline_parallel_size=2)


def test_an_image_model_may_load_blocks(tmp_path):
    transfer = connector("NixlConnector", kv_buffer_device="cpu")
    config = configure(SEERS["qwen2_5_vl"](0).save(tmp_path), kv_transfer_config=transfer)
    config.__post_init__()  # As the engine's own process does.
    assert not config.model_config.multimodal_config.enable_mm_embeds


def test_simple_offloading(llama, monkeypatch):
    monkeypatch.setenv("VLLM_USE_SIMPLE_KV_OFFLOAD", "1")
    with refused("VLLM_USE_SIMPLE_KV_OFFLOAD"):
        configure(llama.path, kv_offloading_size=1)


@pytest.mark.parametrize("option", ["enable_lora", "enable_prompt_embeds"])
def test_a_draft_model_with_other_inputs(llama, option):
    with refused("a draft model together with LoRA or prompt embeddings"):
        configure(llama.path, speculative_config=draft(llama), **{option: True})


def test_a_draft_model_with_data_parallel_experts(checkpoint, llama):
    with refused("a draft model together with data-parallel experts"):
        configure(checkpoint("mixtral").path, speculative_config=draft(llama), data_parallel_size=2)


def test_a_draft_model_on_fewer_cards(llama):
    speculation = draft(llama, draft_tensor_parallel_size=1)
    with refused("a draft head whose tensor parallelism differs"):
        configure(llama.path, speculative_config=speculation, tensor_parallel_size=2)


def test_quantizing_twice(llama):
    stored = {"quantization_config": {"quant_method": "fp8", "activation_scheme": "dynamic"}}
    with refused("quantizing a checkpoint that is quantized already"):
        configure(
            llama.path, hf_overrides=stored, quantization_config={"linear": "fp8_per_channel"}
        )


def test_an_encoder_decoder_other_than_whisper(llama):
    with refused("encoder-decoder models other than Whisper"):
        configure(llama.path, hf_overrides={"is_encoder_decoder": True})


def test_an_attention_backend_of_another_device(llama):
    refusal = pytest.raises(ValueError, match="FLASH_ATTN does not run on HPU")
    with refusal, engine(llama.path, attention_backend="FLASH_ATTN"):
        pass
