"""Embedding, classifying and scoring in the real engine, against transformers."""

import openai
import pytest
import requests
import torch
import transformers
from torch.nn.functional import normalize

from tests.support.engines import WARM, engine, no_new_shapes
from tests.support.families import random_family
from tests.support.hub import MINILM, RERANKER, folder_of
from tests.support.models import SMALL, random_prompts, randomized, save_model
from tests.support.servers import serve

pytestmark = [
    pytest.mark.engine,
    pytest.mark.release(">=0.26"),
    pytest.mark.usefixtures("plugin"),
]
slow = pytest.mark.slow

QUERY = "How do bees make honey?"
TEXTS = ["Hi", "Bees turn nectar into honey. " * 7, "The train leaves at noon.", "Wax. " * 20]
PROMPTS = random_prompts([1, 50, 17, 5, 33])
INPUTS = [{"prompt_token_ids": prompt} for prompt in PROMPTS]


def assert_close(results, expected):
    for result, wanted in zip(results, expected, strict=True):
        actual = torch.as_tensor(result).float()
        torch.testing.assert_close(actual, wanted.view_as(actual), atol=1e-3, rtol=0)


def data_of(results):
    return [result.outputs.data for result in results]


@torch.no_grad()
def encoded(texts):
    model, tokenizer = (
        kind.from_pretrained(folder_of(MINILM))
        for kind in (transformers.AutoModel, transformers.AutoTokenizer)
    )
    return [model(**tokenizer(text, return_tensors="pt")).last_hidden_state for text in texts]


def mean_embeddings():
    return [normalize(each.mean(1)) for each in encoded(TEXTS)]


@torch.no_grad()
def relevance():
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder_of(RERANKER))
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder_of(RERANKER))
    return [model(**tokenizer(QUERY, text, return_tensors="pt")).logits for text in TEXTS]


@torch.no_grad()
def states_of(model):
    return [model(torch.tensor([prompt])).last_hidden_state[0] for prompt in PROMPTS]


def test_sentence_encoder():
    with engine(folder_of(MINILM)) as llm:
        results = llm.embed(TEXTS, use_tqdm=False)
    assert_close([result.outputs.embedding for result in results], mean_embeddings())


def test_cross_encoder():
    with engine(folder_of(RERANKER)) as llm:
        results = llm.score(QUERY, TEXTS, use_tqdm=False)
    assert_close([result.outputs.score for result in results], relevance())


def test_decoder_pools_its_last_token(tmp_path):
    """In chunks, from the prefix cache, and with fewer dimensions."""
    from vllm import PoolingParams

    model = random_family("qwen3", is_matryoshka=True)
    options = {"runner": "pooling", "max_num_batched_tokens": 23}
    with engine(save_model(model, tmp_path), **options) as llm:
        whole = llm.encode(INPUTS, pooling_task="embed")
        params = [PoolingParams(dimensions=8 + n, use_activation=n % 2 == 0) for n in range(5)]
        cut = llm.encode(INPUTS, params, pooling_task="embed")
    lasts = [states[-1:] for states in states_of(model.model)]
    assert_close(data_of(whole), map(normalize, lasts))
    shorter = [last[:, : 8 + n] for n, last in enumerate(lasts)]
    assert_close(data_of(cut), [x if n % 2 else normalize(x) for n, x in enumerate(shorter)])
    assert cut[1].num_cached_tokens == 48


def tiny(kind, model_type, folder, **config):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **{**SMALL, **config})
    model = randomized(kind.from_config(config, attn_implementation="eager"))
    return model, save_model(model, folder)


@slow
def test_decoder_classifies(tmp_path):
    kind = transformers.AutoModelForSequenceClassification
    model, path = tiny(kind, "qwen2", tmp_path, num_labels=3)
    with engine(path, max_num_batched_tokens=23) as llm:
        results = llm.classify(INPUTS)
    expected = [model(torch.tensor([prompt])).logits.softmax(-1) for prompt in PROMPTS]
    assert_close([result.outputs.probs for result in results], expected)


@slow
@pytest.mark.parametrize("model_type", ["bert", "modernbert"])
def test_raw_scores_keep_the_pooler_s_layers(tmp_path, model_type):
    from vllm import PoolingParams

    kind = transformers.AutoModelForSequenceClassification
    model, path = tiny(kind, model_type, tmp_path, num_labels=3, cls_token_id=1, sep_token_id=2)
    with engine(path) as llm:
        results = llm.encode(INPUTS, PoolingParams(use_activation=False), pooling_task="classify")
    assert_close(data_of(results), [model(torch.tensor([prompt])).logits for prompt in PROMPTS])


@slow
def test_each_token_is_embedded(tmp_path):
    from vllm.config import PoolerConfig

    model = random_family("qwen3")
    options = {"runner": "pooling", "pooler_config": PoolerConfig(task="token_embed")}
    with engine(save_model(model, tmp_path), max_num_batched_tokens=23, **options) as llm:
        results = llm.encode(INPUTS, pooling_task="token_embed")
    assert_close(data_of(results), map(normalize, states_of(model.model)))


@slow
def test_another_pooler_gets_whole_prompts(tmp_path):
    from vllm.config import PoolerConfig

    model, tag = random_family("qwen3"), PROMPTS[1][30]
    pooler = PoolerConfig(task="token_embed", tok_pooling_type="STEP", step_tag_id=tag)
    options = {
        "runner": "pooling",
        "pooler_config": pooler,
        "env": {"VLLM_PROMPT_QUERY_BUCKET_MAX": "32"},
    }
    with engine(save_model(model, tmp_path), **options) as llm:
        results = llm.encode(INPUTS, pooling_task="token_embed")
    pairs = zip(states_of(model.model), PROMPTS, strict=True)
    assert_close(data_of(results), [normalize(x[torch.tensor(p) == tag]) for x, p in pairs])


@slow
def test_encoder_with_windows(tmp_path):
    tokens = {"cls_token_id": 1, "sep_token_id": 2}
    model, path = tiny(transformers.AutoModel, "modernbert", tmp_path, local_attention=12, **tokens)
    with engine(path) as llm:
        results = llm.encode(INPUTS, pooling_task="embed")
    assert_close(data_of(results), [normalize(states[:1]) for states in states_of(model)])


@slow
@pytest.mark.parametrize("kind", ["encoder", "cross-encoder", "decoder"])
def test_nothing_is_compiled_after_warm_up(simulator, llama, kind):
    path = llama.path if kind == "decoder" else folder_of(MINILM if kind == "encoder" else RERANKER)
    options = {**WARM, "runner": "pooling", "max_num_batched_tokens": 128}
    with engine(path, **options) as llm, no_new_shapes(simulator):
        if kind == "cross-encoder":
            assert_close([each.outputs.score for each in llm.score(QUERY, TEXTS)], relevance())
        elif kind == "encoder":
            assert_close(data_of(llm.encode(TEXTS, pooling_task="embed")), mean_embeddings())
        else:
            lasts = [normalize(states[-1:]) for states in states_of(llama.reference.model)]
            assert_close(data_of(llm.encode(INPUTS, pooling_task="embed")), lasts)


@slow
def test_server_embeds(tmp_path):
    with serve(folder_of(MINILM), "--dtype=float32", "--enforce-eager", folder=tmp_path) as server:
        client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none")
        with pytest.raises(openai.BadRequestError, match="256"):
            client.embeddings.create(model="m", input="word " * 300)
        with pytest.raises(openai.BadRequestError, match="40000"):
            client.embeddings.create(model="m", input=[1, 40_000])
        response = client.embeddings.create(model="m", input=TEXTS)
    assert_close([each.embedding for each in response.data], mean_embeddings())


@slow
def test_server_reranks(tmp_path):
    with serve(
        folder_of(RERANKER), "--dtype=float32", "--enforce-eager", folder=tmp_path
    ) as server:
        body = {"model": "m", "query": QUERY, "documents": TEXTS}
        ranked = requests.post(f"{server.url}/rerank", json=body, timeout=60).json()["results"]
    assert ranked[0]["index"] == 1
    ranked.sort(key=lambda each: each["index"])
    assert_close([each["relevance_score"] for each in ranked], relevance())


@slow
def test_server_scores_by_late_interaction(tmp_path):
    flags = ["--dtype=float32", "--enforce-eager", "--pooler-config.task=token_embed"]
    with serve(folder_of(MINILM), *flags, folder=tmp_path) as server:
        body = {"model": "m", "queries": QUERY, "documents": TEXTS}
        response = requests.post(f"{server.url}/score", json=body, timeout=60)
    assert response.ok, response.text
    query, *documents = (normalize(states[0]) for states in encoded([QUERY, *TEXTS]))
    expected = [(query @ document.T).amax(1).sum() for document in documents]
    assert_close([each["score"] for each in response.json()["data"]], expected)
