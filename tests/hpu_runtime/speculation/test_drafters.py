"""Speculation changes how many tokens a step yields, and never which."""

import re

import pytest
import torch
from safetensors.torch import save_file

from tests.support.engines import engine, generate, metric, tokens_of, worker_of
from tests.support.models import assert_agrees, random_model, random_prompts, save_model

pytestmark = [pytest.mark.engine, pytest.mark.release(">=0.26")]

NGRAM = {
    "method": "ngram",
    "num_speculative_tokens": 3,
    "prompt_lookup_min": 1,
    "prompt_lookup_max": 3,
}


@pytest.fixture(scope="module")
def target(plugin, tmp_path_factory):
    """A model whose next token mostly follows from the last, so that drafts are often right."""
    model = random_model("llama")
    with torch.no_grad():
        model.model.embed_tokens.weight.mul_(25)
    return save_model(model, tmp_path_factory.mktemp("target")), model


@pytest.fixture(scope="module")
def head(target, tmp_path_factory):
    """An EAGLE head that mostly passes the embedding on, and has a real layer beside it."""
    head = random_model("llama", seed=1, num_hidden_layers=1)
    hidden = head.config.hidden_size
    fc = torch.cat((torch.diag(target[1].model.norm.weight), 0.02 * torch.randn(hidden, hidden)), 1)
    weights = {
        name: weight
        for name, weight in head.model.state_dict().items()
        if name.startswith("layers.") and "input_layernorm" not in name
    }
    folder = tmp_path_factory.mktemp("eagle")
    head.config.architectures = ["LlamaForCausalLM"]
    head.config.save_pretrained(folder)
    save_file({**weights, "fc.weight": fc.detach()}, folder / "model.safetensors")
    return str(folder), head, fc.detach()


@pytest.fixture(params=["ngram", "eagle"])
def speculation(request, head):
    from tests.support.engines import import_architecture

    if request.param == "ngram":
        return dict(NGRAM)
    import_architecture(head[0], prefix="Eagle")
    return {"method": "eagle", "model": head[0], "num_speculative_tokens": 3}


def test_output_equals_that_without_speculation(target, speculation):
    from vllm import SamplingParams

    path, reference = target
    prompts = random_prompts([1, 5, 16, 17, 30, 47, 60, 90, 20, 21])
    prompts += [[*prompts[6][:48], 5], prompts[7][:33]]  # Prefix hits that leave one token.
    seeded = SamplingParams(seed=3, temperature=0.3, max_tokens=30, frequency_penalty=0.05)
    with engine(path) as llm:
        sampled = tokens_of(generate(llm, prompts, seeded))

    # Eight requests with three drafts each fill both the batch and the token budget.
    limits = {"max_num_batched_tokens": 32, "max_model_len": 128, "num_gpu_blocks_override": 36}
    with engine(path, speculative_config=speculation, **limits) as llm:
        results = generate(llm, prompts, max_tokens=60)
        drafted = metric(llm, "vllm:spec_decode_num_draft_tokens")
        assert 0 < metric(llm, "vllm:spec_decode_num_accepted_tokens") < drafted
        assert tokens_of(generate(llm, prompts, seeded)) == sampled
    assert_agrees(reference, results)


def test_grammars_hold(target):
    """In one batch, some requests have three drafts, some fewer, and some no grammar."""
    from vllm import SamplingParams
    from vllm.sampling_params import StructuredOutputsParams

    patterns = ["[0-9]{12}", "(ab){2}[c-z]{8}", None, "x{12}", "[A-Z]{3}-[0-9]{8}"]
    params = [
        SamplingParams(
            temperature=0,
            max_tokens=20,
            structured_outputs=pattern and StructuredOutputsParams(regex=pattern),
        )
        for pattern in patterns
    ]
    with engine(target[0], speculative_config=dict(NGRAM)) as llm:
        results = generate(llm, random_prompts([5, 9, 30, 17, 2]), params)
        assert metric(llm, "vllm:spec_decode_num_accepted_tokens") > 0
        texts = llm.get_tokenizer().batch_decode(tokens_of(results), skip_special_tokens=True)
    for pattern, result, text in zip(patterns, results, texts, strict=True):
        assert result.outputs[0].finish_reason in ("stop", "length")
        assert pattern is None or re.fullmatch(pattern, text)


@pytest.mark.slow
def test_speculation_compiles_nothing_after_warm_up(target, speculation, simulator):
    speculation["num_speculative_tokens"] = 2
    limits = {"max_model_len": 64, "block_size": 64, "max_num_seqs": 2}
    with engine(target[0], speculative_config=speculation, enforce_eager=False, **limits) as llm:
        before = simulator.counters()
        results = generate(llm, random_prompts([3, 40, 20, 9, 33]), max_tokens=30)
        after = simulator.counters()
        assert metric(llm, "vllm:spec_decode_num_accepted_tokens") > 0
    assert (after.compilations, after.eager_shapes) == (before.compilations, before.eager_shapes)
    assert_agrees(target[1], results)


@pytest.mark.parametrize("speculation", ["eagle"], indirect=True)
def test_eagle_drafts_equal_a_reference_head(target, head, speculation):
    """Wrong drafts only cost speed, so no other test would notice them."""
    drafts = []
    with engine(target[0], speculative_config=speculation, max_num_batched_tokens=24) as llm:
        drafter = worker_of(llm).runner.drafter
        propose = drafter.propose

        def record(requests, results):
            proposed = propose(requests, results)
            drafts.extend((list(r.tokens), proposed[r.id]) for r in requests if r.id in proposed)
            return proposed

        drafter.propose = record
        generate(llm, random_prompts([7, 40]), max_tokens=20)
    assert len(drafts) > 8
    for tokens, proposed in drafts:
        assert proposed == reference_drafts(target[1], *head[1:], tokens, 3)


@torch.no_grad()
def reference_drafts(target, head, fc, tokens, count):
    head.model.layers[0].input_layernorm = head.model.norm = torch.nn.Identity()
    hidden = target.model(torch.tensor([tokens[:-1]])).last_hidden_state
    shifted = tokens[1:]
    for _ in range(count):
        embedded = target.model.embed_tokens(torch.tensor([shifted]))
        inputs = torch.cat((embedded, hidden), -1) @ fc.T
        predicted = head.model(inputs_embeds=inputs).last_hidden_state[:, -1:]
        hidden = torch.cat((hidden, predicted), 1)
        shifted = [*shifted, target.lm_head(predicted).argmax().item()]
    return shifted[-count:]
