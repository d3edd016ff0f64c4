"""Decoders that bring about something which those of the common families never do."""

from pathlib import Path

import torch

from hpu_selftest.models.families import random_family
from hpu_selftest.models.text import EOS, exact_in_bfloat16, random_model, save_model, subject_of
from hpu_selftest.subjects import Subject

#: The token on which an `overflowing` model overflows.
OVERFLOWS = 7
_FEW = [10, 11, 12, 13, 14, 15]


@torch.no_grad()
def overflowing(folder: Path) -> Subject:
    """Its activations become NaN from the token OVERFLOWS on. Its alphabet leaves that one out."""
    model = exact_in_bfloat16(random_family("qwen3"))
    alphabet = [token for token in range(EOS) if token != OVERFLOWS]
    subject = subject_of(model, str(folder), alphabet=alphabet)
    model.get_input_embeddings().weight[OVERFLOWS, 0] = torch.inf
    model.lm_head.weight[OVERFLOWS] = 0  # Then no greedy answer holds it.
    save_model(model, folder)
    return subject


@torch.no_grad()
def repetitive(folder: Path) -> Subject:
    """It mostly says a few tokens, so that some drafts are accepted and others are not.

    Its drafter is the same model with noise on the weights.
    """
    model = random_family("qwen3")
    head = model.lm_head.weight
    likely = 2 * head[_FEW[::2]]
    head.mul_(0.1)
    head[_FEW[::2]], head[_FEW[1::2]] = likely, -likely  # One of each pair has a positive logit.
    path = save_model(exact_in_bfloat16(model), folder / "model")
    for weight in model.parameters():
        weight.mul_(1 + 0.1 * torch.randn_like(weight))
    drafter = save_model(model, folder / "drafter")
    return subject_of(model, path, alphabet=_FEW, drafter=drafter)


def weightless_norms(folder: Path) -> Subject:
    model = exact_in_bfloat16(random_model("nanochat"))
    return subject_of(model, save_model(model, folder))


def two_way_prompt(folder: Path) -> Subject:
    """Its prompt's tokens all see each other, in a class of attention that looks like any other."""
    sizes = {"head_dim": 16, "num_key_value_heads": 4, "H_cycles": 1, "L_cycles": 1}
    model = exact_in_bfloat16(random_model("hrm_text", prefix_lm=True, **sizes))
    return subject_of(model, save_model(model, folder), two_way_prompt=True)
