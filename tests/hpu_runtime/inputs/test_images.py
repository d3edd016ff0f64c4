"""Image models in the real engine, against transformers."""

import base64
import io
from functools import partial

import numpy as np
import openai
import pytest
import transformers

from tests.support.engines import WARM, configure, engine, greedy, metric, no_new_shapes
from tests.support.hub import SMOLVLM, folder_of
from tests.support.images import SEERS, Seer, continued, drawn
from tests.support.models import assert_agrees
from tests.support.mtp import add_qwen_layer
from tests.support.servers import serve

pytestmark = [
    pytest.mark.engine,
    pytest.mark.release(">=0.26"),
    pytest.mark.usefixtures("plugin"),
]
slow, sweep = pytest.mark.slow, pytest.mark.sweep

WIDE, TALL, OTHER = drawn(88, 56), drawn(24, 40, seed=1), drawn(88, 56, seed=2)
QUESTIONS = [
    ("Some text alone, of no great length.", []),
    ("Compare {} with {}, and say why.", [WIDE, TALL]),
    ("{}?", [TALL]),
    ("Hi", []),
]
# The same tokens as an earlier question: first with its images, and then with another.
AGAIN = [QUESTIONS[1], (QUESTIONS[1][0], [OTHER, TALL])]
IMAGES_ONLY = {"limit_mm_per_prompt": {"image": 2, "video": 0}}


def assert_sees(seer, chunk=23, **options):
    limits = {"max_num_batched_tokens": chunk, "enable_prefix_caching": True, **IMAGES_ONLY}
    with engine(seer.path, **limits, **options) as llm:
        results = seer.ask(llm, QUESTIONS)
        same, other = (seer.ask(llm, [question])[0] for question in AGAIN)
    seer.assert_agrees(QUESTIONS + AGAIN, [*results, same, other])
    assert same.num_cached_tokens > 16
    assert other.num_cached_tokens == 0


@pytest.mark.parametrize("name", ["qwen2_5_vl", "qwen3_vl"])
def test_qwen(tmp_path, name):
    """A chunk cuts the first image several times."""
    assert_sees(SEERS[name](tmp_path))


def test_gemma3(tmp_path):
    """Decodes leave a step less room than an image takes."""
    assert_sees(SEERS["gemma3"](tmp_path), chunk=17)


@pytest.mark.timeout(90)
def test_adjacent_images_take_turns_in_the_cache(tmp_path):
    """It holds one of them, and their placeholders share a token."""
    seer, questions = SEERS["gemma3"](tmp_path), [("Are {}{} alike?", [WIDE, TALL])]
    with engine(seer.path, max_num_batched_tokens=23, **IMAGES_ONLY) as llm:
        seer.assert_agrees(questions, seer.ask(llm, questions))


@sweep
@pytest.mark.parametrize("name", ["qwen2_vl", "qwen3_5", "gemma4", "llava"])
def test_other_models(tmp_path, name):
    assert_sees(SEERS[name](tmp_path), chunk=80)


LARGE_GEMMA4 = {
    "standardize": True,
    "attention_k_eq_v": True,
    "num_global_key_value_heads": 1,
    "hidden_size_per_layer_input": 0,
    "num_kv_shared_layers": 0,
}
GEMMA4_SIZES = {
    "E4B": {"use_bidirectional_attention": None},
    "31B": LARGE_GEMMA4,
    "26B-A4B": {
        **LARGE_GEMMA4,
        "enable_moe_block": True,
        "num_experts": 4,
        "top_k_experts": 2,
        "moe_intermediate_size": 32,
    },
}


@sweep
@pytest.mark.parametrize("size", GEMMA4_SIZES)
def test_each_form_of_gemma4(tmp_path, size):
    assert_sees(SEERS["gemma4"](tmp_path, **GEMMA4_SIZES[size]), chunk=80)


@slow
def test_multi_token_prediction_beside_images(tmp_path):
    seer = SEERS["qwen3_5"](tmp_path / "model")
    add_qwen_layer("qwen3_5_text", seer.path, tmp_path / "layer", head_dim=32)
    speculation = {"method": "mtp", "num_speculative_tokens": 2}
    with engine(seer.path, speculative_config=speculation, **IMAGES_ONLY) as llm:
        results = seer.ask(llm, QUESTIONS, max_tokens=12)
        assert metric(llm, "vllm:spec_decode_num_draft_tokens") > 0
    seer.assert_agrees(QUESTIONS, results)


@sweep
@pytest.mark.parametrize("parallel", ["tensor_parallel_size", "pipeline_parallel_size"])
def test_two_cards(tmp_path, parallel):
    name = "qwen2_5_vl" if parallel.startswith("tensor") else "gemma3"
    assert_sees(SEERS[name](tmp_path), **{parallel: 2})


@slow
def test_a_long_step_is_cut_between_images(tmp_path, monkeypatch):
    monkeypatch.setattr("hpu_runtime.batch.buckets.LONGEST_QUERY", 32)
    assert_sees(SEERS["gemma3"](tmp_path), chunk=256)


@slow
def test_preemption_and_an_encoder_cache_that_is_full(tmp_path):
    seer = SEERS["qwen3_vl"](tmp_path)
    questions = [("{} and so on", [drawn(64, 40 + 8 * (n % 3), n)]) for n in range(8)]
    limits = {"max_model_len": 128, "max_num_batched_tokens": 100, "num_gpu_blocks_override": 10}
    with engine(seer.path, **limits, **IMAGES_ONLY) as llm:
        results = seer.ask(llm, questions, max_tokens=30)
        assert metric(llm, "vllm:num_preemptions") > 0
    seer.assert_agrees(questions, results)


@slow
def test_video(tmp_path):
    seer = SEERS["qwen2_5_vl"](tmp_path)
    frames = np.stack([drawn(40, 32, seed) for seed in range(4)])
    # vLLM 0.26.0 takes any video for one of 24 frames a second.
    facts = {"fps": 24, "total_num_frames": 4, "frames_indices": [0, 1, 2, 3], "duration": 1 / 6}
    video = (frames, {**facts, "do_sample_frames": False})
    text = "What is <|vision_start|><|video_pad|><|vision_end|>?"
    with engine(seer.path, max_num_batched_tokens=23) as llm:
        results = llm.generate({"prompt": text, "multi_modal_data": {"video": video}}, greedy())
    inputs = seer.processor(text=text, videos=[frames], video_metadata=[facts], return_tensors="pt")
    assert_agrees(partial(continued, seer.model, inputs), results)


@slow
@pytest.mark.parametrize("name", ["qwen3_5", "gemma3"])
def test_text_only(tmp_path, name):
    seer, questions = SEERS[name](tmp_path), [each for each in QUESTIONS if not each[1]]
    with engine(seer.path, language_model_only=True, max_num_batched_tokens=23) as llm:
        seer.assert_agrees(questions, seer.ask(llm, questions))


@slow
@pytest.mark.parametrize(
    "name", ["qwen2_5_vl", *(pytest.param(n, marks=sweep) for n in ("qwen3_vl", "gemma3", "llava"))]
)
def test_nothing_is_compiled_after_warm_up(simulator, tmp_path, name):
    seer, limits = SEERS[name](tmp_path), {**WARM, "max_model_len": 160, **IMAGES_ONLY}
    with engine(seer.path, **limits) as llm, no_new_shapes(simulator):
        results = seer.ask(llm, QUESTIONS)
    seer.assert_agrees(QUESTIONS, results)


@sweep
def test_smolvlm(simulator):
    size = {"longest_edge": 1024}
    model = transformers.AutoModelForImageTextToText.from_pretrained(
        folder_of(SMOLVLM), dtype="float32"
    )
    processor = transformers.AutoProcessor.from_pretrained(folder_of(SMOLVLM), size=size)
    seer = Seer(folder_of(SMOLVLM), model, processor, "<image>")
    questions = [
        ("User:{}What is this?\nAssistant:", [drawn(400, 150)]),
        ("User: Hello!\nAssistant:", []),
    ]
    limits = {**WARM, "max_model_len": 384, "max_num_batched_tokens": 128, "block_size": 128}
    options = {"mm_processor_kwargs": {"size": size}, "limit_mm_per_prompt": {"image": 1}}
    with engine(folder_of(SMOLVLM), **limits, **options) as llm, no_new_shapes(simulator):
        results = seer.ask(llm, questions)
    seer.assert_agrees(questions, results)


def test_attention_that_would_be_wrong_is_refused(tmp_path):
    path = SEERS["llava"](tmp_path).path
    with pytest.raises(ValueError, match="two-way attention of llava"):
        configure(path, hf_overrides={"is_mm_prefix_lm": True})


@slow
def test_image_that_no_pass_can_hold_is_refused(tmp_path):
    seer = SEERS["gemma3"](tmp_path)
    with engine(seer.path, long_prefill_token_threshold=10) as llm:
        with pytest.raises(ValueError, match="An image has 16 tokens, which must share one pass"):
            seer.ask(llm, QUESTIONS[2:3])
        seer.assert_agrees(QUESTIONS[:1], seer.ask(llm, QUESTIONS[:1]))


@slow
def test_server(tmp_path):
    seer = SEERS["qwen2_5_vl"](tmp_path)
    flags = ["--dtype=float32", "--enforce-eager", "--max-model-len=128"]
    flags += ["--num-gpu-blocks-override=16", '--limit-mm-per-prompt={"image": 1, "video": 0}']
    flags += ["--chat-template={{ messages[0].content }}", "--chat-template-content-format=string"]

    def png(image):
        image.save(buffer := io.BytesIO(), "PNG")
        return buffer.getvalue()

    with serve(seer.path, *flags, folder=tmp_path) as server:
        client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0)

        def ask(*files):
            urls = [f"data:image/png;base64,{base64.b64encode(each).decode()}" for each in files]
            content = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
            return client.chat.completions.create(
                model="m",
                messages=[{"role": "user", "content": content}],
                temperature=0,
                max_tokens=1,
                logprobs=True,
            )

        for files, cause in (
            ([png(TALL)] * 2, "At most 1 image"),
            ([b"no picture"], "image"),
            ([png(WIDE)[:300]], "truncated"),
            ([png(drawn(96, 96))], "length"),
            ([png(drawn(2000, 8))], "aspect ratio"),
        ):
            with pytest.raises(openai.APIStatusError, match=cause) as raised:
                ask(*files)
            assert 400 <= raised.value.status_code < 500
        (answer,) = ask(png(TALL)).choices[0].logprobs.content
    inputs = seer.processor(text=seer.placeholder, images=[TALL], return_tensors="pt")
    best = seer.model(**inputs).logits[0, -1].log_softmax(-1).max().item()
    assert answer.logprob == pytest.approx(best, abs=1e-3)
