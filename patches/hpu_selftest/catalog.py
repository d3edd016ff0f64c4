"""The scenes that run on tiny models, area by area."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from hpu_selftest.checks import changes, inputs, mishaps, operation, sampling, transfer
from hpu_selftest.checks.sessions import turns
from hpu_selftest.checks.states import (
    State,
    batched,
    cached,
    cancelled,
    chunked,
    cold,
    crossed,
    past_window,
    preempted,
    reloaded,
    repeated,
    together,
    twins,
)
from hpu_selftest.models import adapters, images, peculiar, poolers, quantized, speech
from hpu_selftest.models.families import decoder
from hpu_selftest.results import Area
from hpu_selftest.scenes import Scene
from hpu_selftest.subjects import Subject

Options = dict[str, Any]

#: A reload comes after these, since it changes the weights.
SERVING: tuple[State, ...] = (cold, cached, chunked, batched, preempted, cancelled, together)
#: For a model that differs from a fully checked one in one respect.
BRIEFLY: tuple[State, ...] = (cold, together)
#: Few buckets or graphs, so that warming up is quick.
COMPILED: Options = {"enforce_eager": False, "max_num_seqs": 4}
LORA: Options = {"enable_lora": True, "max_loras": 2, "max_lora_rank": adapters.MAX_RANK}
EMBEDDINGS: Options = {"enable_prompt_embeds": True}
OFFLOADING: Options = {"kv_offloading_size": 0.05, "kv_offloading_backend": "native"}
SAMPLING: Options = {"max_num_seqs": sampling.ROWS, "num_gpu_blocks_override": 128}
NGRAM = {
    "method": "ngram",
    "num_speculative_tokens": 3,
    "prompt_lookup_min": 1,
    "prompt_lookup_max": 3,
}
IMAGES: Options = {"limit_mm_per_prompt": {"image": 2}}
#: An encoder sees a prompt whole, and vLLM caches no prefix for it.
WHOLE: Options = {"enable_prefix_caching": None, "max_num_batched_tokens": 2048}
# A platform may enlarge a hybrid model's blocks, and the prompts grow with them.
_LONG = {"max_position_embeddings": 4096}


def scenes() -> Iterator[Scene]:
    for area in (
        _text,
        _window,
        _experts,
        _mla,
        _hybrid,
        _quantized,
        _sampling,
        _speculation,
        _lora,
        _images,
        _speech,
        _embeddings,
        _pooling,
        _offloading,
        _reload,
        _parallel,
    ):
        yield from area()


def _decoder(
    area: Area,
    name: str,
    states: tuple[State, ...],
    family: str | None = None,
    config: dict[str, Any] | None = None,
    **options: Any,
) -> Scene:
    """A scene of plain tokens. It is named after its family, unless `family` is given."""
    build = partial(decoder, family or name, **(config or {}))
    return Scene(area, name, crossed(inputs.plain, *states), build, options)


def _quick(scene: Scene, check: str = "together") -> Scene:
    return replace(scene, quick=check)


def _text() -> Iterator[Scene]:
    yield _quick(_decoder("text", "llama", SERVING))
    yield _decoder("text", "qwen3", (*SERVING, changes.reset_by_force, turns))
    yield _decoder("text", "qwen2", BRIEFLY)
    yield _decoder("text", "gpt2", BRIEFLY)
    scaling = {"rope_type": "llama3", "factor": 4.0, "original_max_position_embeddings": 64}
    scaling |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
    yield _decoder("text", "scaled-rotary", BRIEFLY, "llama", {"rope_scaling": scaling})
    yield _decoder("text", "bfloat16", BRIEFLY, "qwen3", dtype="bfloat16")
    yield _decoder("text", "synchronous", (batched, together), "qwen3", async_scheduling=False)
    yield _decoder("text", "compiled", BRIEFLY, "qwen3", **COMPILED)
    briefly = crossed(inputs.plain, *BRIEFLY)
    yield Scene("text", "weightless-norms", briefly, peculiar.weightless_norms)
    yield Scene(
        "text", "two-way-prompt", crossed(inputs.plain, cold), peculiar.two_way_prompt, WHOLE
    )
    # As under `vllm serve`, requests and answers are serialized between two processes.
    apart = _decoder("text", "own-process", (*BRIEFLY, mishaps.absurd), "qwen3")
    yield replace(apart, variables={"VLLM_ENABLE_V1_MULTIPROCESSING": "1"})


def _window() -> Iterator[Scene]:
    yield _decoder("window", "mistral", (past_window, *SERVING))
    yield _quick(_decoder("window", "gemma3", (past_window, *SERVING), "gemma3_text"))
    for name, family in (
        ("capped-scores", "gemma2"),
        ("sinks", "gpt_oss"),
        ("chunks", "llama4_text"),
    ):
        yield _decoder("window", name, (past_window, together), family)


def _experts() -> Iterator[Scene]:
    yield _decoder("experts", "mixtral", SERVING)
    # With many experts, the chosen ones' weights sum to much less than 1.
    unscaled = {"norm_topk_prob": False, "num_experts": 8}
    yield _quick(_decoder("experts", "unnormalized", BRIEFLY, "qwen3_moe", unscaled))
    yield _decoder("experts", "shared", BRIEFLY, "qwen2_moe", {"norm_topk_prob": True})
    yield _decoder("experts", "biased-routing", BRIEFLY, "glm4_moe")
    yield _decoder("experts", "bfloat16", BRIEFLY, "mixtral", dtype="bfloat16")


def _mla() -> Iterator[Scene]:
    yield _quick(_decoder("mla", "deepseek-v3", SERVING, "deepseek_v3"))
    yield _decoder("mla", "deepseek-v2", BRIEFLY, "deepseek_v2", {"q_lora_rank": None})
    yield _decoder("mla", "sparse", BRIEFLY, "deepseek_v32")
    yield _decoder("mla", "compiled", BRIEFLY, "deepseek_v3", **COMPILED)


def _hybrid() -> Iterator[Scene]:
    yield _quick(_decoder("hybrid", "mamba", (*SERVING, turns), "granitemoehybrid", _LONG))
    yield _decoder("hybrid", "delta-rule", (*SERVING, turns), "qwen3_next", _LONG)


def _quantized() -> Iterator[Scene]:
    def scene(name: str, family: str, layout: Any, **sizes: Any) -> Scene:
        build = partial(quantized.quantized, family, layout, **sizes)
        return Scene("quantized", name, crossed(inputs.plain, *BRIEFLY), build)

    wide = {"hidden_size": 256, "intermediate_size": 256, "head_dim": 64}
    yield _quick(scene("fp8-blocks", "qwen3", quantized.fp8, **wide))
    yield scene("fp8-experts", "mixtral", partial(quantized.fp8, None))
    yield scene("fp8-channels", "qwen3", partial(quantized.compressed, "FP8_DYNAMIC"))
    yield scene("awq", "qwen3_moe", quantized.awq)
    yield scene("gptq", "qwen3", quantized.gptq)
    yield scene("gptq-some-experts", "qwen3_moe", quantized.gptq_of_some_experts)
    # vLLM pads this vocabulary, and a packed head holds its tokens in runs of eight.
    yield scene("gptq-head", "qwen3", quantized.gptq_head, vocab_size=304)
    yield scene("w4a16-head", "qwen3", quantized.compressed_head)
    yield scene("w4a16", "qwen3", partial(quantized.compressed, "W4A16", group_size=32))
    yield scene("mxfp4", "gpt_oss", quantized.gpt_oss)
    yield _decoder("quantized", "fp8-cache", BRIEFLY, "qwen3", kv_cache_dtype="fp8")


def _sampling() -> Iterator[Scene]:
    build = partial(decoder, "qwen3")
    yield Scene("sampling", "options", sampling.CHECKS, build, SAMPLING, quick="together")
    processed = {**SAMPLING, "logprobs_mode": "processed_logprobs"}
    yield Scene(
        "sampling", "processed", {"logprobs": sampling.processed_logprobs}, build, processed
    )
    overflow = {"neighbours": sampling.beside_overflow}
    yield Scene("sampling", "overflow", overflow, peculiar.overflowing)


def _draft_model(subject: Subject) -> dict[str, Any]:
    method = {"method": "draft_model", "model": subject.drafter, "num_speculative_tokens": 3}
    return {"speculative_config": method}


def _speculation() -> Iterator[Scene]:
    drafting = (operation.drafted, operation.drafted_at_random)
    checks = crossed(inputs.plain, *drafting, *SERVING, changes.reset_by_force, turns)
    ngram = {"speculative_config": NGRAM}
    yield Scene("speculation", "ngram", checks, peculiar.repetitive, ngram, quick="drafted")
    yield Scene("speculation", "draft-model", checks, peculiar.repetitive, _draft_model)


def _lora() -> Iterator[Scene]:
    """Three adapters take turns in two slots."""
    checks = crossed(inputs.adapted, twins, *SERVING, changes.replaced, reloaded)
    yield Scene("lora", "qwen3", checks, partial(adapters.adapted, "qwen3"), LORA, quick="together")
    briefly = crossed(inputs.adapted, twins, together)
    yield Scene("lora", "llama", briefly, partial(adapters.adapted, "llama"), LORA)
    ends = ["embed_tokens", "lm_head"]
    layers = ["qkv_proj", "o_proj", "gate_up_proj", "down_proj", *ends]
    build = partial(adapters.adapted, "qwen3", more=ends)
    yield Scene("lora", "vocabulary", briefly, build, {**LORA, "lora_target_modules": layers})
    yield Scene("lora", "tied-head", briefly, adapters.tied, {**LORA, "lora_target_modules": ends})
    yield Scene("lora", "fused", briefly, adapters.fused, LORA)
    yield Scene("lora", "patterns", briefly, adapters.patterned, LORA)
    checks = crossed(inputs.adapted, mishaps.whole_or_refused)
    yield Scene("lora", "unusual", checks, adapters.unusual, LORA)


def _images() -> Iterator[Scene]:
    def scene(model_type: str, *states: State) -> Scene:
        checks, build = crossed(inputs.pictured, *states), partial(images.seer, model_type)
        return Scene("images", model_type.replace("_", "-"), checks, build, IMAGES)

    yield _quick(scene("qwen2_5_vl", twins, *SERVING, turns, reloaded))
    yield scene("gemma3", twins, past_window, together)
    yield scene("llava", twins, together)
    yield scene("qwen3_vl", twins, together)


def _speech() -> Iterator[Scene]:
    checks = crossed(inputs.spoken, twins, cold, batched, preempted, cancelled, together, reloaded)
    yield Scene("speech", "whisper", checks, speech.whisper, WHOLE, quick="together")


def _embeddings() -> Iterator[Scene]:
    build = partial(decoder, "qwen3")
    checks = crossed(inputs.plain, turns)
    checks |= crossed(inputs.embedded, twins, *SERVING, mishaps.absurd, reloaded)
    yield Scene("embeddings", "whole", checks, build, EMBEDDINGS, quick="together")
    checks = crossed(inputs.partly_embedded, twins, cached, together)
    yield Scene("embeddings", "among-tokens", checks, build, EMBEDDINGS)
    checks = crossed(inputs.embedded, past_window, together)
    yield Scene("embeddings", "window", checks, partial(decoder, "mistral"), EMBEDDINGS)


def _token_embeddings(subject: Subject) -> dict[str, Any]:
    return {"runner": "pooling", "pooler_config": {"task": "token_embed"}}


def _pooling() -> Iterator[Scene]:
    embed, classify = partial(inputs.pooled, "embed"), partial(inputs.pooled, "classify")
    qwen3, pools = partial(decoder, "qwen3"), {"runner": "pooling"}
    checks = crossed(embed, cold, cached, chunked, batched, cancelled, together, reloaded)
    yield Scene("pooling", "last-token", checks, qwen3, pools, quick="together")
    checks = crossed(partial(inputs.pooled, "token_embed"), cold, chunked, together)
    yield Scene("pooling", "each-token", checks, qwen3, _token_embeddings)
    for name, mean in (("mean", True), ("first-token", False)):
        build = partial(poolers.sentence_encoder, mean=mean)
        yield Scene("pooling", name, crossed(embed, cold, batched), build, WHOLE)
    for name, method, caches in (
        ("mean", "MEAN", {"enable_prefix_caching": True}),
        ("first", "CLS", OFFLOADING),
    ):
        build = partial(poolers.pooled_decoder, pooling=name)
        options = {**WHOLE, **pools, **caches, "pooler_config": {"seq_pooling_type": method}}
        yield Scene("pooling", f"decoder-{name}", crossed(embed, repeated), build, options)
    checks = crossed(classify, cold, together)
    yield Scene("pooling", "decoder-classes", checks, partial(poolers.classifier, "qwen2"))
    checks = crossed(classify, cold, batched)
    yield Scene("pooling", "encoder-classes", checks, partial(poolers.classifier, "bert"), WHOLE)


def _offloading() -> Iterator[Scene]:
    states = (operation.evicted, preempted, cancelled, together, changes.reset_by_force, reloaded)
    yield _quick(_decoder("offloading", "qwen3", states, **OFFLOADING), "evicted")
    yield _decoder("offloading", "mla", states[:1], "deepseek_v3", **OFFLOADING)
    checks, build = (
        crossed(inputs.adapted, operation.evicted, twins),
        partial(adapters.adapted, "qwen3"),
    )
    yield Scene("offloading", "lora", checks, build, {**OFFLOADING, **LORA})


def _reload() -> Iterator[Scene]:
    yield _quick(_decoder("reload", "qwen3", (reloaded,)), "reloaded")
    yield _decoder("reload", "llama", (changes.half_reloaded, reloaded))
    yield _decoder("reload", "gpt-oss", (reloaded,), "gpt_oss")
    yield _decoder("reload", "mla-and-experts", (reloaded,), "deepseek_v3")
    yield _decoder("reload", "hybrid", (reloaded,), "granitemoehybrid", _LONG)
    awq = partial(quantized.quantized, "qwen3", quantized.awq)
    yield Scene("reload", "quantized", crossed(inputs.plain, reloaded), awq)
    mistimed = (changes.reloaded_asleep, changes.woken_without_weights)
    sleeping = (operation.slept, *mistimed, operation.slept_and_reloaded)
    yield _decoder("reload", "sleep", sleeping, "qwen3", enable_sleep_mode=True)


def _parallel() -> Iterator[Scene]:
    local: Options = {"distributed_executor_backend": "mp"}
    for name, family, options in (
        ("tensor", "qwen3", {"tensor_parallel_size": 2}),
        ("expert", "deepseek_v3", {"tensor_parallel_size": 2, "enable_expert_parallel": True}),
        ("pipeline", "qwen3", {"pipeline_parallel_size": 2}),
    ):
        yield replace(
            _decoder("parallel", name, BRIEFLY, family, None, **options, **local), devices=2
        )
    yield Scene(
        "parallel",
        "failure",
        {"one-rank": mishaps.failing_rank},
        partial(decoder, "qwen3"),
        {"tensor_parallel_size": 2, **local},
        {"VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS": str(mishaps.PATIENCE_SECONDS)},
        devices=2,
    )
    yield Scene(
        "parallel",
        "nixl",
        crossed(inputs.plain, transfer.handed_over),
        transfer.subject,
        transfer.options("kv_consumer"),
        transfer.variables(),
        devices=2,
    )
