"""A call on an engine in another process raises if that process ends."""

import asyncio

import pytest

from tests.support.engines import DEFAULTS, engine, import_architecture
from tests.support.servers import PYTHONPATH

pytestmark = [
    pytest.mark.engine,
    pytest.mark.slow,
    pytest.mark.release(">=0.26"),
    pytest.mark.timeout(120),
    pytest.mark.usefixtures("plugin"),
]


def test_llm_raises_if_the_second_validation_fails(llama, capfd):
    from vllm.v1.engine.exceptions import EngineDeadError

    options = {"env": {"PYTHONPATH": PYTHONPATH}, "worker_cls": "tests.support.dying.Spoiling"}
    with pytest.raises(EngineDeadError), engine(llama.path, spawn=True, **options):
        pass
    assert "VLLM_SKIP_WARMUP='spoilt' must be true or false" in "".join(capfd.readouterr())


def test_a_call_fails_if_the_engine_dies_in_it(llama, monkeypatch):
    from vllm import AsyncEngineArgs
    from vllm.v1.engine.async_llm import AsyncLLM
    from vllm.v1.engine.exceptions import EngineDeadError

    async def run():
        arguments = AsyncEngineArgs(llama.path, worker_cls="tests.support.dying.Dying", **DEFAULTS)
        llm = AsyncLLM.from_engine_args(arguments)
        try:
            with pytest.raises(EngineDeadError):
                await asyncio.wait_for(llm.collective_rpc("die"), 30)
        finally:
            llm.shutdown()

    monkeypatch.setenv("PYTHONPATH", PYTHONPATH)
    import_architecture(llama.path)
    asyncio.run(run())
