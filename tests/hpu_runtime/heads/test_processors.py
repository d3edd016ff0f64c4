import pytest

from tests.support.engines import engine, generate, greedy, metric, tokens_of
from tests.support.models import EOS, assert_agrees, random_prompts

pytestmark = [pytest.mark.engine, pytest.mark.release(">=0.26")]


def test_each_request_gets_its_own_treatment(llama):
    """Requests end, arrive and are preempted at different times, so their rows keep changing."""
    steps, prompts = [3, None, 5, 7, None, 11, 2, 13], random_prompts([30, 9, 41, 2, 20, 33, 7, 15])
    lengths = [30, 35, 8, 40, 12, 25, 5, 20]
    params = [
        greedy(max_tokens=length, extra_args={"step": step}, temperature=bool(step and step > 5))
        for step, length in zip(steps, lengths, strict=True)
    ]
    limits = {"max_model_len": 96, "max_num_batched_tokens": 23, "num_gpu_blocks_override": 8}
    named = ["tests.support.processors:Counting"]
    with engine(llama.path, logits_processors=named, max_num_seqs=4, **limits) as llm:
        results = generate(llm, prompts, params)
        assert metric(llm, "vllm:num_preemptions") > 0
    assert_agrees(llama.reference, [results[1], results[4]])
    for step, prompt, tokens in zip(steps, prompts, tokens_of(results), strict=True):
        if step:
            assert tokens == [(prompt[-1] + step * n) % EOS for n in range(1, len(tokens) + 1)]
    assert list(map(len, tokens_of(results))) == lengths
