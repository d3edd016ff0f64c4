"""Min-p, top-k and top-p against their definition, on a vocabulary too large to sort."""

import itertools

import pytest
import torch

from tests.support.work import ordered_elements

VOCABULARY = 9000


def by_definition(logits, min_p, top_k, top_p):
    """Which tokens of one row stay, in float64. Tokens that tie stay together."""
    logits = logits.double()
    mass = (logits - logits.max()).exp()
    kept = (mass >= min_p) & (logits >= logits.topk(top_k).values[-1]) & logits.isfinite()
    ordered, order = logits.sort(descending=True)
    shares = (mass * kept)[order] / (mass * kept).sum()
    needed = ordered[shares.cumsum(0) - shares < top_p]
    return kept & ((logits >= needed[-1]) | (top_p == 1))


def truncated(hpu, logits, options):
    from hpu_runtime.heads.kernels import truncate

    columns = (torch.tensor(column).unsqueeze(1) for column in zip(*options, strict=True))
    return truncate(logits.to(hpu), *columns).cpu()


LOGITS = {
    "peaked": lambda noise: 5 * noise,
    "flat": lambda noise: 0.1 * noise,
    "tied": lambda noise: noise.round(),
    "far_from_zero": lambda noise: noise + 1000,
    "mostly_forbidden": lambda noise: noise.masked_fill(noise < 3, -torch.inf),
    "one_biased": lambda noise: noise.index_fill(0, torch.tensor([7]), 1e30),
}


@pytest.mark.parametrize("shaped", LOGITS.values(), ids=LOGITS)
def test_each_row_keeps_what_the_definition_does_in_any_batch(hpu, shaped):
    logits = shaped(torch.randn(VOCABULARY, generator=torch.Generator().manual_seed(0)))
    ks, ps = (1, 20, 65, 3000, VOCABULARY), (1e-9, 0.5, 0.95, 1.0)
    options = list(itertools.product((0.0, 0.05), ks, ps))
    together = truncated(hpu, logits.expand(len(options), -1), options)
    for row, option in zip(together, options, strict=True):
        expected = logits.masked_fill(~by_definition(logits, *option), -torch.inf)
        assert torch.equal(row, expected), option
        assert torch.equal(truncated(hpu, logits[None], [option])[0], expected), option


@pytest.mark.parametrize("option", [(0.0, 20, 0.9), (0.0, VOCABULARY, 0.9)])
def test_a_row_with_nan_keeps_it_and_spares_the_others(hpu, option):
    logits = torch.randn(2, VOCABULARY, generator=torch.Generator().manual_seed(0))
    logits[0, 5] = torch.nan
    result = truncated(hpu, logits, [option] * 2)
    assert result[0, 5].isnan()
    assert torch.equal(result[1].isfinite(), by_definition(logits[1], *option))


def test_the_vocabulary_is_not_sorted_and_nothing_is_read(simulator, hpu):
    options = [(0.0, 50, 0.9), (0.0, VOCABULARY, 0.9), (0.1, VOCABULARY, 1.0)]
    before = simulator.counters().device_reads
    with ordered_elements() as counts:
        truncated(hpu, torch.randn(3, VOCABULARY), options)
    assert counts == [3 * 64]
    assert simulator.counters().device_reads == before + 1  # This test's own.
