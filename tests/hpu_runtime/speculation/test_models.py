"""The drafts of EAGLE3, multi-token prediction and draft models. Wrong ones only cost speed."""

from contextlib import nullcontext

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.nn.functional import rms_norm

from tests.support.engines import (
    WARM,
    engine,
    generate,
    import_architecture,
    metric,
    no_new_shapes,
    worker_of,
)
from tests.support.families import random_family
from tests.support.models import (
    VOCAB,
    assert_agrees,
    random_model,
    random_prompts,
    reference_logits,
    save_model,
)
from tests.support.mtp import add_qwen_layer

pytestmark = [
    pytest.mark.engine,
    pytest.mark.release(">=0.26"),
    pytest.mark.usefixtures("plugin"),
]

COUNT, PROMPTS = 3, random_prompts([7, 40])


def assert_drafts(model, path, speculation, expected, simulator=None, **more):
    """With a `simulator`, compiled."""
    drafts, options = [], WARM if simulator else {"max_num_batched_tokens": 24}
    speculation = {**speculation, "num_speculative_tokens": COUNT}
    with engine(path, speculative_config=speculation, **options, **more) as llm:
        drafter = worker_of(llm).runner.drafter
        propose = drafter.propose

        def record(requests, results):
            proposed = propose(requests, results)
            drafts.extend((list(r.tokens), proposed[r.id]) for r in requests if r.id in proposed)
            return proposed

        drafter.propose = record
        with no_new_shapes(simulator) if simulator else nullcontext():
            assert_agrees(model, generate(llm, PROMPTS, max_tokens=8))
    assert len(drafts) > 8
    with torch.no_grad():
        assert [proposed for _, proposed in drafts] == [expected(tokens) for tokens, _ in drafts]


@pytest.fixture(
    params=[False, pytest.param(True, marks=pytest.mark.sweep)], ids=["eager", "compiled"]
)
def compiled(request):
    return request.getfixturevalue("simulator") if request.param else None


def test_a_model_that_drafts_for_itself_is_always_accepted(tmp_path):
    model = random_family("qwen3")
    path = save_model(model, tmp_path)
    speculation = {"method": "draft_model", "model": path, "num_speculative_tokens": COUNT}
    with engine(path, speculative_config=speculation, max_num_batched_tokens=48) as llm:
        results = generate(llm, random_prompts([1, 16, 70, 33]), max_tokens=41)
        drafted = metric(llm, "vllm:spec_decode_num_draft_tokens")
        assert metric(llm, "vllm:spec_decode_num_accepted_tokens") == drafted == 4 * 30
    assert_agrees(model, results)


def test_a_smaller_draft_model(tmp_path, compiled):
    model, small = random_family("qwen3"), random_family("qwen3", head_dim=16, hidden_size=32)

    def expected(tokens):
        for _ in range(COUNT):
            tokens = [*tokens, reference_logits(small, tokens)[-1].argmax().item()]
        return tokens[-COUNT:]

    speculation = {"method": "draft_model", "model": save_model(small, tmp_path / "small")}
    assert_drafts(model, save_model(model, tmp_path / "model"), speculation, expected, compiled)


def normed(x, weight):
    return rms_norm(x, weight.shape, weight, 1e-6)


def chained(tokens, hidden, step):
    """`step(next tokens, states)` gives the last position's draft, and its state to feed back."""
    shifted = tokens[1:]
    for _ in range(COUNT):
        draft, state = step(torch.tensor([shifted]), hidden)
        shifted, hidden = [*shifted, draft], torch.cat((hidden, state[:, -1:]), 1)
    return shifted[-COUNT:]


@pytest.mark.parametrize("family", ["qwen3", "llama"])
def test_eagle3(tmp_path, compiled, family):
    """Its attention takes the embedding beside the state. It knows every third token."""
    model, head = (
        random_family(family, num_hidden_layers=7),
        random_model("llama", 1, num_hidden_layers=1),
    )
    (layer,), width = head.model.layers, head.config.hidden_size
    for name in ("q_proj", "k_proj", "v_proj"):
        outputs = getattr(layer.self_attn, name).out_features
        setattr(layer.self_attn, name, torch.nn.Linear(2 * width, outputs, bias=False))
    own = {
        "fc.weight": torch.randn(width, 3 * width) / width,
        "midlayer.hidden_norm.weight": torch.rand(width) + 0.5,
        "norm.weight": head.model.norm.weight.detach(),
        "lm_head.weight": torch.randn(VOCAB // 3, width),
        "d2t": 2 * torch.arange(VOCAB // 3),
    }
    head.config.update(
        {"architectures": ["LlamaForCausalLMEagle3"], "draft_vocab_size": VOCAB // 3}
    )
    head.config.save_pretrained(folder := tmp_path / "head")
    layered = {f"midlayer.{name}": weight for name, weight in layer.state_dict().items()}
    save_file(own | layered, folder / "model.safetensors")
    import_architecture(folder)

    def step(shifted, hidden):
        embedded = layer.input_layernorm(model.model.embed_tokens(shifted))
        both = torch.cat((embedded, normed(hidden, own["midlayer.hidden_norm.weight"])), -1)
        count = shifted.shape[1]
        turns = head.model.rotary_emb(hidden, torch.arange(count)[None])
        mask = torch.full((count, count), -torch.inf).triu(1)[None, None]
        hidden = hidden + layer.self_attn(both, position_embeddings=turns, attention_mask=mask)[0]
        hidden = hidden + layer.mlp(layer.post_attention_layernorm(hidden))
        return 3 * (own["lm_head.weight"] @ head.model.norm(hidden)[0, -1]).argmax().item(), hidden

    def expected(tokens):
        states = model(torch.tensor([tokens[:-1]]), output_hidden_states=True).hidden_states
        return chained(tokens, torch.cat(states[2:5], -1) @ own["fc.weight"].T, step)

    speculation = {"method": "eagle3", "model": str(folder)}
    assert_drafts(model, save_model(model, tmp_path / "model"), speculation, expected, compiled)


def test_multi_token_prediction(tmp_path, compiled):
    """The checkpoint has one more layer than the model, as DeepSeek's has."""
    model = random_family("deepseek_v3", num_nextn_predict_layers=1)
    extra = random_family("deepseek_v3", seed=1, num_hidden_layers=1, first_k_dense_replace=0)
    path, width = save_model(model, tmp_path / "model"), model.config.hidden_size
    stored = load_file(f"{save_model(extra, tmp_path / 'extra')}/model.safetensors")
    own = {
        name.removeprefix("model.layers.0."): x for name, x in stored.items() if ".layers." in name
    }
    own |= {f"{name}.weight": torch.rand(width) + 0.5 for name in ("enorm", "hnorm")}
    own["eh_proj.weight"] = torch.randn(width, 2 * width) / 8
    own["shared_head.norm.weight"] = stored["model.norm.weight"]
    own["shared_head.head.weight"] = model.lm_head.weight.detach()
    own["embed_tokens.weight"] = model.model.embed_tokens.weight.detach()
    prefix, file = f"model.layers.{model.config.num_hidden_layers}.", f"{path}/model.safetensors"
    save_file(load_file(file) | {prefix + name: x for name, x in own.items()}, file)

    def step(shifted, hidden):
        embedded = model.model.embed_tokens(shifted).index_fill(1, torch.tensor(0), 0)
        both = (normed(embedded, own["enorm.weight"]), normed(hidden, own["hnorm.weight"]))
        hidden = extra.model(
            inputs_embeds=torch.cat(both, -1) @ own["eh_proj.weight"].T
        ).last_hidden_state
        return model.lm_head(hidden[0, -1]).argmax().item(), hidden

    def expected(tokens):
        return chained(tokens, model.model(torch.tensor([tokens[:-1]])).last_hidden_state, step)

    assert_drafts(model, path, {"method": "mtp"}, expected, compiled)


@pytest.mark.parametrize(
    "family", ["qwen3_next", pytest.param("qwen3_5_text", marks=pytest.mark.release(">=0.30"))]
)
def test_multi_token_prediction_of_a_hybrid(tmp_path, compiled, family):
    model = random_family(family, mtp_num_hidden_layers=1, num_nextn_predict_layers=1)
    path = save_model(model, tmp_path / "model")
    own, extra = add_qwen_layer(family, path, tmp_path / "extra")

    def step(shifted, hidden):
        parts = {"embedding": model.model.embed_tokens(shifted), "hidden": hidden}
        both = [normed(x, 1 + own[f"pre_fc_norm_{name}.weight"]) for name, x in parts.items()]
        inputs = torch.cat(both, -1) @ own["fc.weight"].T
        hidden = extra.model(inputs_embeds=inputs, use_cache=False).last_hidden_state
        return model.lm_head(hidden[0, -1]).argmax().item(), hidden

    def expected(tokens):
        states = model.model(torch.tensor([tokens[:-1]]), use_cache=False).last_hidden_state
        return chained(tokens, states, step)

    assert_drafts(model, path, {"method": "mtp"}, expected, compiled, enable_prefix_caching=False)
