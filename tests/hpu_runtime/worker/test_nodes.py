"""One model on two nodes. Both are on the loopback, and each has cards of its own."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import requests

from tests.support.engines import engine, generate
from tests.support.families import random_family
from tests.support.models import assert_agrees, random_prompts, save_model
from tests.support.probe import EXTENSION
from tests.support.servers import (
    SMALL,
    assert_completes,
    complete,
    free_port,
    launch,
    serve,
    stalled,
    wait_until,
)

pytestmark = [
    pytest.mark.engine,
    pytest.mark.slow,
    pytest.mark.release(">=0.26"),
    pytest.mark.usefixtures("plugin"),
]

PROMPTS = random_prompts([70, 3, 20, 40])


@contextmanager
def two_nodes(model, folder, *flags):
    """The node with the server and the headless one, after both have given right answers."""
    path = save_model(model, folder / "model")
    flags += (*SMALL, "--enforce-eager", "--max-num-batched-tokens=48", "--max-num-seqs=4")
    flags += ("--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}")
    flags += ("--worker-extension-cls=tests.support.cards.Telling",)
    first = {"HABANA_VISIBLE_MODULES": "5", "VLLM_SERVER_DEV_MODE": "1"}
    second = {"folder": folder, "env": {"HABANA_VISIBLE_MODULES": "3"}, "name": "second"}
    leading = ("--node-rank=0", "--api-server-count=1")
    with (
        launch(path, *flags, "--node-rank=1", "--headless", **second) as follower,
        serve(path, *flags, *leading, folder=folder, env=first, beside=[follower]) as leader,
    ):
        responses = ThreadPoolExecutor(4).map(lambda prompt: complete(leader, prompt), PROMPTS)
        for prompt, response in zip(PROMPTS, responses, strict=True):
            assert_completes(model, prompt, response)
        requests.post(f"{leader.url}/collective_rpc", json={"method": "tell_card"}, timeout=60)

        def cards():
            logs = (node.log.read_text() for node in (leader, follower))
            return [re.findall(r"has the card (\d)", log) for log in logs]

        wait_until(lambda: cards() == [["5"], ["3"]], 10)
        yield leader, follower


def test_a_pipeline_stage_on_each_node(tmp_path):
    with two_nodes(random_family("qwen3"), tmp_path, "-pp=2") as (leader, follower):
        assert leader.readiness(30) is None
        with stalled(follower.child("Worker")):
            assert leader.readiness(1) == "probe_timeout"
            assert leader.healthy()
        assert leader.readiness(30) is None


def test_tensor_parallelism_across_nodes(tmp_path):
    with two_nodes(random_family("qwen3"), tmp_path, "-tp=2") as (leader, follower):
        follower.child("Worker").kill()
        follower.process.wait(60)
        assert leader.readiness(20) is not None
        assert leader.process.wait(60) != 0


@pytest.mark.sweep
def test_a_data_parallel_rank_on_each_node(tmp_path):
    flags = ("-dp=2", "--enable-expert-parallel", f"--data-parallel-rpc-port={free_port()}")
    with two_nodes(random_family("qwen2_moe"), tmp_path, *flags) as (leader, _):
        assert leader.readiness(30) is None


@pytest.mark.parametrize("split", ["tensor", pytest.param("pipeline", marks=pytest.mark.sweep)])
def test_two_ray_nodes(llama, ray_cluster, split):
    """The second node lists no cards, and must not get the first one's list."""
    ray_cluster("5", 1)
    options = {f"{split}_parallel_size": 2, "distributed_executor_backend": "ray"}
    with engine(llama.path, worker_extension_cls=EXTENSION, **options) as llm:
        assert_agrees(llama.reference, generate(llm, PROMPTS))
        workers = llm.collective_rpc("probe")
    assert {each["module"]: each["visible"] for each in workers} == {"5": "5", "0": None}
