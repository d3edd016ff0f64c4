"""Every part of the runtime that keeps state hears of each event that outdates it."""

import gc
from types import FunctionType, ModuleType

import pytest

from tests.support.combinations.jobs import Dealer
from tests.support.combinations.setups import Setup
from tests.support.combinations.stage import staged
from tests.support.engines import generate, worker_of

pytestmark = [pytest.mark.engine, pytest.mark.release(">=0.26"), pytest.mark.usefixtures("plugin")]

SETUPS = [
    Setup("images", lora=True, embeddings=True, connector="offloading"),
    pytest.param(Setup("mamba"), marks=pytest.mark.slow),
    pytest.param(Setup(drafts="draft_model"), marks=pytest.mark.slow),
    pytest.param(Setup(drafts="ngram", steps="synchronous"), marks=pytest.mark.slow),
]


def held_by(root):
    """All that the runtime's own objects refer to, directly or through containers."""
    found, waiting = {}, [root]
    while waiting:
        value = waiting.pop()
        if id(value) not in found:
            found[id(value)] = value
            is_ours = type(value).__module__.startswith("hpu_runtime.")
            is_container = isinstance(value, dict | list | tuple | set | frozenset)
            if (is_ours or is_container) and not isinstance(
                value, type | ModuleType | FunctionType
            ):
                waiting += gc.get_referents(value)
                waiting += list(value) if isinstance(value, dict) else []
    return list(found.values())


def test_a_part_that_overlooks_an_event_cannot_be_built(plugin):
    from hpu_runtime.batch.keepers import Keeper

    events = {"admit", "release", "rewind", "adapter_replaced", "weights_changed", "sleep"}
    for missing in events:
        part = type("Part", (Keeper,), dict.fromkeys(events - {missing}, lambda *_: None))
        with pytest.raises(TypeError, match=missing):
            part()


@pytest.mark.parametrize("setup", SETUPS, ids=str)
def test_whatever_keeps_state_is_told(tmp_path, setup):
    from hpu_runtime.batch.keepers import Keeper
    from hpu_runtime.batch.requests import Request

    with staged(setup, tmp_path) as stage:
        dealer = Dealer(stage.choose, setup, stage.world)
        stage.play([dealer.job(f"job-{n}", may_be_session=n < 2) for n in range(12)])
        generate(stage.llm, [[8, 9]], max_tokens=3)  # The worker hears of the last ends with it.
        worker = worker_of(stage.llm)
        held = held_by(worker)
        told = worker.runner.requests.keepers
    assert not [each for each in held if isinstance(each, Keeper) and id(each) not in map(id, told)]
    assert not [each for each in held if isinstance(each, str) and each.startswith("job-")]
    assert len([each for each in held if isinstance(each, Request) and each.id]) <= 1
