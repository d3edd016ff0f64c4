"""Whisper in the real engine, against transformers."""

import io

import openai
import pytest
import torch
import transformers

from hpu_selftest.models.speech import tune
from tests.support.engines import WARM, configure, engine, greedy, no_new_shapes
from tests.support.hub import WHISPER, folder_of
from tests.support.models import assert_agrees
from tests.support.servers import serve

pytestmark = [
    pytest.mark.engine,
    pytest.mark.release(">=0.26"),
    pytest.mark.usefixtures("plugin"),
]

RATE = 16_000
PROMPT = "<|startoftranscript|><|en|><|transcribe|><|notimestamps|>"


SOUNDS = [tune(2, seed=0), tune(5, seed=1), tune(2, seed=0)]


@pytest.fixture(scope="module")
def hearing():
    """Gives transformers' model as one of text alone, which has heard a sound."""
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(
        folder_of(WHISPER), dtype="float32"
    )
    extractor = transformers.AutoFeatureExtractor.from_pretrained(folder_of(WHISPER))

    @torch.no_grad()
    def hear(sound):
        features = extractor(sound, sampling_rate=RATE, return_tensors="pt").input_features
        heard = model.model.encoder(features)
        return lambda tokens, **more: model(encoder_outputs=heard, decoder_input_ids=tokens, **more)

    return hear


def transcribe(llm):
    prompts = [{"prompt": PROMPT, "multi_modal_data": {"audio": (x, RATE)}} for x in SOUNDS]
    return llm.generate(prompts, greedy(max_tokens=6), use_tqdm=False)


def test_whisper(hearing):
    limits = {"max_model_len": 64, "max_num_batched_tokens": 4096, "block_size": 128}
    with engine(folder_of(WHISPER), env={"VLLM_PROMPT_BS_BUCKET_MAX": "4"}, **limits) as llm:
        results = transcribe(llm)
        with pytest.raises(ValueError, match="audio"):
            llm.generate({"prompt_token_ids": [1, 2]})
    for sound, result in zip(SOUNDS, results, strict=True):
        assert_agrees(hearing(sound), [result])


@pytest.mark.slow
def test_nothing_is_compiled_after_warm_up(simulator, hearing):
    limits = {**WARM, "max_num_batched_tokens": 1500, "block_size": 128}
    with engine(folder_of(WHISPER), **limits) as llm, no_new_shapes(simulator):
        results = transcribe(llm)
    assert_agrees(hearing(SOUNDS[1]), [results[1]])


def test_offloading_is_refused():
    with pytest.raises(ValueError, match="cache of an encoder-decoder model"):
        configure(folder_of(WHISPER), kv_offloading_size=1)


@pytest.mark.slow
def test_server(tmp_path, hearing):
    import soundfile

    soundfile.write(file := io.BytesIO(), SOUNDS[1], RATE, format="WAV", subtype="FLOAT")
    flags = ["--dtype=float32", "--enforce-eager", "--num-gpu-blocks-override=64"]
    with serve(
        folder_of(WHISPER), *flags, "--max-num-batched-tokens=1500", folder=tmp_path
    ) as server:
        client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0)
        # Greedy by top_k. At a temperature of 0, vLLM 0.36 tries an unsure answer again at random.
        options = {"model": "m", "language": "en", "temperature": 1}
        greedily = {"max_completion_tokens": 3, "top_k": 1}
        with pytest.raises(openai.BadRequestError):
            client.audio.transcriptions.create(file=("a.wav", b"no sound"), **options)
        text = client.audio.transcriptions.create(
            file=("a.wav", file.getvalue()), extra_body=greedily, **options
        ).text
    tokenizer, model = (
        transformers.AutoTokenizer.from_pretrained(folder_of(WHISPER)),
        hearing(SOUNDS[1]),
    )
    tokens = tokenizer.encode(PROMPT, add_special_tokens=False)
    for _ in range(3):
        tokens.append(model(torch.tensor([tokens])).logits[0, -1].argmax().item())
    assert text.strip() == tokenizer.decode(tokens, skip_special_tokens=True).strip() != ""
