"""An engine that is shut down under load ends promptly, and answers or fails each open request."""

import asyncio
import logging
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import requests

from tests.support.engines import DEFAULTS, import_architecture, logged
from tests.support.servers import serve, wait_until

pytestmark = [pytest.mark.engine, pytest.mark.release(">=0.19")]

# Generous, since it only has to tell an end from a hang.
PATIENCE = 30


async def open_request(model):
    """An engine, and a task that waits for a request which it is in the middle of."""
    from vllm import AsyncEngineArgs, SamplingParams
    from vllm.v1.engine.async_llm import AsyncLLM

    import_architecture(model)
    llm = AsyncLLM.from_engine_args(AsyncEngineArgs(model, **DEFAULTS))
    params = SamplingParams(n=64, max_tokens=250, ignore_eos=True)
    outputs = llm.generate({"prompt_token_ids": [1]}, params, "open")
    await anext(outputs)

    async def rest():
        return [output async for output in outputs]

    return llm, asyncio.create_task(rest())


def test_open_request_fails(llama):
    from vllm.v1.engine.exceptions import EngineDeadError

    async def run():
        llm, task = await open_request(llama.path)
        llm.output_handler.cancel()  # `shutdown` does so too. Here it is sure to win the race.
        llm.shutdown(timeout=0)
        with pytest.raises(EngineDeadError):
            await asyncio.wait_for(task, 5)

    asyncio.run(run())


def test_the_end_is_not_logged_as_a_failure(llama, monkeypatch):
    from vllm.v1.engine import async_llm

    async def run():
        llm, task = await open_request(llama.path)
        # The other outcome of the race: the handler sees the engine end before it is cancelled.
        monkeypatch.setattr(async_llm, "cancel_task_threadsafe", lambda task: None)
        with logged(async_llm.__name__, logging.ERROR) as records:
            await asyncio.to_thread(llm.shutdown, timeout=0)
            await asyncio.wait([llm.output_handler, task], timeout=PATIENCE)
        assert task.done()
        assert [record.getMessage() for record in records] == []
        task.exception()

    asyncio.run(run())


def ask_until_refused(url, stream):
    """How each request ended. One that hangs raises a timeout."""
    body = {"model": "m", "prompt": [1], "max_tokens": 200, "ignore_eos": True, "stream": stream}
    endings = []
    while not endings or endings[-1] == 200:
        try:
            reply = requests.post(f"{url}/v1/completions", json=body, timeout=PATIENCE)
            endings.append(reply.status_code)
        except requests.ConnectionError as error:
            assert "timed out" not in str(error)
            endings.append("closed")
    return endings


@pytest.mark.slow
@pytest.mark.release(">=0.26")
@pytest.mark.parametrize("seed", range(10))  # Twenty over the two releases.
def test_sigterm_under_load(llama, tmp_path, seed):
    flags = ["--enforce-eager", "--max-model-len", "256", "--kv-cache-memory-bytes", str(2**25)]
    with serve(llama.path, *flags, folder=tmp_path) as server, ThreadPoolExecutor(16) as pool:
        clients = pool.map(partial(ask_until_refused, server.url), [True, False] * 8)
        wait_until(lambda: server.gauge("vllm:num_requests_running") >= 8)
        time.sleep(random.Random(seed).random())
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(timeout=PATIENCE) == 0
        assert len(list(clients)) == 16
        assert server.survivors() == []
