"""Where features meet, every token is right for the weights and the adapter of its moment.

Each round mixes requests and sessions that share prefixes, in a cache so small that they are
preempted. Meanwhile the weights are reloaded, the engine sleeps, adapters are replaced and caches
are reset. transformers is the reference. `make soak` runs the same at length.
"""

import math
import os
import random

import pytest

from hpu_runtime.compat import features
from hpu_selftest.models.text import Unavailable
from tests.support.combinations.jobs import Dealer
from tests.support.combinations.setups import (
    BY_PRIORITY,
    KINDRED,
    ROLES,
    TOWER_SETUPS,
    Setup,
    covering,
    is_served,
)
from tests.support.combinations.stage import staged
from tests.support.engines import metric

pytestmark = [pytest.mark.engine, pytest.mark.release(">=0.26"), pytest.mark.usefixtures("plugin")]

JOBS = 24
FEWEST_ROUNDS = 2
SESSIONS = 6  # Enough to hold every block while they wait.
EVERY_PAIR = [*covering(), *KINDRED, *BY_PRIORITY]
#: `make soak` sets it, to spread that many requests over the setups.
REQUESTS = int(os.environ.get("SOAK_REQUESTS", "0"))
SHORT = [
    Setup("dense", lora=True, embeddings=True, connector="offloading"),
    Setup("window", drafts="draft_model"),
    Setup("mamba"),
    Setup("delta", drafts="mtp"),
    Setup("images", lora=True, drafts="ngram", steps="synchronous"),
    Setup("mean", connector="offloading"),
    Setup("dense", connector="prefiller"),
]


def play_round(stage, seed):
    choose = stage.choose = random.Random(f"{stage.setup} {seed}")
    dealer = Dealer(choose, stage.setup, stage.world)
    jobs = [dealer.job(f"{seed}-{n}", may_be_session=n < SESSIONS) for n in range(JOBS)]
    stage.play(jobs, {choose.randrange(80): choose.choice(stage.events()) for _ in range(5)})


def assert_right(setup, folder, rounds, record_property):
    with staged(setup, folder) as stage:
        for seed in range(rounds):
            play_round(stage, seed)
        tally = stage.tally
        tally["preemptions"] = int(metric(stage.llm, "vllm:num_preemptions"))
    record_property("tally", dict(tally))
    assert tally["requests"] == rounds * JOBS
    assert tally["stop"] > 0
    if setup.connector in ROLES:
        assert tally["tickets"] > rounds * JOBS / 3


@pytest.mark.core
@pytest.mark.parametrize("setup", SHORT, ids=str)
def test_a_short_run(tmp_path, setup, record_property):
    assert is_served(setup)
    assert_right(setup, tmp_path, FEWEST_ROUNDS, record_property)


@pytest.mark.slow
@pytest.mark.parametrize("setup", TOWER_SETUPS, ids=str)
def test_each_tower(tmp_path, setup, record_property):
    try:
        assert_right(setup, tmp_path, FEWEST_ROUNDS, record_property)
    except Unavailable as error:
        pytest.skip(str(error))


def share_of(setup):
    """The quicker an engine is, the more of a long run's requests it gets."""
    if setup.other_processes:
        return 0
    return 1 if setup.drafts in ("draft_model", "mtp") or setup in KINDRED else 4


@pytest.mark.slow
@pytest.mark.sweep
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("setup", EVERY_PAIR, ids=str)
def test_every_pair(tmp_path, setup, record_property):
    if setup.connector in ROLES and setup.cards == "pipeline" and not features.NIXL_STAGES:
        setup = setup._replace(cards=None)  # Its other pairs are still served.
    spare = max(REQUESTS / JOBS - FEWEST_ROUNDS * len(EVERY_PAIR), 0)
    rounds = FEWEST_ROUNDS + math.ceil(spare * share_of(setup) / sum(map(share_of, EVERY_PAIR)))
    assert_right(setup, tmp_path, rounds, record_property)
