"""Several workers, each in a process of its own, over hccl."""

import socket

import pytest

from tests.support.engines import engine, generate
from tests.support.models import assert_agrees, random_prompts
from tests.support.probe import EXTENSION
from tests.support.servers import PYTHONPATH

pytestmark = pytest.mark.engine
newer = pytest.mark.release(">=0.26")

LENGTHS = [1, 17, 40, 100]
WORKERS = {"PYTHONPATH": PYTHONPATH, "HABANA_VISIBLE_MODULES": "1,0"}


@pytest.mark.timeout(180)  # A thread of a worker that dies leaves the engine waiting.
def test_tensor_parallel(llama):
    options = {"tensor_parallel_size": 2, "distributed_executor_backend": "mp"}
    with engine(llama.path, env=WORKERS, worker_extension_cls=EXTENSION, **options) as llm:
        assert_agrees(llama.reference, generate(llm, random_prompts(LENGTHS)))
        assert [worker["module"] for worker in llm.collective_rpc("probe")] == ["1", "0"]


@pytest.mark.slow
@pytest.mark.timeout(180)
@pytest.mark.release("<0.28")
def test_a_port_that_is_taken_while_the_workers_start(llama, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        monkeypatch.setattr("vllm.v1.executor.multiproc_executor.get_open_port", lambda: port)
        with engine(llama.path, tensor_parallel_size=2) as llm:
            assert_agrees(llama.reference, generate(llm, random_prompts([9])))


@newer
def test_pipeline_parallel(llama):
    limits = {"max_num_batched_tokens": 48, "max_model_len": 128, "num_gpu_blocks_override": 12}
    with engine(llama.path, pipeline_parallel_size=2, **limits) as llm:
        assert_agrees(llama.reference, generate(llm, random_prompts(LENGTHS), max_tokens=28))


@pytest.mark.slow
@newer
def test_workers_under_ray(llama, ray_cluster):
    ray_cluster("1,0")
    options = {"tensor_parallel_size": 2, "distributed_executor_backend": "ray"}
    with engine(llama.path, worker_extension_cls=EXTENSION, **options) as llm:
        workers = llm.collective_rpc("probe")
    assert sorted(worker["module"] for worker in workers) == ["0", "1"]
    assert [worker["visible"] for worker in workers] == ["1,0"] * 2


@pytest.mark.slow
@newer
def test_compiled_tensor_parallel_under_ray(llama, ray_cluster):
    ray_cluster("1,0")
    options = {"tensor_parallel_size": 2, "distributed_executor_backend": "ray"}
    options |= {"max_model_len": 64, "block_size": 64, "max_num_seqs": 2, "enforce_eager": False}
    with engine(llama.path, worker_extension_cls=EXTENSION, **options) as llm:
        warm = [worker["graphs"] for worker in llm.collective_rpc("probe")]
        assert_agrees(llama.reference, generate(llm, random_prompts([1, 17, 40])))
        assert [worker["graphs"] for worker in llm.collective_rpc("probe")] == warm
    assert min(warm) > 0
