"""Streaming input: each turn of a session is right, whatever was in flight when the last ended."""

from itertools import product

import pytest

from hpu_selftest.models.images import drawn
from tests.support.combinations.jobs import Job, Turn, check, greedy_turn
from tests.support.combinations.setups import Setup
from tests.support.combinations.stage import staged
from tests.support.engines import generate, metric
from tests.support.models import healthy_prompts

pytestmark = [pytest.mark.engine, pytest.mark.release(">=0.26"), pytest.mark.usefixtures("plugin")]

#: So many that a turn ends on one after a few tokens.
STOPS = list(range(8, 256, 3))


def session(seed, lengths=(9, 1, 14), hasty=False, **options):
    turns = [greedy_turn(each, **options) for each in healthy_prompts(lengths, seed)]
    return Job(f"session-{seed}", turns, hasty=hasty)


@pytest.mark.parametrize("setup", [Setup("mamba"), Setup(embeddings=True)], ids=str)
def test_turns_that_end_on_a_stop_token(tmp_path, setup):
    """The step in flight has taken that token in, which the next turn drops."""
    with staged(setup, tmp_path) as stage:
        for seed in range(4):
            stage.play([session(seed, hasty=seed % 2, stop_token_ids=STOPS)])
    assert stage.tally["stop"] > 6


def test_a_second_image_moves_the_positions(tmp_path):
    with staged(Setup("images"), tmp_path) as stage:
        options = {**greedy_turn([]).options, "allowed_token_ids": list(range(8, 256))}
        turns = [
            Turn(
                {
                    "prompt": f"ab{stage.world.seer.placeholder}c",
                    "multi_modal_data": {"image": one},
                },
                options,
                (one,),
            )
            for one in (drawn(40, 40, 0), drawn(56, 24, 1))
        ]
        stage.play([Job("session", turns)])
    assert stage.tally["length"] == 2


def test_a_turn_ends_among_accepted_drafts(tmp_path):
    """The drafter is the model itself, so drafts beyond the stop token are accepted."""
    with staged(Setup(drafts="draft_model"), tmp_path) as stage:
        for seed in range(4):
            stage.play([session(seed, hasty=seed % 2, stop_token_ids=STOPS, max_tokens=12)])
        assert metric(stage.llm, "vllm:spec_decode_num_accepted_tokens") > 0


class TestOnOneEngine:
    @pytest.fixture(scope="class")
    @classmethod
    def stage(cls, tmp_path_factory):
        with staged(Setup(), tmp_path_factory.mktemp("sessions")) as stage:
            yield stage

    def test_a_waiting_session_starts_again_after_a_reload(self, stage):
        job = session(10, lengths=(40, 5), max_tokens=3)
        job.turns[1].earliest = 20
        stage.play([job], {12: stage.reload})
        assert job.turns[0].versions[-1] != job.turns[1].versions[0]

    def test_a_turn_ends_while_preempted(self, stage):
        """The two fill the cache, and the elder needs another block at each step in turn."""
        for length, hasty in product(range(119, 127), (False, True)):
            seed = 2 * length + hasty
            (prompt,) = healthy_prompts([length], seed + 100)
            elder = Job("elder", [greedy_turn(prompt, max_tokens=14)])
            job = session(seed, lengths=(82, 4), hasty=hasty, max_tokens=3)
            stage.play([elder, job])
            assert [turn.ending for turn in job.turns] == ["length"] * 2

    def test_a_reset_at_any_step_of_a_turn(self, stage):
        """The reset preempts the session while each of its tokens in turn is in flight."""
        for step in range(1, 8):
            jobs = [session(20 + step + 10 * hasty, hasty=hasty, max_tokens=3) for hasty in (0, 1)]
            stage.play(jobs, {step: stage.forced_reset})
            assert [turn.ending for job in jobs for turn in job.turns] == ["length"] * 6

    def test_a_request_that_does_not_fit_holds_no_session_up(self, stage):
        """It needs the session's blocks, and is in the queue before the session's second turn."""
        large = Job("large", [greedy_turn(healthy_prompts([140])[0])], arrives=1)
        stage.play([session(50, lengths=(100, 4), hasty=True), large])
        assert large.turns[0].ending == "length"

    def test_sessions_that_fill_the_cache_take_turns(self, stage):
        """Both first turns fit, and neither second turn fits beside the other session."""
        jobs = [session(seed, lengths=(90, 50, 2), max_tokens=3) for seed in (60, 61)]
        for job in jobs:
            job.turns[1].earliest = 30
        stage.play(jobs)
        assert [turn.ending for job in jobs for turn in job.turns] == ["length"] * 6

    def test_a_silent_session_holds_no_request_up(self, stage):
        silent = session(62, lengths=(100, 4), max_tokens=3)
        silent.turns[1].earliest = 60
        large = Job("large", [greedy_turn(healthy_prompts([140], seed=63)[0])], arrives=15)

        def look():
            assert large.turns[0].ending == "length"

        stage.play([silent, large], {59: look})
        assert silent.turns[1].ending == "length"

    def test_a_session_outgrows_the_context(self, stage):
        job = session(40, lengths=(100, 100), max_tokens=3)
        stage.run([job])
        assert job.turns.pop().tokens == []
        check(job, stage.world)
        stage.play([session(41)])


def test_offloaded_turns(tmp_path):
    """What a session has stored on the host must be right for a later prompt of its tokens."""
    with staged(Setup(connector="offloading"), tmp_path) as stage:
        job = session(0, lengths=(20, 30, 40), max_tokens=5)
        stage.play([job])
        said = [token for turn in job.turns for token in (*turn.given, *turn.tokens[:-1])]
        generate(stage.llm, healthy_prompts([120] * 3, seed=1), max_tokens=1)
        assert stage.tokens_computed_for([Job("again", [greedy_turn(said)])]) < len(said) - 48


def test_an_urgent_request_that_does_not_fit(tmp_path):
    """It needs the blocks that the connector is loading for a less urgent one."""
    stored, other = healthy_prompts([140, 140])
    with staged(Setup(connector="offloading", priorities=True), tmp_path) as stage:
        stage.play([Job("stored", [greedy_turn(stored)])])
        assert stage.llm.reset_prefix_cache(True, False)
        loaded = Job("loaded", [greedy_turn(stored)], priority=1)
        urgent = Job("urgent", [greedy_turn(other)], arrives=1)
        assert stage.tokens_computed_for([loaded, urgent]) < 200
    assert [job.turns[0].ending for job in (loaded, urgent)] == ["length"] * 2
