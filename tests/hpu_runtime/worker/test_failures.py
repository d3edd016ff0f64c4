"""A failure on any rank ends the engine, which would otherwise wait out its time-out."""

import pytest
import requests

from tests.support.engines import engine, generate
from tests.support.failing import CAUSE
from tests.support.models import random_prompts
from tests.support.servers import PYTHONPATH, SMALL, complete, serve

pytestmark = [
    pytest.mark.engine,
    pytest.mark.slow,
    pytest.mark.release(">=0.26"),
    pytest.mark.usefixtures("plugin"),
]

EXTENSION = "tests.support.failing.Failing"


@pytest.mark.parametrize("where", ["layer", pytest.param("sampler", marks=pytest.mark.sweep)])
def test_a_failure_on_one_rank_ends_the_engine(llama, where):
    options = {"tensor_parallel_size": 2, "worker_extension_cls": EXTENSION}
    with engine(llama.path, env={"PYTHONPATH": PYTHONPATH}, **options) as llm:
        llm.collective_rpc("fail_soon", args=(where,))
        with pytest.raises(RuntimeError, match=f"rank 1 has failed: OutOfMemoryError: {CAUSE}"):
            generate(llm, random_prompts([20, 9]))


def test_the_server_exits_with_an_error(llama, tmp_path):
    flags = [*SMALL, "--enforce-eager", "-tp=2", f"--worker-extension-cls={EXTENSION}"]
    with serve(llama.path, *flags, folder=tmp_path, env={"VLLM_SERVER_DEV_MODE": "1"}) as server:
        call = {"method": "fail_soon", "args": ["layer"]}
        assert requests.post(f"{server.url}/collective_rpc", json=call, timeout=60).ok
        assert complete(server, [1, 2, 3]).status_code == 500
        assert server.process.wait(120) != 0
        assert not server.survivors()
    assert CAUSE in server.log.read_text()
