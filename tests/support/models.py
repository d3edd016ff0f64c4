"""Tiny random-weight checkpoints, compared with transformers by `selftest`'s own judge."""

import random

import torch

from hpu_selftest.judging import tokens as judging
from hpu_selftest.models.text import (
    EOS,
    SMALL,
    VOCAB,
    byte_tokenizer,
    random_model,
    randomized,
    save_model,
)
from hpu_selftest.questions import Question, answers_in

__all__ = ["EOS", "SMALL", "VOCAB", "byte_tokenizer", "random_model", "randomized", "save_model"]


def random_prompts(lengths, seed=0):
    generator = random.Random(seed)
    return [[generator.randrange(EOS) for _ in range(length)] for length in lengths]


@torch.no_grad()
def reference_logits(model, tokens):
    """`[len(tokens), vocabulary]`: row i predicts token i + 1."""
    return model(torch.tensor([tokens]), use_cache=False).logits[0].float()


def assert_agrees(model, results, tolerance=1e-3):
    """Greedy results, with logprobs, are what transformers gives."""
    assert results
    for result in results:
        (output,) = result.outputs
        assert len(output.token_ids) == len(output.logprobs) > 0
        logits = assert_follows(model, result, tolerance, logprobs=min(map(len, output.logprobs)))
        assert list(output.token_ids) == logits.argmax(-1).tolist()


def assert_follows(model, result, tolerance=1e-3, processed=False, **options):
    """A result is what transformers gives under these sampling options. Returns the logits."""
    (answer,) = answers_in(result, Question([]).sampled(prompt_logprobs=0, **options))
    logits = reference_logits(model, answer.prompt + answer.tokens[:-1])
    first = 0 if answer.prompt_logprobs is not None else len(answer.prompt) - 1
    gap = max(judging.gaps(answer, logits[first:], processed))
    assert gap.size <= tolerance, gap
    return logits[len(answer.prompt) - 1 :]


def logprob_errors(reference, results):
    """How far each reported logprob is from the reference's for the same tokens."""
    found = []
    for result in results:
        prompt, (output,) = list(result.prompt_token_ids), result.outputs
        logits = reference_logits(reference, prompt + list(output.token_ids))[len(prompt) - 1 : -1]
        for row, reported in zip(logits.log_softmax(-1), output.logprobs, strict=True):
            found += [each.logprob - row[token].item() for token, each in reported.items()]
    return torch.tensor(found).abs()


# A model from `overflowing` overflows on these tokens. The first is also the runtime's padding.
OVERFLOWING = (0, 7)


@torch.no_grad()
def overflowing(model, factor=1e20):
    """Every weight stays finite, but OVERFLOWING tokens drive the first MLP out of range."""
    first, table = model.model.layers[0], model.model.embed_tokens.weight
    table[:, 0], first.self_attn.o_proj.weight[0] = 0, 0
    table[OVERFLOWING, 0] = 20
    first.mlp.gate_proj.weight[0, 0] = first.mlp.up_proj.weight[0, 0] = factor
    return model


def healthy_prompts(lengths, seed=0):
    prompts = random_prompts(lengths, seed)
    return [[token + (token in OVERFLOWING) for token in prompt] for prompt in prompts]
