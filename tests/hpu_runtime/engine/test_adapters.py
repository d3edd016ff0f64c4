"""An adapter's name stands for its newest weights, in the caches too."""

import pytest

from tests.support.combinations.jobs import Job, greedy_turn
from tests.support.combinations.setups import Setup
from tests.support.combinations.stage import staged
from tests.support.models import healthy_prompts

pytestmark = [pytest.mark.engine, pytest.mark.release(">=0.26"), pytest.mark.usefixtures("plugin")]


def test_an_adapter_is_loaded_again_from_its_folder(tmp_path):
    (prompt,) = healthy_prompts([50])
    with staged(Setup(lora=True, connector="offloading"), tmp_path) as stage:
        front = stage.llm.llm_engine

        def in_place():
            stage.world.retrain(1)
            front.add_lora(stage.world.adapter(1, load_inplace=True))

        def after_removal():
            front.remove_lora(1)
            stage.world.retrain(1)

        for name, events in enumerate([{}, {}, {0: in_place}, {0: after_removal}, {6: in_place}]):
            job = Job(str(name), [greedy_turn(prompt, max_tokens=12)], adapter=1, arrives=1)
            stage.play([job], events)
        assert len(set(job.turns[0].versions)) == 2
        stage.play([Job("first", [greedy_turn(prompt)], adapter=1)])
        assert stage.tokens_computed_for([Job("cached", [greedy_turn(prompt)], adapter=1)]) < 16


def test_an_adapter_arrives_whole_from_a_server():
    """Between processes it travels as a list, which the engine decodes by its method's types."""
    import msgspec
    from vllm.lora.request import LoRARequest
    from vllm.v1.engine.core import EngineCoreProc

    sent = LoRARequest("tuned", 1, "folder")
    method = EngineCoreProc.__new__(EngineCoreProc).add_lora
    assert EngineCoreProc._convert_msgspec_args(method, [msgspec.to_builtins(sent)]) == (sent,)


def test_a_request_that_sits_a_step_out_keeps_its_slot(tmp_path):
    """In older releases a session does, while its last token is in flight."""
    first, second, other = healthy_prompts([9, 4, 12])
    with staged(Setup(lora=True), tmp_path, max_loras=1) as stage:
        session = Job("session", [greedy_turn(first), greedy_turn(second)], adapter=1)
        stage.play([session, Job("other", [greedy_turn(other)], adapter=2, arrives=1)])
    assert stage.tally["length"] == 3
