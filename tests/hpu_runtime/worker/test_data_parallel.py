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


def assert_ranks_agree(model, folder, *flags):
    flags += (*SMALL, "--data-parallel-size=2", "--api-server-count=1", "--max-num-seqs=4")
    flags += ("--max-num-batched-tokens=48", "--worker-extension-cls=tests.support.cards.Telling")
    env = {"HABANA_VISIBLE_MODULES": "5,3", "VLLM_SERVER_DEV_MODE": "1", **FEW_BUCKETS}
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
    for prompt, response in zip(prompts, responses, strict=True):
        assert_completes(model, prompt, response)


@pytest.mark.slow
def test_dense(tmp_path):
    assert_ranks_agree(random_family("qwen3"), tmp_path, "--enforce-eager")


@pytest.mark.slow
def test_experts(tmp_path):
    """Compiled, and with a shared expert, which takes only its own rank's tokens."""
    assert_ranks_agree(random_family("qwen2_moe"), tmp_path, "--enable-expert-parallel")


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
