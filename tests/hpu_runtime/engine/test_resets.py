"""A forced reset of the prefix cache changes no answer, whenever it comes."""

import pytest

from tests.support.combinations.jobs import Job, greedy_turn
from tests.support.combinations.setups import Setup
from tests.support.combinations.stage import staged
from tests.support.models import healthy_prompts

pytestmark = [pytest.mark.engine, pytest.mark.release(">=0.26"), pytest.mark.usefixtures("plugin")]

SETUPS = {"drafts": Setup(drafts="draft_model"), "offloading": Setup(connector="offloading")}


@pytest.mark.parametrize("name", SETUPS)
def test_a_forced_reset_at_any_step(tmp_path, name):
    with staged(SETUPS[name], tmp_path) as stage:

        def on_the_card():
            assert stage.llm.reset_prefix_cache(True, False)

        def twice_everywhere():
            assert stage.llm.reset_prefix_cache(True, True)
            assert stage.llm.reset_prefix_cache(True, True)

        for step in range(1, 9):
            prompts = healthy_prompts([50, 20, 35], seed=step)
            jobs = [
                Job(f"{step}-{n}", [greedy_turn(x, max_tokens=20)]) for n, x in enumerate(prompts)
            ]
            stage.play(jobs, {step: on_the_card, step + 4: twice_everywhere})
    assert stage.tally["on_the_card"] == stage.tally["twice_everywhere"] == 8
