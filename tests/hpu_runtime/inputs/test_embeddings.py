"""A prompt that is given as embeddings gets what it gets as tokens."""

import pytest
import torch

from tests.support.engines import WARM, engine, generate, greedy, metric, no_new_shapes
from tests.support.models import assert_agrees, random_prompts

pytestmark = [pytest.mark.engine, pytest.mark.release(">=0.26")]


def assert_same_as_tokens(llm, model, lengths, **options):
    """Whole prompts of embeddings, one that has both, and one of tokens."""
    prompts, table = random_prompts(lengths), model.get_input_embeddings().weight.detach()
    given = [{"prompt_embeds": table[prompt]} for prompt in prompts[:-1]]
    is_token = [index % 3 == 0 for index in range(lengths[0])]
    given[0] = {
        "prompt_embeds": table[prompts[0]] * ~torch.tensor(is_token).unsqueeze(1),
        "prompt_token_ids": [token * own for token, own in zip(prompts[0], is_token, strict=True)],
        "prompt_is_token_ids": is_token,
    }
    results = llm.generate([*given, {"prompt_token_ids": prompts[-1]}], greedy(**options))
    for result, prompt in zip(results, prompts, strict=True):
        result.prompt_token_ids = prompt
    assert_agrees(model, results)


def test_chunks_and_preemption(llama):
    limits = {"max_model_len": 128, "max_num_batched_tokens": 23, "num_gpu_blocks_override": 10}
    with engine(llama.path, enable_prompt_embeds=True, **limits) as llm:
        assert_same_as_tokens(llm, llama.reference, [30, 50, 1, 40, 9], max_tokens=30)
        assert metric(llm, "vllm:num_preemptions") > 0
        with pytest.raises(ValueError, match=r"64"):
            llm.generate({"prompt_embeds": torch.zeros(3, 63)})
        with pytest.raises(ValueError, match="prompt_logprobs"):
            llm.generate({"prompt_embeds": torch.zeros(3, 64)}, greedy(prompt_logprobs=1))
        with pytest.raises(ValueError, match="finite"):
            llm.generate({"prompt_embeds": torch.full((3, 64), torch.nan)})
        assert_agrees(llama.reference, generate(llm, random_prompts([5])))


@pytest.mark.slow
def test_nothing_is_compiled_after_warm_up(simulator, llama):
    with engine(llama.path, enable_prompt_embeds=True, **WARM) as llm, no_new_shapes(simulator):
        assert_same_as_tokens(llm, llama.reference, [30, 50, 1, 9], max_tokens=3)
