"""A forced reset of the prefix cache changes no answer, whenever it comes."""

import pytest

from hpu_selftest.models.images import drawn
from tests.support.combinations.jobs import Job, Turn, greedy_turn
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


def test_no_token_of_the_old_weights_comes_after_a_reload(tmp_path):
    with staged(Setup(), tmp_path) as stage:
        job = Job("reloaded", [greedy_turn(*healthy_prompts([20]), max_tokens=12)])
        stage.play([job], {5: stage.reload})
    assert len(set(job.turns[0].versions)) == 2


def test_a_reset_while_blocks_are_loaded(tmp_path):
    """Two requests fit only while they share a prefix, and the reset ends that."""
    stem, *ends = healthy_prompts([96, 44, 44])

    def jobs(name):
        return [Job(f"{name}-{n}", [greedy_turn(stem + end)]) for n, end in enumerate(ends)]

    with staged(SETUPS["offloading"], tmp_path) as stage:

        def reset():
            assert stage.llm.reset_prefix_cache(True, False)

        stage.play(jobs("stored"))
        reset()
        stage.play([Job("stem", [greedy_turn([*stem, 9])])])
        stage.play(loaded := jobs("loaded"), {1: reset})
    assert [job.turns[0].ending for job in loaded] == ["length"] * 2


def test_a_cached_image_is_encoded_after_all(tmp_path):
    """The request starts from a cached prefix, and loses both that and the encoder's output."""
    image = drawn(40, 40, 0)
    options = {**greedy_turn([]).options, "allowed_token_ids": list(range(8, 256))}
    with staged(Setup("images"), tmp_path) as stage:
        text = f"ab{stage.world.seer.placeholder}{'c' * 40}"
        prompt = {"prompt": text, "multi_modal_data": {"image": image}}
        cold, cached, again = (Job(name, [Turn(prompt, options, (image,))]) for name in "abc")

        def resets():
            assert stage.llm.reset_prefix_cache(True)
            stage.llm.llm_engine.reset_encoder_cache()

        stage.play([cold])
        assert stage.tokens_computed_for([cached]) < 40
        stage.play([again], {3: resets})
    assert again.turns[0].tokens == cold.turns[0].tokens
