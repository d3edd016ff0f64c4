"""A prompt's token beyond the vocabulary, as an image's placeholder may be."""

import math

import pytest
import torch

pytestmark = pytest.mark.engine


def test_a_placeholder_keeps_its_id_and_has_no_probability(plugin, hpu):
    from vllm import SamplingParams

    from hpu_runtime.batch.plan import PromptRows
    from hpu_runtime.batch.requests import Request
    from hpu_runtime.compiler import Compiler
    from hpu_runtime.heads.logprobs import Ranker
    from hpu_runtime.heads.prompt_logprobs import PromptLogprobs

    logits = torch.randn(3, 10, generator=torch.Generator().manual_seed(0))
    request = Request("a", SamplingParams(prompt_logprobs=1), 4, [1, 4, 12, 9], [], computed=0)
    scorer = PromptLogprobs(Ranker(1, True, Compiler(enabled=False)))
    chunk = PromptRows(request, 0, 3, 0, True)
    tokens, logprobs, ranks, *_ = scorer.score([chunk], lambda *_: logits.to(hpu), 3)["a"]
    expected = logits.log_softmax(-1).numpy()
    assert tokens[:, 0].tolist() == [4, 12, 9]
    assert logprobs[:, 0].tolist() == pytest.approx([expected[0, 4], -math.inf, expected[2, 9]])
    assert ranks[1] == 11
