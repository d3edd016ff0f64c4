"""Two data-parallel ranks behind one server."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from tests.support.engines import FEW_BUCKETS, configure
from tests.support.families import random_family
from tests.support.models import random_prompts, save_model
from tests.support.servers import SMALL, assert_completes, complete, serve, wait_until

pytestmark = [
    pytest.mark.engine,
    pytest.mark.release(">=0.26"),
    pytest.mark.usefixtures("plugin"),
]


def assert_ranks_agree(model, folder, *flags, env=None, then=None):
    """`then` is given the server, while that still runs."""
    flags += (*SMALL, "--data-parallel-size=2", "--api-server-count=1", "--max-num-seqs=4")
    flags += ("--max-num-batched-tokens=48", "--worker-extension-cls=tests.support.cards.Telling")
    env = {"HABANA_VISIBLE_MODULES": "5,3", "VLLM_SERVER_DEV_MODE": "1", **(env or {})}
    env |= FEW_BUCKETS
    prompts = random_prompts([70, 3, 20, 40, 9, 100, 33])
    with serve(save_model(model, folder / "model"), *flags, folder=folder, env=env) as server:

        def ask(index):
            headers = {"X-data-parallel-rank": str(index % 2)}
            return complete(server, prompts[index], headers, max_tokens=4 + 3 * index)

        def cards():
            return set(re.findall(r"has the card (\d)", server.log.read_text()))

        responses = [ask(0), ask(1)]  # Each while the other rank is idle.
        responses += ThreadPoolExecutor(5).map(ask, range(2, 7))
        requests.post(f"{server.url}/collective_rpc", json={"method": "tell_card"}, timeout=60)
        wait_until(lambda: cards() == {"3", "5"}, 10)
        assert server.readiness(30) is None
        if then:
            then(server)
    for prompt, response in zip(prompts, responses, strict=True):
        assert_completes(model, prompt, response)


@pytest.mark.slow
def test_dense(tmp_path):
    assert_ranks_agree(random_family("qwen3"), tmp_path, "--enforce-eager")


@pytest.mark.slow
def test_experts(tmp_path):
    """Compiled, and with a shared expert, which takes only its own rank's tokens."""
    assert_ranks_agree(random_family("qwen2_moe"), tmp_path, "--enable-expert-parallel")


ON_RAY = ("--data-parallel-backend=ray", "--enforce-eager")


@pytest.mark.slow
def test_dense_on_ray(tmp_path, ray_cluster):
    ray_cluster("5,3")
    assert_ranks_agree(random_family("qwen3"), tmp_path, *ON_RAY, env={"RAY_DEDUP_LOGS": "0"})


@pytest.mark.slow
def test_experts_on_ray(tmp_path, ray_cluster):
    """The cluster starts without one of Habana's settings, which only the server has."""
    ray_cluster("5,3")
    env = {"RAY_DEDUP_LOGS": "0", "PT_HPU_ENABLE_SYNAPSE_INPUT_REUSE": "false"}
    flags = (*ON_RAY, "--enable-expert-parallel")

    def then(server):
        assert re.findall(r"and input reuse is (\w+)", server.log.read_text()) == ["false"] * 2
        # This cause comes from our wrapper of the engine's method, which Ray must not have hidden.
        call = {"method": "reload_weights", "kwargs": {"weights_path": str(tmp_path)}}
        assert not requests.post(f"{server.url}/collective_rpc", json=call, timeout=60).ok
        wait_until(lambda: "hpu-patches could not reload" in server.log.read_text(), 10)
        requests.post(f"{server.url}/collective_rpc", json={"method": "fail_steps"}, timeout=60)
        assert complete(server, [1, 2, 3]).status_code == 500
        assert server.process.wait(60) != 0

    assert_ranks_agree(random_family("qwen2_moe"), tmp_path, *flags, env=env, then=then)


@pytest.mark.sweep
def test_experts_cut_across_the_ranks(tmp_path):
    assert_ranks_agree(random_family("deepseek_v3"), tmp_path, "--enforce-eager")


def test_tensor_parallel_ranks_keep_their_tokens(tmp_path):
    sizes = {"data_parallel_size": 2, "tensor_parallel_size": 2, "enable_expert_parallel": True}
    config = configure(save_model(random_family("qwen2_moe"), tmp_path), **sizes)
    assert not config.parallel_config.use_sequence_parallel_moe


def test_ranks_share_the_passes_that_are_alike():
    from hpu_runtime.batch.buckets import Shape
    from hpu_runtime.batch.lockstep import common

    first = [Shape(True, 4, 1, 8), Shape(False, 1, 32, 0), Shape(False, 1, 128, 2)]
    second = [Shape(True, 2, 1, 16), Shape(False, 1, 64, 0)]
    assert list(common([first, [], second])) == [
        (Shape(True, 4, 1, 16), {0, 2}),
        (Shape(False, 1, 64, 0), {0, 2}),
        (Shape(False, 1, 128, 2), {0}),
    ]
