"""A chat model ends its turn with a token of its own, and never writes the tokenizer's."""

import pytest

from tests.support.engines import engine, generate
from tests.support.models import EOS, byte_tokenizer, random_model, save_model

pytestmark = [pytest.mark.engine, pytest.mark.release(">=0.14"), pytest.mark.usefixtures("plugin")]

END_OF_TURN = EOS + 1


@pytest.mark.parametrize("backend", ["guidance", "xgrammar"])
def test_any_stop_token_ends_a_grammar(tmp_path, backend):
    from vllm import SamplingParams
    from vllm.sampling_params import StructuredOutputsParams

    path = save_model(random_model("llama", eos_token_id=[EOS, END_OF_TURN]), tmp_path)
    byte_tokenizer("<end_of_turn>").save_pretrained(path)
    params = SamplingParams(
        temperature=0,
        max_tokens=30,
        logit_bias={END_OF_TURN: 50, EOS: -50},
        structured_outputs=StructuredOutputsParams(regex="(call;)+"),
    )
    with engine(path, structured_outputs_config={"backend": backend}) as llm:
        (answer,) = generate(llm, [[40, 41]], params)[0].outputs
    assert (answer.text, answer.finish_reason) == ("call;", "stop")
