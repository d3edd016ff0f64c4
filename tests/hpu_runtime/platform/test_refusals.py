import pytest

from tests.support.engines import engine, generate, import_architecture

pytestmark = pytest.mark.engine
newer = pytest.mark.release("0.35.0", "0.26.0")


def configure(model, **options):
    from vllm.engine.arg_utils import EngineArgs

    import_architecture(model)
    return EngineArgs(model, max_model_len=64, **options).create_engine_config()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"enable_lora": True}, "LoRA"),
        ({"runner": "pooling"}, "pooling models"),
        ({"kv_cache_dtype": "fp8"}, "a KV cache in fp8"),
        ({"data_parallel_size": 2}, "data_parallel_size=2"),
        ({"enable_prompt_embeds": True}, "enable_prompt_embeds"),
        ({"cpu_offload_gb": 1}, "cpu_offload_gb"),
        ({"kv_offloading_size": 1, "kv_offloading_backend": "lmcache"}, "through lmcache"),
    ],
)
def test_option_is_refused_at_start_up(llama, options, message):
    with pytest.raises(ValueError, match=f"hpu-patches does not support: .*{message}"):
        configure(llama.path, **options)


def test_state_space_model_is_refused(checkpoint):
    with pytest.raises(ValueError, match="state-space"):
        configure(checkpoint("jamba", num_experts=1, use_mamba_kernels=False).path)


@newer
def test_speculation_with_a_pipeline_is_refused(llama):
    ngram = {"method": "ngram", "num_speculative_tokens": 2}
    with pytest.raises(ValueError, match="speculation with pipeline parallelism"):
        configure(llama.path, speculative_config=ngram, pipeline_parallel_size=2)


@pytest.mark.release("0.20.0", "0.19.1", "0.15.1", "0.14.1")
def test_feature_of_newer_releases_is_refused(llama):
    with pytest.raises(ValueError, match=r"KV offloading .*runs on 0\.26\.0 and 0\.35\.0"):
        configure(llama.path, kv_offloading_size=1, kv_offloading_backend="native")


def test_request_option_is_refused(llama):
    with engine(llama.path) as llm:
        with pytest.raises(ValueError, match="prompt_logprobs needs the whole prompt"):
            generate(llm, [[1, 2]], prompt_logprobs=1, skip_reading_prefix_cache=False)
        assert len(generate(llm, [[1, 2]])[0].outputs[0].token_ids) == 12
