"""The chunked scan against its definition, token by token in float64."""

import pytest
import torch
from torch.nn.functional import normalize

HEADS, KEY, VALUE = 4, 8, 6


@pytest.fixture(params=[False, True], ids=["mamba", "delta"])
def terms(request):
    torch.manual_seed(0)
    query, key = normalize(torch.randn(2, 150, 2, KEY), dim=-1)
    key[40:120] = key[40]  # Equal keys are what a series for the inverse cannot take.
    beta = [0.9 + 0.1 * torch.rand(150, HEADS, 1)] if request.param else []
    return [query, key, torch.randn(150, HEADS, VALUE), -0.02 * torch.rand(150, HEADS, 1), *beta]


def by_definition(terms, state, length):
    state, outputs = state.double(), []
    for query, key, value, log_decay, *beta in zip(
        *(x[:length].double() for x in terms), strict=True
    ):
        query, key = (x.repeat_interleave(2, 0) for x in (query, key))
        state = state * log_decay.exp()[..., None]
        if beta:
            value = beta[0] * (value - torch.einsum("hvk,hk->hv", state, key))
        state = state + torch.einsum("hv,hk->hvk", value, key)
        outputs.append(torch.einsum("hvk,hk->hv", state, query))
    return torch.stack(outputs).float(), state.float()


def scanned(terms, state, length, hpu):
    from hpu_runtime.recurrent.scan import Terms, sequences
    from hpu_runtime.transfer import nan_on_device

    lengths = torch.tensor([length], device=hpu)
    output, state = sequences(
        Terms(*(x.to(hpu) for x in terms)), state[None].to(hpu), lengths, nan_on_device()
    )
    return output.cpu()[:length], state.cpu()[0]


@pytest.mark.parametrize("length", [1, 64, 65, 150])
def test_padding_changes_nothing(hpu, terms, length):
    state = torch.randn(HEADS, VALUE, KEY)
    expected = by_definition(terms, state, length)
    terms[2][length:] = torch.nan
    torch.testing.assert_close(scanned(terms, state, length, hpu), expected, atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize("poison", [torch.nan, torch.inf, 1e30])
def test_a_token_that_overflows_spoils_only_what_follows(hpu, terms, poison):
    state = torch.zeros(HEADS, VALUE, KEY)
    expected, _ = by_definition(terms, state, 70)
    terms[2][70, 1, 0] = poison
    output, state = scanned(terms, state, 150, hpu)
    torch.testing.assert_close(output[:70], expected, atol=2e-4, rtol=1e-4)
    assert output[70:].isnan().all()
    assert state.isnan().all()
