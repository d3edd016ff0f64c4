"""What a prefiller hands to a decoder through the real NIXL, and what a decoder accepts."""

import pytest

from tests.support import nixl
from tests.support.combinations.jobs import Job, check, greedy_turn
from tests.support.combinations.setups import Setup
from tests.support.combinations.stage import staged
from tests.support.engines import generate
from tests.support.models import healthy_prompts

pytestmark = [
    pytest.mark.engine,
    pytest.mark.slow,
    pytest.mark.release(">=0.26"),
    pytest.mark.usefixtures("plugin"),
]


@pytest.fixture(scope="module")
def stage(plugin, tmp_path_factory):
    with staged(Setup(connector="decoder"), tmp_path_factory.mktemp("nixl")) as stage:
        yield stage


def test_chunks_that_end_inside_a_block(stage):
    prompts = healthy_prompts([100, 24, 46, 75])
    jobs = [Job(str(n), [greedy_turn(prompt)]) for n, prompt in enumerate(prompts)]
    assert stage.tokens_computed_for(jobs) <= 9 * len(jobs)


def test_a_ticket_has_the_prompt_alone(stage):
    """The prefiller's own tokens reach into a third block."""
    (prompt,) = healthy_prompts([30], seed=1)
    ticket = nixl.prefill(stage.peer, {"prompt_token_ids": prompt}, max_tokens=9)
    assert list(map(len, ticket["remote_block_ids"])) == [2]
    assert_right(stage, prompt, ticket)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"remote_block_ids": None}, "remote_block_ids"),
        ({"remote_block_ids": [[1], [2]]}, "remote_block_ids"),
        ({"remote_block_ids": [[1, -2]]}, "remote_block_ids"),
        ({"remote_block_ids": [[1]]}, "for another prompt"),
        ({"remote_port": "80"}, "remote_port"),
        ({"remote_engine_id": 7}, "remote_engine_id"),
        ({"tp_size": 0}, "tp_size"),
        ({"remote_block_size": 32}, "blocks of 32"),
        ({"do_remote_decode": True}, "cannot also"),
    ],
)
def test_a_bad_ticket_is_refused(stage, change, cause):
    (prompt,) = healthy_prompts([20], seed=str(change))
    ticket = nixl.prefill(stage.peer, {"prompt_token_ids": prompt})
    with pytest.raises(ValueError, match=cause):
        generate(stage.llm, [prompt], extra_args={"kv_transfer_params": {**ticket, **change}})
    assert_right(stage, prompt, ticket)


def assert_right(stage, prompt, ticket):
    turn = greedy_turn(prompt)
    turn.given = prompt
    options = {**turn.options, "extra_args": {"kv_transfer_params": ticket}}
    turn.take(generate(stage.llm, [prompt], **options)[0], stage.world.version(None))
    check(Job("decoded", [turn], sent=1), stage.world)
