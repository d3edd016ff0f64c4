"""What the front end of a server does before a request, with the engine in its own process."""

import asyncio

import pytest

from tests.support.combinations.jobs import Job, check, greedy_turn
from tests.support.combinations.setups import Setup, options_of
from tests.support.combinations.world import World
from tests.support.engines import DEFAULTS, import_architecture
from tests.support.models import healthy_prompts

pytestmark = [
    pytest.mark.engine,
    pytest.mark.slow,
    pytest.mark.release(">=0.26"),
    pytest.mark.usefixtures("plugin"),
]

(PROMPT,) = healthy_prompts([40])


@pytest.fixture(scope="module")
def world(plugin, tmp_path_factory):
    return World(Setup(lora=True), tmp_path_factory.mktemp("world"))


@pytest.fixture(scope="module")
def loop():
    loop = asyncio.new_event_loop()
    yield loop
    loop.close()


@pytest.fixture(scope="module")
def llm(world, loop):
    from vllm import AsyncEngineArgs
    from vllm.v1.engine.async_llm import AsyncLLM

    async def start():
        given = {**DEFAULTS, **options_of(Setup(lora=True), None)}
        given = {name: value for name, value in given.items() if value is not None}
        return AsyncLLM.from_engine_args(AsyncEngineArgs(world.paths[0], **given))

    # Outside its loop, vLLM leaves the sockets open, and the process may then never end.
    async def stop():
        llm.shutdown()

    import_architecture(world.paths[0])
    llm = loop.run_until_complete(start())
    yield llm
    loop.run_until_complete(stop())


async def assert_answers(llm, world, number=None, **adapter):
    from vllm import SamplingParams
    from vllm.utils import random_uuid

    turn = greedy_turn(PROMPT)
    turn.given, request = PROMPT, world.adapter(number, **adapter)
    results = llm.generate(
        turn.prompt, SamplingParams(**turn.options), random_uuid(), lora_request=request
    )
    turn.take([result async for result in results][-1], world.version(number))
    check(Job("request", [turn], number, sent=1), world)


def test_a_request_loads_its_adapter(llm, world, loop):
    loop.run_until_complete(assert_answers(llm, world, 1))
    world.retrain(1)
    loop.run_until_complete(assert_answers(llm, world, 1, load_inplace=True))


def test_requests_are_refused_after_a_deep_sleep(llm, world, loop):
    loop.run_until_complete(llm.sleep(2))
    loop.run_until_complete(llm.wake_up())
    try:
        with pytest.raises(ValueError, match="no weights to serve"):
            loop.run_until_complete(assert_answers(llm, world))
    finally:
        loop.run_until_complete(llm.collective_rpc("reload_weights"))
    loop.run_until_complete(assert_answers(llm, world))
